/* Has the frames that nvcc's static runtime puts between a program and the driver. */
#include <cuda.h>

#define APART __attribute__((noinline))

APART int libcudart_static_0123456789abcdef(CUdeviceptr *block, size_t bytes) { return cuMemAlloc(block, bytes); }
APART int cudaMalloc(CUdeviceptr *block, size_t bytes) { return libcudart_static_0123456789abcdef(block, bytes); }
APART int load_weights(CUdeviceptr *block) { return cudaMalloc(block, 300 << 20); }
APART int make_scratch(CUdeviceptr *block) { return cudaMalloc(block, 20 << 20); }

int main(void) {
    CUcontext context;
    CUdeviceptr block;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    return load_weights(&block) || make_scratch(&block);
}
