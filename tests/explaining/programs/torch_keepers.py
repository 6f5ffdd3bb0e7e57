"""Keeps a tensor in each way that Python has, searches, and then drops it. It runs on Python 3.9 too."""

import collections
import ctypes
import functools
import gc
import json
import pathlib
import sys
import threading
import types
import weakref

import forking
import torch
from torch import nn

MIB = 1 << 20
search = ctypes.PyDLL(None).gpualloc_v1_keepers
held = None


def block():
    return torch.zeros(4 * MIB, dtype=torch.uint8, device="cuda") + 1


def graph():
    weight = torch.ones(MIB, device="cuda", requires_grad=True)
    return weight.exp().sin().cos().sum(), weight


class Logger:
    shared = []

    def __init__(self):
        self.history = [{"loss": block(), "step": step} for step in range(3)]

    def hook(self, module, inputs, output):
        pass


class Slotted:
    __slots__ = ("first", "second")


class Link:
    def __init__(self, earlier):
        self.earlier, self.value = earlier, block()


@functools.cache
def cached(text):
    return block()


def with_default(seen=[]):  # noqa: B006
    return seen


def attributes():
    return Logger()


def attributes_in_a_dict():
    logger = Logger()
    vars(logger)
    return logger


def slots():
    slotted = Slotted()
    slotted.second = block()
    return slotted


def containers():
    return collections.OrderedDict(first=({block()}, collections.deque([block()])))


def closure():
    logits = block()
    return lambda: logits


def generator():
    def batches():
        batch = block()
        yield 1
        yield batch

    stream = batches()
    next(stream)
    return stream


def exception():
    def attempt():
        scores = block()
        raise ValueError(len(scores))

    try:
        attempt()
    except ValueError as error:
        return error


def linked_list():
    return functools.reduce(lambda earlier, _: Link(earlier), range(40), None)


def nested_a_million_deep():
    gc.disable()
    nested = [block()]
    for _ in range(10**6):
        nested = [nested]
    return nested


def model():
    return nn.Sequential(*[nn.Sequential(nn.Linear(1024, 1024, device="cuda")) for _ in range(3)])


def hook():
    layers = nn.Sequential(collections.OrderedDict(layer4=nn.ReLU()))
    layers.layer4.register_forward_hook(Logger().hook)
    return layers


def graphs():
    global weights
    losses, weights = zip(*[graph() for _ in range(3)])
    return list(losses)


def keys_that_are_data():
    secrets = json.loads('["tell me a secret", "hf_kQzXw12345", "ja" ]')
    secrets[2] = pathlib.Path("/home", secrets[2] + "ne_doe").name
    by_attribute = types.SimpleNamespace(**{secret: block() for secret in secrets})
    return [{secret: block() for secret in secrets}, by_attribute]


def dropped(make):
    global held
    block(), block()
    held = make()
    before = torch.cuda.memory_allocated()
    assert search()
    held = None
    gc.collect()
    return {"live": before, "freed": before - torch.cuda.memory_allocated()}


def emptied(fill, empty):
    fill()
    before = torch.cuda.memory_allocated()
    assert search()
    empty()
    return {"live": before, "freed": before - torch.cuda.memory_allocated()}


def garbage():
    def make():
        result = types.SimpleNamespace(logits=block())
        result.itself = result

    gc.disable()
    return emptied(make, gc.collect)


def local_of_another_thread():
    ready, done = threading.Event(), threading.Event()

    def prefetch():
        upcoming = block()
        ready.set()
        done.wait()
        del upcoming

    thread = threading.Thread(target=prefetch)
    return emptied(lambda: (thread.start(), ready.wait()), lambda: (done.set(), thread.join()))


def list_being_built():
    def last():
        facts["live"] = torch.cuda.memory_allocated()
        assert search()

    facts = {}
    [make() for make in (block, block, last)]
    return {**facts, "freed": facts["live"] - torch.cuda.memory_allocated()}


def untouched():
    """What a program could notice of a search."""

    class Watchful(dict):
        def __getattribute__(self, name):
            events.append(name)
            return super().__getattribute__(name)

    global held
    events, logger, cycle = [], Logger(), Logger()
    held, cycle.itself, watched = Watchful(logger=logger), cycle, weakref.ref(cycle)
    gc.disable()
    del cycle

    def state():
        counts = [sys.getrefcount(one) for one in (logger, logger.history, logger.history[0]["loss"])]
        return counts, [type(one).__name__ for one in gc.get_referents(logger)], watched() is None

    # Before 3.11, a profiler makes this copy of the variables.
    locals()
    before = state()
    gc.callbacks.append(lambda *_: events.append("collection"))
    sys.addaudithook(lambda name, _: events.append(name) if name.startswith(("gc.", "sys.", "object.")) else None)
    sys.setprofile(lambda frame, event, _: events.append(event) if event == "call" else None)
    del events[:]
    assert search()
    noticed = list(events)
    sys.setprofile(None)
    return {"noticed": noticed, "same": state() == before, "collecting": gc.isenabled()}


def ten_million_objects():
    global held
    gc.disable()
    held = [[block()], [[] for _ in range(10**7)]]
    held[1][-1].append(block())
    assert search()
    return {"live": torch.cuda.memory_allocated()}


def busy_threads():
    def work():
        layers = model()
        while not done.is_set():
            junk = [layers(torch.ones(64, 1024, device="cuda")).sum(), generator(), exception(), closure()]
            junk.append(junk)
            junk[0].backward()
            layers.zero_grad()
            gc.collect(0)

    done = threading.Event()
    threads = [threading.Thread(target=work) for _ in range(2)]
    block(), block()
    [thread.start() for thread in threads]
    searches = 0
    for _ in range(40):
        searches += search()
        block()
    done.set()
    [thread.join() for thread in threads]
    return {"searches": searches}


WAYS = [attributes, attributes_in_a_dict, slots, containers, closure, generator, exception, linked_list]
WAYS += [nested_a_million_deep, model, hook, graphs, keys_that_are_data]
SCENARIOS = {
    **{make.__name__: functools.partial(dropped, make) for make in WAYS},
    "cache": lambda: emptied(lambda: cached("a prompt"), lambda: cached.cache_clear()),
    "default": lambda: emptied(lambda: with_default().append(block()), lambda: with_default().clear()),
    "class_attribute": lambda: emptied(lambda: Logger.shared.append(block()), lambda: Logger.shared.clear()),
    "library_global": lambda: emptied(lambda: setattr(json, "kept", block()), lambda: delattr(json, "kept")),
    **{
        play.__name__: play
        for play in (garbage, local_of_another_thread, list_being_built, untouched, ten_million_objects, busy_threads)
    },
}

forking.run(SCENARIOS, dict)
