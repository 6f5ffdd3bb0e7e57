/* Preloaded ahead of the tracker, it sends every lookup straight to the loader. It needs -O2, for RTLD_NEXT to keep its meaning. */
#define _GNU_SOURCE
#include "first_glibc.h"
#include <dlfcn.h>

void *dlsym(void *handle, const char *name) {
    return ((void *(*)(void *, const char *))dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC))(handle, name);
}
