/* stream_pools CASE: leaves a pool with memory to spare, reaches the peak, and prints what the pool says that it keeps. */
#include "program.h"

static CUmemoryPool pool;

static void use_and_free(size_t bytes, uint64_t threshold) {
    CUdeviceptr address;
    OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}}));
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    OK(cuMemAllocFromPoolAsync(&address, bytes, pool, 0));
    OK(cuMemFreeAsync(address, 0));
}

static void kept(void) { use_and_free(512 * MIB, UINT64_MAX); }

static void trimmed(void) {
    kept();
    OK(cuMemPoolTrimTo(pool, 128 * MIB));
}

static void destroyed(void) {
    kept();
    OK(cuMemPoolDestroy(pool));
    pool = NULL;
}

static void released(void) {
    use_and_free(512 * MIB, 0);
    OK(cuCtxSynchronize());
}

int main(int count, char **argv) {
    use_device(0);
    CASE(kept);
    CASE(trimmed);
    CASE(destroyed);
    CASE(released);
    allocate(1024 * MIB);
    uint64_t reserved = 0;
    if (pool) OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    printf("%lu\n", reserved);
    fflush(stdout);
    await_test();
}
