/* Copies to a device and back from each place where programs keep memory. */
#include <cuda.h>
#include <string.h>
#include <sys/mman.h>

int main(void) {
    /* mimalloc's first and last heaps and its huge pages, and where mappings start if the stack has no limit. */
    const size_t places[] = {2ul << 40, 30ul << 40, 32ul << 40, 0x14b200000000, 0x2aaaaaaab000};
    CUcontext context;
    CUdeviceptr block;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuMemAlloc(&block, 64)) return 2;
    for (size_t at = 0; at < sizeof places / sizeof *places; at++) {
        char *host = mmap((void *)places[at], 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        strcpy(host, "there and back");
        if (cuMemcpyHtoD(block, host, 64) || cuMemcpyDtoH(host + 64, block, 64) || strcmp(host, host + 64)) return 10 + at;
    }
    return 0;
}
