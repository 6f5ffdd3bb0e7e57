/* load CASE [NUMBER]: many threads, blocks, sites or processes. */
#include "program.h"
#include <sys/mman.h>

static int number, devices;

/* Each value of `path` gives another stack. */
__attribute__((noinline, optimize("O0"))) static CUdeviceptr from_site(unsigned path, size_t bytes) {
    if (path <= 1) return allocate(bytes);
    if (path % 2) return from_site(path / 2, bytes);
    return from_site(path / 2, bytes);
}

static void churn(unsigned seed, long rounds) {
    CUdeviceptr blocks[16] = {0};
    for (long round = 0; round != rounds; round++) {
        CUdeviceptr *block = &blocks[rand_r(&seed) % COUNT(blocks)];
        OK(cuMemFree(*block));
        /* Sizes creep up, so that there are new peaks all along. */
        *block = from_site(rand_r(&seed) % 8, 1 + rand_r(&seed) % 4096 + round / 16 % MIB);
    }
}

static void *churn_briefly(void *thread) {
    use_device((intptr_t)thread % devices);
    churn((intptr_t)thread, 2000);
    return NULL;
}

static void threads(void) { in_threads(number, churn_briefly); }

static void *churn_for_ever(void *thread) {
    use_device((intptr_t)thread % devices);
    churn(getpid() + (intptr_t)thread, -1);
    return NULL;
}

static void for_ever(void) {
    use_device(0);
    allocate(1);
    print_count();
    in_threads(number, churn_for_ever);
}

static void *allocate_once(void *unused) {
    use_device(0);
    return (void *)allocate(1000);
}

static void short_threads(void) {
    for (int made = 0; made < number; made += 4) in_threads(4, allocate_once);
}

static void blocks(void) {
    CUdeviceptr *held = malloc(number * sizeof *held);
    use_device(0);
    for (int index = 0; index < number; index++) held[index] = allocate(1 + index % 512);
    for (int index = 0; index < number; index += 3) OK(cuMemFree(held[index]));
    free(held);
}

static void sites(void) {
    use_device(0);
    for (int path = 1; path <= number; path++) from_site(path, path);
}

/* One child after another allocates from 300 sites. The one in the middle takes most, and the one after it leaks. */
static void in_turn(void) {
    for (int index = 0, status; index < number; index++) {
        if (fork() == 0) {
            use_device(0);
            for (int path = 0; path < 300; path++) OK(cuMemFree(from_site(1 << 20 | path, MIB + index)));
            if (index == number / 2) OK(cuMemFree(allocate(64 * MIB)));
            if (index == number / 2 + 1) allocate(1000);
            print_count();
            exit(0);
        }
        REQUIRE(wait(&status) > 0 && status == 0);
    }
    exit(0);
}

/* All hold their blocks at once: child N has N KiB. */
static void processes(void) {
    pthread_barrierattr_t attributes;
    pthread_barrier_t *all = mmap(NULL, sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(all, &attributes, number);
    for (int index = 1; index <= number; index++) {
        if (fork() == 0) {
            use_device(0);
            allocate(index << 10);
            pthread_barrier_wait(all);
            exit(0);
        }
    }
    for (int status; wait(&status) > 0;) REQUIRE(status == 0);
    exit(0);
}

int main(int argc, char **argv) {
    number = atoi(argv[2]);
    CASE(in_turn);
    CASE(processes);
    OK(cuInit(0));
    OK(cuDeviceGetCount(&devices));
    CASE(threads);
    CASE(for_ever);
    CASE(short_threads);
    CASE(blocks);
    CASE(sites);
    print_count();
}
