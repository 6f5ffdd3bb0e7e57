/* Preloaded ahead of the tracker, it keeps what PyTorch's allocator says of each block, for torch_truth.py. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

#define REPORT _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
#define QUOTED(name) #name
#define NAME_OF(name) QUOTED(name)

int64_t logged, allocator_log[1 << 20][2];

void REPORT(int64_t address, int64_t change, uint64_t allocated, uint64_t reserved, int device) {
    static __typeof__(&REPORT) next;
    if (!next) next = dlsym(RTLD_NEXT, NAME_OF(REPORT));
    if ((device & 0xff) == 1) {
        int64_t *entry = allocator_log[__atomic_fetch_add(&logged, 1, __ATOMIC_SEQ_CST)];
        entry[0] = address, entry[1] = change;
    }
    next(address, change, allocated, reserved, device);
}
