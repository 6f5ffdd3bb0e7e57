/* lookups CASE LIBRARY: prints what lookups give, which must be the same without the tracker. It links no CUDA. */
#include "program.h"

static const char *library;

static void show(const char *label, void *handle, const char *name) {
    dlerror();
    errno = EDOM;
    void *found = dlsym(handle, name);
    int kept = errno == EDOM;
    Dl_info about = {"nothing"};
    if (found) dladdr(found, &about);
    const char *error = dlerror();
    printf("%s %s: %s, error %d, errno %d\n", label, name, basename(about.dli_fname), error && strstr(error, name), kept);
}

static int (*chain)(void);

static void *follow_chain(void *unused) {
    for (int round = 0; round < 2; round++) REQUIRE(chain() == 12);
    return NULL;
}

static void next(void) {
    chain = load(library, "link_in_chain");
    in_threads(8, follow_chain);
    show("next", RTLD_NEXT, "malloc");
    show("next", RTLD_NEXT, "link_in_chain");
    printf("finds its own: %d\n", ((int (*)(void))load(library, "finds_itself"))());
}

static void lookalikes(void) {
    void *handle = dlopen(library, RTLD_NOW);
    REQUIRE(dlopen("libcuda.so.1", RTLD_NOW));
    const char *names[] = {"cudnnCreate", "cuMemAlloc_v2", "cuMemAlloc_v9", "cuGetProcAddress_v2", "cudaFree", "c", ""};
    for (int index = 0; index < COUNT(names); index++) show("handle", handle, names[index]);
}

static void absent(void) {
    const char *names[] = {"cuInit", "cuMemAlloc_v2", "cuMemAlloc_v9", "cuGetProcAddress_v2", "cudaMalloc"};
    for (int index = 0; index < COUNT(names); index++) {
        show("default", RTLD_DEFAULT, names[index]);
        show("program", dlopen(NULL, RTLD_NOW), names[index]);
        show("libc", dlopen("libc.so.6", RTLD_NOW), names[index]);
    }
}

/* The library is a driver from the future. */
static void unknown_variant(void) {
    int (*resolve)(const char *, void **, int, uint64_t, void *) = load(library, "cuGetProcAddress_v2");
    int (*function)(void);
    OK(resolve("cuMemAlloc", (void **)&function, 99000, 0, NULL));
    printf("it returns %d\n", function());
    show("driver", dlopen(library, RTLD_NOW), "cuMemCreate");
}

int main(int argc, char **argv) {
    library = argv[2];
    CASE(next);
    CASE(lookalikes);
    CASE(absent);
    CASE(unknown_variant);
}
