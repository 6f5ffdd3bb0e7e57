"""Two ranks join through NCCL's own interface, and the second ends. Prints the codes of the first rank's calls."""

import ctypes
import json
import os

INT32, SUM = 2, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_char * 128)]


nccl, unique, communicator, block = ctypes.CDLL("libnccl.so.2"), UniqueId(), ctypes.c_void_p(), ctypes.c_void_p()
nccl.ncclGetUniqueId(ctypes.byref(unique))
child = os.fork()
joined = nccl.ncclCommInitRank(ctypes.byref(communicator), 2, unique, int(child == 0))
if child == 0:
    os._exit(0)
os.waitpid(child, 0)
nccl.ncclMemAlloc(ctypes.byref(block), ctypes.c_size_t(4))
print(json.dumps([joined, nccl.ncclAllReduce(block, block, ctypes.c_size_t(1), INT32, SUM, communicator, None)]))
