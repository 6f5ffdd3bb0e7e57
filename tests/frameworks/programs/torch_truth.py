"""Bytes by category from PyTorch's own objects and its allocator's own events. It needs allocator_log.c preloaded."""

import collections
import contextlib
import ctypes

import torch
import torch.utils.checkpoint

ORDER = ["parameters", "buffers", "gradients", "optimizer", "inputs", "activations", "rest"]
_logged = ctypes.c_int64.in_dll(ctypes.CDLL(None), "logged")
_log = ((ctypes.c_int64 * 2) * (1 << 20)).in_dll(ctypes.CDLL(None), "allocator_log")
_marks = collections.defaultdict(list)


def _tensors(value):
    if torch.is_tensor(value):
        value = getattr(value, "_local_tensor", value)
        yield from [value] * (value.is_cuda and type(value) in (torch.Tensor, torch.nn.Parameter))
    elif isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def mark(category, value, owner=None):
    _marks[_logged.value] += [(tensor.untyped_storage().data_ptr(), category, owner) for tensor in _tensors(value)]


def mark_model(model):
    for name, parameter in model.named_parameters():
        mark("parameters", parameter, name.rpartition(".")[0])
        mark("gradients", parameter.grad)
    mark("buffers", list(model.buffers()))


@contextlib.contextmanager
def marking_saved():
    """A checkpoint's hooks hide these in its first pass, and in its second they are added to its own."""
    recomputation = torch.utils.checkpoint._recomputation_hook
    original = recomputation.__init__

    def with_marks(self, *arguments, **keywords):
        original(self, *arguments, **keywords)
        pack = self.pack_hook
        self.pack_hook = lambda tensor: mark("activations", tensor) or pack(tensor)

    recomputation.__init__ = with_marks
    with torch.autograd.graph.saved_tensors_hooks(lambda x: mark("activations", x) or x.detach(), lambda x: x):
        yield
    recomputation.__init__ = original


def result():
    live, total, peak, at_peak = {}, 0, 0, []
    for index in range(_logged.value + 1):
        for address, category, owner in _marks.get(index, ()):
            if block := live.get(address):
                block.update(category=min(block["category"], category, key=ORDER.index))
                block.update(owner=block["owner"] or owner)
        address, change = _log[index]
        total += change
        if change > 0:
            live[address] = dict(bytes=change, category="rest", owner=None)
        elif change < 0:
            del live[address]
        if total > peak:
            peak, at_peak = total, list(live.values())
    assert (total, peak) == (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated())

    def sums(blocks, key):
        found = collections.Counter()
        for block in blocks:
            found[block[key] or ""] += block["bytes"]
        return found

    parameters = [block for block in at_peak if block["category"] == "parameters"]
    return dict(
        at_peak=sums(at_peak, "category"), live=sums(live.values(), "category"), owners=sums(parameters, "owner")
    )
