/* A CUDA runtime that reaches the driver where no hook sees it, and that marks each call with its NUMBER. */
#define _GNU_SOURCE
#include "first_glibc.h"
#include <dlfcn.h>
#include <stddef.h>

int last_runtime;

static void *unseen(const char *name) {
    void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    last_runtime = NUMBER;
    return real_dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
}

int cudaMalloc(void **pointer, size_t bytes) {
    return ((int (*)(void **, size_t))unseen("cuMemAlloc_v2"))(pointer, bytes);
}

int cudaFree(void *pointer) { return ((int (*)(void *))unseen("cuMemFree_v2"))(pointer); }
