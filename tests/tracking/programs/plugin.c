/* A library that is linked to one runtime.c. It keeps one block, and says which runtime served it. */
#include <stddef.h>

extern int last_runtime;
int cudaMalloc(void **pointer, size_t bytes);
int cudaFree(void *pointer);

int work(size_t bytes) {
    void *kept, *passing;
    last_runtime = 0;
    return cudaMalloc(&kept, bytes) || cudaMalloc(&passing, bytes) || cudaFree(passing) ? -1 : last_runtime;
}
