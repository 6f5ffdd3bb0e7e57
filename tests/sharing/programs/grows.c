/* Takes a block of each argument's GiB, and rests after each so that NVML is sampled. */
#include <cuda.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **arguments) {
    CUcontext context;
    CUdeviceptr block;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 2;
    for (int at = 1; at < count; at++) {
        if (cuMemAlloc(&block, (size_t)atoi(arguments[at]) << 30)) return 1;
        sleep(1);
    }
    return 0;
}
