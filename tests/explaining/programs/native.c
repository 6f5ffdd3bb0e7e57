/* Native programs whose memory grows, seems to, or runs out. The first argument names one, and a second applies
 * the remedy that it should be given. */
#include "../../tracking/programs/program.h"

static int cure;

static void work(void) { OK(cuMemFree(allocate(8 * MIB))); }

static void leaks(void) {
    CUdeviceptr kept[300];
    for (int round = 0; round < COUNT(kept); round++) {
        work();
        OK(cuMemAlloc(&kept[round], MIB)); /* # leaked */
    }
    check();
    for (int round = 0; round < COUNT(kept); round++) OK(cuMemFree(kept[round]));
}

static void pins(void) {
    void *kept;
    for (int round = 0; round < 100; round++) {
        work();
        OK(cuMemAllocHost(&kept, MIB));
    }
}

static void replaces(void) {
    CUdeviceptr buffer = 0;
    for (size_t round = 1; round <= 100; round++) {
        if (buffer) OK(cuMemFree(buffer));
        OK(cuMemAlloc(&buffer, round * MIB)); /* # replaced */
    }
    OK(cuMemFree(buffer));
}

/* A hundred thousand rounds, so that the history has been merged again and again. */
static void leaks_late(void) {
    for (int round = 0; round < 100000; round++) {
        work();
        if (round >= 90000 && round % 10 == 0) allocate(MIB);
    }
}

static void loads(void) {
    for (int layer = 0; layer < 200; layer++) allocate(MIB);
}

static void converts_then_works(void) {
    for (int layer = 0; layer < 200; layer++) work(), allocate(MIB);
    for (int round = 0; round < 400; round++) work();
}

static void takes_over(void) {
    CUdeviceptr slots[200];
    for (int slot = 0; slot < COUNT(slots); slot++) OK(cuMemAlloc(&slots[slot], MIB));
    for (int slot = 0; slot < COUNT(slots); slot++) {
        OK(cuMemFree(slots[slot]));
        OK(cuMemAlloc(&slots[slot], MIB));
    }
}

static CUdeviceptr allocate_or_exit(size_t bytes) {
    CUdeviceptr address;
    if (cuMemAlloc(&address, bytes) != CUDA_SUCCESS) exit(1);
    return address;
}

static void keep(size_t bytes) {
    CUdeviceptr address = allocate_or_exit(bytes);
    if (cure) OK(cuMemFree(address));
}

static void leaks_until_full(void) {
    for (int round = 0; round < 100; round++) work(), keep(100 * MIB);
}

static void piles_up(void) {
    for (int round = 0; round < 100; round++) keep(256 * MIB);
}

static void two_large(void) {
    keep(2048 * MIB);
    allocate_or_exit(2048 * MIB);
}

static void retries(void) {
    for (size_t bytes = 3072 * MIB; bytes >= 1024 * MIB; bytes /= 3) {
        CUdeviceptr first, second;
        if (cuMemAlloc(&first, bytes) != CUDA_SUCCESS) break;
        if (cuMemAlloc(&second, bytes) == CUDA_SUCCESS) return;
        if (cure) OK(cuMemFree(first));
    }
    exit(1);
}

static void ask(void) { allocate_or_exit(2048 * MIB); }

/* The test has time to see that NVML was sampled. */
static void ask_later(void) {
    allocate(MIB);
    check();
    ask();
}

static void holds(void) {
    allocate(3072 * MIB);
    check();
}

static void opens_all(void) {
    int count;
    OK(cuDeviceGetCount(&count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        use_device(ordinal);
        if (ordinal < 2) work();
    }
}

/* The card is filled by a child, which the remedy puts on another card. */
static void crowded_by_child(void) {
    int ready[2], done[2];
    char byte;
    REQUIRE(!pipe(ready) && !pipe(done));
    if (fork() == 0) {
        use_device(cure);
        allocate(3072 * MIB);
        close(done[1]);
        _exit(write(ready[1], "", 1) + read(done[0], &byte, 1) != 1);
    }
    REQUIRE(read(ready[0], &byte, 1) == 1);
    use_device(0);
    ask();
}

int main(int argc, char **argv) {
    cure = argc > 2;
    if (strcmp(argv[1], "crowded_by_child") == 0) return crowded_by_child(), 0;
    use_device(0);
    CASE(leaks);
    CASE(pins);
    CASE(replaces);
    CASE(leaks_late);
    CASE(loads);
    CASE(converts_then_works);
    CASE(takes_over);
    CASE(leaks_until_full);
    CASE(piles_up);
    CASE(two_large);
    CASE(retries);
    CASE(ask);
    CASE(ask_later);
    CASE(holds);
    CASE(opens_all);
}
