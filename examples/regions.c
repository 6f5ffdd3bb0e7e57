/* Names the phases of a CUDA program. It runs the same without gpualloc, and then prints a peak of 0.
 *
 *     nvcc -I include examples/regions.c -o regions
 *     gpualloc run -- ./regions
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpualloc.h"

static void *allocate(size_t mebibytes) {
    void *block;
    cudaError_t error = cudaMalloc(&block, mebibytes << 20);
    if (error != cudaSuccess) {
        fprintf(stderr, "cudaMalloc: %s\n", cudaGetErrorString(error));
        exit(1);
    }
    return block;
}

int main(void) {
    gpualloc_region load = gpualloc_region_begin("load");
    void *matrix = allocate(64);
    gpualloc_region_end(load);

    gpualloc_region solve = gpualloc_region_begin("solve");
    cudaFree(allocate(192));
    printf("solve peaked at %llu MiB\n", (unsigned long long)gpualloc_region_peak_bytes(solve, "driver", 0) >> 20);
    gpualloc_region_end(solve);

    cudaFree(matrix);
    return 0;
}
