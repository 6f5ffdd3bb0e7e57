/* Takes memory as it is loaded, and keeps it. Under a pool's file name, it stands for a library that cannot be simulated. */
#include "program.h"

__attribute__((constructor)) static void fill_pool(void) {
    use_device(0);
    allocate(300 * MIB);
}
