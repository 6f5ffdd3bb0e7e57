"""Scenarios that call cuDNN and the solvers."""

import os

import forking
import torch
from torch import nn

MIB = 1 << 20


def workspace_bytes(work):
    """What it took beyond its result."""
    torch.cuda.reset_peak_memory_stats()
    _result = work()
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def convolution():
    """pytorch/pytorch's issue 123533, for which 4.02 GiB were reserved."""
    layer = nn.Conv2d(256, 256, 3, padding=1, device="cuda", dtype=torch.half)
    layer(torch.empty(1, 256, 2048, 1024, device="cuda", dtype=torch.half))
    return torch.cuda.max_memory_reserved()


def remembered():
    os.environ["GPUALLOC_SIM_ANSWERER"] = "/bin/false"
    return convolution()


def trial(benchmark):
    torch.backends.cudnn.benchmark = benchmark
    layer, images = nn.Conv2d(64, 64, 3, padding=1, device="cuda"), torch.empty(32, 64, 56, 56, device="cuda")
    return [workspace_bytes(lambda: layer(images)) for _ in range(2)]


def plain():
    return trial(False)


def benchmarked():
    return trial(True)


def on_a_full_card(room_bytes):
    """The result and each of the two gradients take 256 MiB, and so does each part of the best plan's workspace."""
    layer = nn.Conv2d(256, 256, 3, padding=1, bias=False, device="cuda", dtype=torch.half)
    images = torch.empty(1, 256, 1024, 512, device="cuda", dtype=torch.half, requires_grad=True)
    _filler = torch.empty(torch.cuda.mem_get_info()[0] - room_bytes, dtype=torch.uint8, device="cuda")
    try:
        result = layer(images)
        result.backward(result.detach())
    except torch.OutOfMemoryError:
        return None
    return torch.cuda.memory_stats()["num_ooms"]


def does_without():
    return on_a_full_card(600 * MIB)


def runs_out():
    return on_a_full_card(350 * MIB)


def attention():
    parts = [torch.empty(2, 16, 2048, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.CUDNN_ATTENTION):
        result = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
    return workspace_bytes(lambda: torch.autograd.grad(result, parts, result))


def solvers():
    matrix, window = torch.eye(256, device="cuda"), torch.hann_window(64, device="cuda")
    linalg, sparse = torch.linalg, torch.eye(256).to_sparse_csr().cuda()
    results = [
        *linalg.eigh(matrix),
        *linalg.qr(matrix),
        *linalg.svd(matrix),
        linalg.inv(matrix),
        linalg.cholesky(matrix),
    ]
    results += [torch.stft(matrix, 64, window=window, return_complex=True), sparse @ matrix]
    return [list(result.shape) for result in results]


def recurrent():
    """For each network, the bytes of its one buffer of weights, and of its parameters."""
    sizes = []
    for kind, options in [(nn.LSTM, {}), (nn.LSTM, {"proj_size": 16}), (nn.GRU, {"dropout": 0.1}), (nn.RNN, {})]:
        network = kind(24, 64, num_layers=2, bidirectional=True, **options).cuda()
        network(torch.ones(50, 8, 24, device="cuda"))[0].sum().backward()
        (storage_bytes,) = {one.untyped_storage().nbytes() for one in network.parameters()}
        sizes.append([storage_bytes, sum(one.nbytes for one in network.parameters())])
    return sizes


forking.run(globals(), lambda result: {"result": result})
