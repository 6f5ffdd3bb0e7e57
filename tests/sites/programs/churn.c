/* Makes argv[1] events from two sites, says so, and waits for its input to end. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    CUcontext context;
    CUdeviceptr small, large;
    if (argc < 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    for (long left = atol(argv[1]); left > 0; left -= 4) {
        if (cuMemAlloc(&small, 512)) return 1;
        if (cuMemAlloc(&large, 4096)) return 1;
        if (cuMemFree(small) || cuMemFree(large)) return 1;
    }
    puts("done");
    fflush(stdout);
    return getchar() != EOF;
}
