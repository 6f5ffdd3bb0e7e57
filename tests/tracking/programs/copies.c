/* As a library it is a thin driver that passes calls on to the real one, as WSL2's does. As a program, `copies FIRST
   SECOND` allocates through two files, each by dlsym and by cuGetProcAddress. */
#include "program.h"

#ifdef LIBRARY
#define REAL(name) ((__typeof__(&name))load("libcuda.so.1", #name))

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) { return REAL(cuMemAlloc_v2)(address, bytes); }
CUresult cuMemFree_v2(CUdeviceptr address) { return REAL(cuMemFree_v2)(address); }

CUresult cuGetProcAddress_v2(const char *name, void **found, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    return REAL(cuGetProcAddress_v2)(name, found, version, flags, status);
}
#else
#define IN(path, name) ((__typeof__(&name))load(path, #name))

/* A full copy has contexts of its own. */
static void start(const char *path, int ordinal) {
    CUcontext context;
    if (!dlsym(dlopen(path, RTLD_NOW), "cuInit")) return;
    OK(IN(path, cuInit)(0));
    OK(IN(path, cuDevicePrimaryCtxRetain)(&context, ordinal));
    OK(IN(path, cuCtxSetCurrent)(context));
}

static void allocate_through(const char *path, size_t bytes) {
    CUresult (*found)(CUdeviceptr *, size_t);
    CUdeviceptr address;
    OK(IN(path, cuMemAlloc_v2)(&address, bytes));
    OK(IN(path, cuGetProcAddress_v2)("cuMemAlloc", (void **)&found, 12000, 0, NULL));
    OK(found(&address, 2 * bytes));
    OK(IN(path, cuMemFree_v2)(address));
}

int main(int argc, char **argv) {
    start(argv[1], 0), start(argv[2], 1);
    allocate_through(argv[1], 1 * MIB), allocate_through(argv[2], 4 * MIB);
}
#endif
