"""PyTorch workloads that need a real GPU."""

import forking
import torch


def cudnn():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 64, 3), torch.nn.BatchNorm2d(64), torch.nn.Conv2d(64, 64, 3)).cuda()
    recurrent = torch.nn.LSTM(64, 64).cuda()
    features = model(torch.ones(8, 3, 64, 64, device="cuda")).mean(2)
    assert features.isfinite().all()
    recurrent(features[..., :1].transpose(1, 2))[0].sum().backward()
    return model


def cuda_graph():
    source, graph = torch.ones(1 << 20, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = source * 2 + 1
    source.fill_(3)
    graph.replay()
    assert result[-1].item() == 7
    return graph, source, result


def compiled():
    function = torch.compile(lambda x: (x * 2 + 1).relu())
    result = function(torch.ones(1 << 20, device="cuda"))
    assert result[-1].item() == 3
    return result


def keep_peak_across_resets():
    """Autotuners reset the peak, which does not lower gpualloc's."""
    reset = torch._C._cuda_resetPeakMemoryStats

    def remember(device):
        peaks.append(torch.cuda.max_memory_allocated())
        reset(device)

    torch._C._cuda_resetPeakMemoryStats = remember


def account(_):
    peak = max([*peaks, torch.cuda.max_memory_allocated()])
    return {"live": torch.cuda.memory_allocated(), "peak": peak, "reserved": torch.cuda.memory_reserved()}


peaks = []
keep_peak_across_resets()
forking.run(globals(), account)
