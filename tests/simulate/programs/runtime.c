/* Prints what the runtime says of the second device, through the structures of the headers that it was built with. */
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void) {
    struct cudaDeviceProp card;
    struct cudaPointerAttributes pointer;
    int version;
    void *block;
    if (cudaRuntimeGetVersion(&version) || cudaGetDeviceProperties(&card, 1) || cudaSetDevice(1)) return 1;
    if (cudaMalloc(&block, 1) || cudaDeviceReset() || cudaFree(block) != cudaErrorInvalidValue) return 2;
    if (cudaGetLastError() != cudaErrorInvalidValue || cudaGetLastError() != cudaSuccess) return 3;
    if (cudaMalloc(&block, 1) || cudaPointerGetAttributes(&pointer, block)) return 4;
    printf("{\"major\": %d, \"total\": %zu, \"processors\": %d, \"bus\": %d, \"pools\": %d, \"device\": %d}\n",
           version / 1000, card.totalGlobalMem, card.multiProcessorCount, card.pciBusID, card.memoryPoolsSupported,
           pointer.device);
}
