/* As a library, it ends in jumps to its runtime. As a program, it loads two such libraries and calls each. */
#ifdef LIBRARY
#include <stddef.h>

extern int last_runtime;
int cudaMalloc(void **pointer, size_t bytes);
int cudaFree(void *pointer);

int take(void **pointer, size_t bytes) { return cudaMalloc(pointer, bytes); }
int give_back(void *pointer) { return cudaFree(pointer); }

int served(void) {
    int number = last_runtime;
    last_runtime = 0;
    return number;
}
#else
#include "program.h"

static void use(const char *path, int runtime) {
    int (*take)(void **, size_t) = load(path, "take"), (*give_back)(void *) = load(path, "give_back");
    int (*served)(void) = load(path, "served");
    void *block;
    REQUIRE(!take(&block, runtime * MIB) && served() == runtime);
    REQUIRE(!give_back(block) && served() == runtime);
}

int main(int argc, char **argv) {
    use_device(0);
    use(argv[1], 1), use(argv[2], 2), use(argv[1], 1), use(argv[3], 2);
    print_count();
}
#endif
