/* As a library it stands behind the tracker, and leaves a call of cuMemFree by a jump or an exception. Its cuMemAlloc
   calls the driver through a lookup, and so through a second hook. As a program it allocates after such a free. */
#include <cuda.h>
#include <dlfcn.h>
#include <setjmp.h>
#include <string.h>

#ifdef LIBRARY
jmp_buf *way_out;

CUresult cuMemFree(CUdeviceptr) {
    if (way_out) longjmp(*way_out, 1);
    throw 1;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    void *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    return reinterpret_cast<decltype(&cuMemAlloc)>(found)(address, bytes);
}
#else
extern jmp_buf *way_out;

/* It leaves the abandoned call's frame as it was. */
__attribute__((noinline)) static int allocate_far_below(CUdeviceptr *address) {
    char *volatile untouched = static_cast<char *>(__builtin_alloca(1 << 16));
    return cuMemAlloc(address, 8 << 20) + !untouched;
}

int main(int, char **argv) {
    static jmp_buf here;
    CUcontext context;
    CUdeviceptr address;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 99;
    if (cuMemAlloc(&address, 1 << 20)) return 99;
    if (strcmp(argv[1], "jump") == 0) way_out = &here;
    try {
        if (strcmp(argv[1], "stay") != 0 && !setjmp(here)) cuMemFree(address);
    } catch (int) {
    }
    if (strcmp(argv[2], "deeper") == 0) return allocate_far_below(&address);
    return strcmp(argv[2], "level") == 0 ? cuMemAlloc(&address, 8 << 20) : 0;
}
#endif
