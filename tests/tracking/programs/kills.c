/* kills NUMBER: one child after another allocates on three threads, until a timer kills it wherever it is. Before each
   call a thread leaves the simulator's count in shared memory, which the parent prints. */
#include "program.h"
#include <stdatomic.h>
#include <sys/mman.h>

/* Threads 0 and 2 share device 0, and thread 1 has device 1 to itself. */
struct count {
    uint64_t live, peak;
    long calls[2], largest;
};

/* A count is written beside the current one, so that a kill cannot tear it. */
static struct device {
    struct count counts[2];
    atomic_int current;
} *devices;
static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

/* `change` is what the thread's next call will add to the live bytes. */
static void announce(int thread, long change) {
    struct device *device = &devices[thread % 2];
    pthread_mutex_lock(&locks[thread % 2]);
    struct count count = device->counts[device->current];
    OK(gpualloc_sim_count(thread % 2, GPUALLOC_SIM_DEVICE, &count.live, &count.peak));
    count.calls[thread / 2] = change;
    if (change > count.largest) count.largest = change;
    device->counts[!device->current] = count;
    device->current = !device->current;
    pthread_mutex_unlock(&locks[thread % 2]);
}

/* Each value of `path` gives another stack. */
__attribute__((noinline, optimize("O0"))) static CUdeviceptr from_site(unsigned path, size_t bytes) {
    if (path <= 1) return allocate(bytes);
    if (path % 2) return from_site(path / 2, bytes);
    return from_site(path / 2, bytes);
}

static void *churn(void *number) {
    int thread = (intptr_t)number;
    unsigned seed = getpid() + thread;
    CUdeviceptr blocks[16];
    long sizes[16] = {0};
    use_device(thread % 2);
    for (long round = 0;; round++) {
        int slot = rand_r(&seed) % COUNT(blocks);
        if (sizes[slot]) {
            announce(thread, -sizes[slot]);
            OK(cuMemFree(blocks[slot]));
        }
        /* Sizes creep up, so that there are new peaks all along. */
        sizes[slot] = 1 + rand_r(&seed) % 4096 + round / 16;
        announce(thread, sizes[slot]);
        blocks[slot] = from_site(rand_r(&seed) % 8, sizes[slot]);
    }
    return NULL;
}

static void run_until_killed(unsigned seed) {
    timer_t timer;
    use_device(0);
    allocate(1);
    announce(0, 0);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    REQUIRE(!timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer));
    REQUIRE(!timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1 + rand_r(&seed) % 8000000}, NULL));
    in_threads(3, churn);
}

int main(int argc, char **argv) {
    devices = mmap(NULL, 2 * sizeof *devices, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int index = 0, status; index < atoi(argv[1]); index++) {
        memset(devices, 0, 2 * sizeof *devices);
        pid_t child = fork();
        if (child == 0) run_until_killed(index);
        REQUIRE(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        printf("{\"pid\": %d, \"devices\": [", child);
        for (int ordinal = 0; ordinal < 2; ordinal++) {
            struct count count = devices[ordinal].counts[devices[ordinal].current];
            printf("{\"threads\": %d, \"live\": %lu, \"peak\": %lu, \"calls\": [%ld, %ld], \"largest\": %ld}%s", 2 - ordinal,
                   count.live, count.peak, count.calls[0], count.calls[1], count.largest, ordinal ? "]}\n" : ", ");
        }
    }
}
