/* Forks 200 children while threads allocate. Half of them skip the fork handlers. */
#include "program.h"
#include <sys/syscall.h>

static _Atomic int done, settled;
static CUdeviceptr inherited;

static void fork_children(void) {
    for (int round = 0; round < 200; round++) {
        int status, plain = round < 100;
        /* Such a child inherits any lock, so it is made only once the threads have no more use for the loader's. */
        while (!plain && settled < 2) sched_yield();
        pid_t child = plain ? fork() : syscall(SYS_fork);
        if (child == 0) {
            /* The driver refuses a forked child, but the hooks are entered. */
            CUdeviceptr address;
            REQUIRE(cuMemFree(inherited) != CUDA_SUCCESS && cuMemAlloc(&address, 100) != CUDA_SUCCESS);
            plain ? exit(0) : _exit(0);
        }
        REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    }
    done = 1;
}

static void *fork_or_allocate(void *thread) {
    use_device(0);
    if (!thread) fork_children();
    for (long round = 0; !done; round++, sched_yield()) {
        OK(cuMemFree(allocate(100)));
        settled += round == 2;
    }
    return NULL;
}

int main(void) {
    use_device(0);
    inherited = allocate(16 * MIB);
    in_threads(3, fork_or_allocate);
    print_count();
}
