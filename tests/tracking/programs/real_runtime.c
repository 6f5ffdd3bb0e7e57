/* For NVIDIA's own runtime and driver: prints what the runtime answers. */
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void) {
    void *pointer = NULL;
    int version = 0;
    printf("cudaMalloc: %s\n", cudaGetErrorName(cudaMalloc(&pointer, 1 << 20)));
    printf("cudaFree: %s\n", cudaGetErrorName(cudaFree(pointer)));
    cudaDriverGetVersion(&version);
    printf("driver: %d\n", version);
}
