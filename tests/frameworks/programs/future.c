/* Frameworks from the future, built under their libraries' names: each fills a pool and offers no hook that is known. */
#include <cuda.h>
#include <stdint.h>

static CUdeviceptr pool;

int start(void) {
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    return cuMemAlloc(&pool, 1 << 26) != CUDA_SUCCESS;
}

/* PJRT 1.0, whose layout nobody knows. */
const uint64_t table[200] = {sizeof table, 0, 24, 0, 1};
const void *GetPjrtApi(void) { return table; }

/* tsl::BFCAllocator::AllocateRaw, in a version that has neither GetStats nor AllocatedSize. */
void *_ZN3tsl12BFCAllocator11AllocateRawEmm(void *this, size_t alignment, size_t bytes) { return (void *)pool; }
int allocate(void) { return _ZN3tsl12BFCAllocator11AllocateRawEmm(&pool, 256, 1024) != (void *)pool; }
