/* Times cuMemFree + cuMemAlloc with a given number of blocks live.

   driver_loop THREADS DEVICES LIVE_BLOCKS PAIRS
   For each line of input it does PAIRS on each thread, and prints the nanoseconds that a pair took on a thread. Before
   that it prints the longest that any allocation took while the live blocks were made. */
#include <cuda.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALL_DEPTH = 8, BLOCK_BYTES = 512 };

static long threads, devices, live_blocks, pairs;
static pthread_barrier_t together;
static double longest_ns;

static void check(CUresult result) {
    if (result != CUDA_SUCCESS) exit(result);
}

static double ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* With main, the thread's start and libc's frames, a stack is a dozen deep. */
__attribute__((noinline)) static uint64_t churn(CUdeviceptr *blocks, uint64_t chance, int depth) {
    if (depth > 0) {
        volatile uint64_t result = churn(blocks, chance, depth - 1);
        return result;
    }
    for (long pair = 0; pair < pairs; pair++) {
        chance = chance * 6364136223846793005u + 1442695040888963407u;
        CUdeviceptr *block = &blocks[(chance >> 32) * live_blocks >> 32];
        check(cuMemFree(*block));
        check(cuMemAlloc(block, BLOCK_BYTES));
    }
    return chance;
}

static void *work(void *number) {
    CUcontext context;
    check(cuDevicePrimaryCtxRetain(&context, (long)number % devices));
    check(cuCtxSetCurrent(context));
    CUdeviceptr *blocks = calloc(live_blocks, sizeof *blocks);
    for (long block = 0; block < live_blocks; block++) {
        /* Time off the core is the machine's pause and not the tracker's. */
        double start = ns(CLOCK_THREAD_CPUTIME_ID);
        check(cuMemAlloc(&blocks[block], BLOCK_BYTES));
        double took = ns(CLOCK_THREAD_CPUTIME_ID) - start;
        if (number == 0 && took > longest_ns) longest_ns = took;
    }
    for (uint64_t chance = (long)number;; chance = churn(blocks, chance, CALL_DEPTH)) {
        pthread_barrier_wait(&together);
        pthread_barrier_wait(&together);
    }
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    threads = atol(argv[1]), devices = atol(argv[2]), live_blocks = atol(argv[3]), pairs = atol(argv[4]);
    check(cuInit(0));
    pthread_barrier_init(&together, NULL, threads + 1);
    for (long number = 0; number < threads; number++) pthread_create(&(pthread_t){0}, NULL, work, (void *)number);
    pthread_barrier_wait(&together);
    setlinebuf(stdout);
    printf("%.0f\n", longest_ns);
    while (getchar() == '\n') {
        double start = ns(CLOCK_MONOTONIC);
        pthread_barrier_wait(&together);
        pthread_barrier_wait(&together);
        printf("%.2f\n", (ns(CLOCK_MONOTONIC) - start) / pairs);
    }
    return 0;
}
