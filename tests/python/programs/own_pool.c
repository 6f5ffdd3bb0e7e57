/* A pool of 64 MiB that reports its blocks. It keeps 1 MiB more in each of as many steps as its argument says. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "gpualloc.h"

enum { MIB = 1 << 20 };
static char *pool;

__attribute__((noinline)) static void take(size_t at, size_t bytes) {
    gpualloc_pool_allocated("Arena", 0, pool + at, bytes);
    __asm__ volatile("");
}

int main(int count, char **words) {
    if (count != 2 || cudaMalloc((void **)&pool, 64 * MIB) != cudaSuccess) {
        return 1;
    }
    for (int step = 0; step < 30; step++) {
        take(0, 8 * MIB);
        gpualloc_pool_freed("Arena", 0, pool);
        if (step < atoi(words[1])) {
            take((8 + step) * (size_t)MIB, MIB);
        }
        gpualloc_step();
    }
    return cudaFree(pool);
}
