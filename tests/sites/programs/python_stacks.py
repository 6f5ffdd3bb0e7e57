"""Allocates from awkward places, each time a new size, and prints the stack that Python gives for each size.

It runs on every version from 3.8 on, with nothing installed.
"""

import asyncio
import ctypes
import json
import sys
import threading

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
stacks, thread_names = {}, []


def stack_of(frame):
    frames = []
    while frame:
        frames.append([frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno])
        frame = frame.f_back
    return frames


def allocate():
    size, pointer = 1000 + len(stacks), ctypes.byref(ctypes.c_uint64())
    cuda.cuCtxSetCurrent(context)
    stacks[size], error = stack_of(sys._getframe()), cuda.cuMemAlloc_v2(pointer, ctypes.c_size_t(size))
    assert error == 0


def generator():
    yield allocate()
    yield allocate()


def delegating():
    yield from generator()


async def coroutine():
    await asyncio.sleep(0)
    allocate()


def recurse(depth):
    return recurse(depth - 1) if depth else allocate()


class Model:
    def __init__(self, wanted):
        if wanted:
            allocate()

    def __del__(self):
        if getattr(self, "last", False):
            allocate()


def größe_模型():
    allocate()


class Worker(threading.Thread):
    def __init__(self):
        self.before = self.the_name = None
        super().__init__(name="worker № 2 with a long name")

    def run(self):
        allocate()


list(delegating())
asyncio.run(coroutine())
recurse(50)
recurse(500)
[allocate() for _ in range(1)]
größe_模型()
# Often enough for the interpreter to specialise the call, which adds a hidden frame.
for turn in range(2001):
    model = Model(turn == 2000)
model.last = True
del model

# Each code object is freed before the next is made, so their addresses repeat.
for number in range(200):
    padding = "\n" * (number // 3 if number % 3 == 0 else 0)
    name = f"made_{number:03}" if number % 3 == 1 else "made_xxx"
    file = f"<made {number:03}>" if number % 3 == 2 else "<made xxx>"
    scope = {"allocate": allocate}
    exec(compile(f"def {name}():\n{padding}    allocate()\n{name}()", file, "exec"), scope)
    scope.clear()

with_dict = threading.Thread(target=größe_模型, name="has a __dict__")
vars(with_dict)
for thread in [threading.Thread(target=allocate, name="plain"), Worker(), with_dict]:
    thread.start()
    thread.join()
    thread_names.append(thread.name)

print(json.dumps({"stacks": stacks, "threads": thread_names}))
