/* What the programs of this folder share. They talk to the test in lines of JSON. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>
#include <gpualloc_sim.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), _exit(99)))
#define OK(call) REQUIRE((call) == CUDA_SUCCESS)

/* Runs the function that the first argument names. */
#define CASE(function) if (strcmp(argv[1], #function) == 0) function()

static inline CUcontext use_device(int ordinal) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, ordinal));
    OK(cuCtxSetCurrent(context));
    return context;
}

static inline CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr address;
    OK(cuMemAlloc(&address, bytes));
    return address;
}

static inline void *load(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library && dlsym(library, name));
    return dlsym(library, name);
}

static inline void in_threads(int count, void *(*work)(void *)) {
    pthread_t threads[count];
    for (intptr_t index = 0; index < count; index++) REQUIRE(!pthread_create(&threads[index], NULL, work, (void *)index));
    for (int index = 0; index < count; index++) pthread_join(threads[index], NULL);
}

/* Prints the simulator's own count: live and peak bytes by layer, and but for `pinned`, by device. */
static inline void print_count(void) {
    static const char *const layers[] = {"driver", "managed", "pinned", "graph"};
    int devices;
    OK(cuDeviceGetCount(&devices));
    printf("{\"pid\": %d", getpid());
    for (int kind = 0; kind < COUNT(layers); kind++) {
        printf(", \"%s\": [", layers[kind]);
        for (int ordinal = 0; ordinal < (kind == GPUALLOC_SIM_PINNED ? 1 : devices); ordinal++) {
            uint64_t live, peak;
            OK(gpualloc_sim_count(ordinal, kind, &live, &peak));
            printf("%s[%lu, %lu]", ordinal ? ", " : "", live, peak);
        }
        printf("]");
    }
    printf("}\n");
    fflush(stdout);
}

/* Waits for one line from the test, or for the end of its input. */
static inline void await_test(void) {
    for (char byte; read(0, &byte, 1) == 1 && byte != '\n';) {}
}

static inline void check(void) {
    print_count();
    await_test();
}
