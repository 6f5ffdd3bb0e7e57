/* Preloaded ahead of the tracker, it prints what a runtime's lookups of the driver give, as `NAME LIBRARY`. */
#define _GNU_SOURCE
#include "first_glibc.h"
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef int Resolver(const char *name, void **function, int version, uint64_t flags, void *status);
static Resolver *next_resolver;

static void show(const char *name, void *function) {
    Dl_info about;
    if (function && dladdr(function, &about)) fprintf(stderr, "lookup %s %s\n", name, basename(about.dli_fname));
}

static int resolve(const char *name, void **function, int version, uint64_t flags, void *status) {
    int result = next_resolver(name, function, version, flags, status);
    if (result != 0) return result;
    show(name, *function);
    if (*function == next_resolver) *function = resolve;
    return result;
}

void *dlsym(void *handle, const char *name) {
    /* The next dlsym is the tracker's, which has no version, or else libc's. */
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    void *(*next)(void *, const char *) = real(RTLD_NEXT, "dlsym");
    if (strcmp(name, "cuGetProcAddress_v2") != 0) return next(handle, name);
    show(name, next_resolver = next(handle, name));
    return next_resolver ? resolve : NULL;
}
