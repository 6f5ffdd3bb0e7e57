/* A library that allocates for itself beside a framework, as NCCL does. */
#include <cuda.h>
#include <stdio.h>

int take(size_t bytes) {
    CUdeviceptr pointer;
    CUresult result = cuMemAlloc(&pointer, bytes);
    if (result != CUDA_SUCCESS) fprintf(stderr, "cuMemAlloc gave %d\n", result);
    return result;
}
