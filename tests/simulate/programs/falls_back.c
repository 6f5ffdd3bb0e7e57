/* Like a program that tries the GPU, and uses the CPU if anything fails. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    void *block;
    cudaArray_t array;
    struct cudaChannelFormatDesc format = cudaCreateChannelDesc(8, 0, 0, 0, cudaChannelFormatKindUnsigned);
    int refused = count > 1 && cudaMallocArray(&array, &format, 16, 16, 0) == cudaErrorNotSupported;
    int on_gpu = !refused && !cudaMalloc(&block, 1 << 20) && !cudaMemset2DAsync(block, 16, 0, 16, 16, 0);
    printf("{\"on_gpu\": %d, \"preloaded\": \"%s\"}\n", on_gpu, getenv("LD_PRELOAD"));
}
