/* plugins CASE FIRST SECOND: loads two builds of plugin.c, whose runtimes are numbered 1 and 2. */
#include "program.h"

static char **paths;
static _Atomic int done;

static void side_by_side(void) {
    int (*first)(size_t) = load(paths[0], "work"), (*second)(size_t) = load(paths[1], "work");
    for (int round = 0; round < 2; round++) REQUIRE(first(1 * MIB) == 1 && second(2 * MIB) == 2);
}

static void load_in_turn(int rounds) {
    for (int round = 0; round < rounds; round++) {
        void *library = dlopen(paths[round % 2], RTLD_NOW);
        REQUIRE(((int (*)(size_t))dlsym(library, "work"))(1000 + round) == 1 + round % 2);
        REQUIRE(!dlclose(library));
    }
}

static void *load_or_allocate(void *thread) {
    use_device(0);
    if (!thread) load_in_turn(200), done = 1;
    while (!done) OK(cuMemFree(allocate(100)));
    return NULL;
}

static void unloading(void) { in_threads(3, load_or_allocate); }

/* A second namespace upsets the loader's count of unloads. */
static void unloading_beside_a_namespace(void) {
    load_in_turn(20);
    REQUIRE(dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW));
    load_in_turn(20);
}

int main(int argc, char **argv) {
    paths = argv + 2;
    use_device(0);
    CASE(side_by_side);
    CASE(unloading);
    CASE(unloading_beside_a_namespace);
    print_count();
}
