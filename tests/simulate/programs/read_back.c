/* Copies 7 to the device and, as the arguments say, launches a kernel and prints what the device then holds. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **arguments) {
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr block;
    int value = 7;
    int failed = cuInit(0) || cuCtxCreate(&context, NULL, 0, 0) || cuModuleLoadData(&module, "") ||
                 cuModuleGetFunction(&kernel, module, "kernel") || cuMemAlloc(&block, sizeof value) ||
                 cuMemcpyHtoD(block, &value, sizeof value);
    for (int at = 1; at < count && !failed; at++) {
        if (strcmp(arguments[at], "launch") == 0) {
            failed = cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, NULL, NULL);
        } else {
            failed = cuMemcpyDtoH(&value, block, sizeof value);
            printf("%d\n", value);
        }
    }
    return failed;
}
