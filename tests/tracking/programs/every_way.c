/* every_way FIRST SECOND: reaches the hooks in every way, and prints what it sees. The two are builds of plugin.c.
 *
 * With FAIL_FROM=N, the tracker gets no memory from its Nth request on. */
#include "program.h"

#include <malloc.h>

static int requests;

int posix_memalign(void **block, size_t alignment, size_t bytes) {
    const char *first = getenv("FAIL_FROM");
    Dl_info caller;
    int is_trackers = first && dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "interpose");
    if (is_trackers && ++requests >= atoi(first)) return ENOMEM;
    return (*block = memalign(alignment, bytes)) ? 0 : ENOMEM;
}

static void show(const char *way, CUresult (*function)(CUdeviceptr *, size_t)) {
    CUdeviceptr address = 0;
    errno = EDOM;
    CUresult result = function(&address, 4 * MIB);
    printf("%s: result %d, address %d, errno %d\n", way, result, address != 0, errno);
}

/* Its bytes stay in the job's tally until another process finds that it has ended. */
static void allocate_in_a_child(void) {
    if (fork() == 0) use_device(0), allocate(2 * MIB), _exit(0);
    int status;
    REQUIRE(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    allocate_in_a_child();
    use_device(0);
    show("link", cuMemAlloc);
    show("handle", load("libcuda.so.1", "cuMemAlloc_v2"));
    show("default", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    void *resolved;
    OK(cuGetProcAddress("cuMemAlloc", &resolved, CUDA_VERSION, 0, NULL));
    show("resolver", resolved);

    void *libraries[] = {dlopen(argv[1], RTLD_NOW), dlopen(argv[2], RTLD_NOW)};
    for (int index = COUNT(libraries) - 1; index >= 0; index--) {
        printf("runtime %d\n", ((int (*)(size_t))dlsym(libraries[index], "work"))(2 * MIB));
        printf("closed %d\n", dlclose(libraries[index]));
    }
    use_device(1);
    printf("freed %d\n", cuMemFree(allocate(2 * MIB)));
    fprintf(stderr, "%d\n", requests);
    print_count();
}
