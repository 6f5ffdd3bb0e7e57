/* Another user's job: holds argv[1] bytes, says what the card has lost to it, and waits for its input to end. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    CUcontext context;
    CUdeviceptr pointer;
    size_t free_bytes, total_bytes;
    if (argc < 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    if (cuMemAlloc(&pointer, strtoull(argv[1], NULL, 10)) || cuMemGetInfo(&free_bytes, &total_bytes)) return 1;
    printf("%zu\n", total_bytes - free_bytes);
    fflush(stdout);
    return getchar() != EOF;
}
