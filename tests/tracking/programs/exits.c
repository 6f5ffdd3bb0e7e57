/* exits CASE: keeps 100 MiB, frees 1 MiB, and ends its context or frees the 100 MiB at some point of its exit. */
#include "program.h"

static CUdeviceptr kept;
static void (*after_the_driver)(void);

static void last_handler(void) {
    if (after_the_driver) after_the_driver();
}

static void free_late(void) { REQUIRE(cuMemFree(kept) == CUDA_ERROR_DEINITIALIZED); }
static void release_late(void) { REQUIRE(cuDevicePrimaryCtxRelease(0) == CUDA_ERROR_DEINITIALIZED); }

static void reset(void) { OK(cuDevicePrimaryCtxReset(0)); }
static void released(void) { OK(cuDevicePrimaryCtxRelease(0)); }
static void freed_late(void) { after_the_driver = free_late; }
static void released_then_freed_late(void) { released(), freed_late(); }
static void released_late(void) { after_the_driver = release_late; }

__attribute__((noinline)) static void keep_weights(void) { OK(cuMemAlloc(&kept, 100 * MIB)); }

int main(int argc, char **argv) {
    /* Handlers run in reverse order, so this one follows the driver's, as a static destructor does. */
    atexit(last_handler);
    use_device(0);
    keep_weights();
    OK(cuMemFree(allocate(1 * MIB)));
    CASE(reset);
    CASE(released);
    CASE(freed_late);
    CASE(released_then_freed_late);
    CASE(released_late);
}
