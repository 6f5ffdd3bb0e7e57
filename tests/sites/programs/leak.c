/* Frees one block and forgets three. It is valid C++ too. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

static inline void *device_buffer(size_t bytes) {
    void *pointer;
    if (cudaMalloc(&pointer, bytes) != cudaSuccess) exit(1); /* the call */
    return pointer;
}

#ifdef __cplusplus
namespace model {
#endif
__attribute__((noinline)) void load_batch(int size) {
    /* A frame of varying size is unwound through the frame pointer. */
    volatile char scratch[size];
    scratch[0] = device_buffer(5 << 20) != NULL; /* the leak */
    (void)scratch[0];
}
#ifdef __cplusplus
}
using namespace model;
#endif

int main(int argc, char **argv) {
    cudaFree(device_buffer(64 << 20));
    for (int batch = 0; batch < argc + 2; batch++) load_batch(100 + batch); /* the loop */
    return 0;
}
