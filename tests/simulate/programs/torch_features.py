"""Scenarios that need more of the simulated machine than allocations and kernels."""

import forking
import torch
from torch import multiprocessing, nn


def attending():
    queries = torch.empty(1, 8, 256, 64, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    mixed = nn.functional.scaled_dot_product_attention(queries, queries, queries, is_causal=True)
    mixed.sum().backward()
    # CUB, which counts for `nonzero`, looks at the card too.
    mixed.nonzero()
    card = torch.cuda.get_device_properties(0)
    return [mixed.grad_fn.name(), card.name, card.major, card.multi_processor_count, torch.cuda.mem_get_info()[1]]


def capturing():
    """The pools' ids, of which the graph's is not (0, 0), and whether replays allocate."""
    model, batch = nn.Linear(64, 64).cuda(), torch.ones(8, 64, device="cuda")
    optimizer, graph = torch.optim.AdamW(model.parameters(), capturable=True), torch.cuda.CUDAGraph()
    rows = torch.arange(4, device="cuda")

    def step():
        nn.functional.dropout(model(batch))[rows + 1].sum().backward()
        optimizer.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    with torch.cuda.graph(graph):
        step()
    before = torch.cuda.memory_allocated()
    graph.replay()
    pools = {tuple(segment["segment_pool_id"]) for segment in torch.cuda.memory_snapshot()}
    return [len(pools), torch.cuda.memory_allocated() - before]


def replicating():
    model = nn.DataParallel(nn.Linear(256, 256).cuda())
    model(torch.ones(8, 256, device="cuda")).sum().backward()
    return [torch.cuda.max_memory_allocated(card) >= model.module.weight.nbytes for card in range(2)]


def receive(tensors, answers):
    tensor = tensors.get()
    answers.put([str(tensor.device), tensor.numel(), torch.cuda.memory_reserved()])


def sharing():
    """The child is forked before CUDA starts, which spares it the import of PyTorch."""
    context = multiprocessing.get_context("fork")
    tensors, answers = context.SimpleQueue(), context.SimpleQueue()
    child = context.Process(target=receive, args=(tensors, answers))
    child.start()
    tensor = torch.ones(1 << 20, device="cuda")
    tensors.put(tensor)
    child.join()
    return None if answers.empty() else answers.get()


def sampling():
    return list(torch.distributions.Categorical(logits=torch.ones(2, 3, device="cuda")).sample().shape)


def pipelining():
    torch.distributed.init_process_group("nccl")
    sent, received = torch.arange(3, device="cuda"), torch.empty(3, dtype=torch.long, device="cuda")
    pairs = [(torch.distributed.isend, sent), (torch.distributed.irecv, received)]
    torch.distributed.batch_isend_irecv([torch.distributed.P2POp(*pair, peer=1) for pair in pairs])
    return received.tolist()


forking.run(globals(), lambda result: {"result": result})
