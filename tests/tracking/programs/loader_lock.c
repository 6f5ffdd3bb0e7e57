/* loader_lock CASE [PLUGIN]: uses CUDA while another thread holds the lock of dl_iterate_phdr, and never lets go. */
#include "program.h"

#include <link.h>
#include <semaphore.h>

static sem_t held;
static const char *plugin;

static int hold(struct dl_phdr_info *info, size_t size, void *unused) {
    sem_post(&held);
    for (;;) pause();
}

static void *iterate(void *unused) { return (void *)(intptr_t)dl_iterate_phdr(hold, NULL); }

static void take_lock(void) {
    pthread_t thread;
    sem_init(&held, 0, 0);
    REQUIRE(!pthread_create(&thread, NULL, iterate, NULL));
    sem_wait(&held);
}

/* Each of the three ways to a hook, for the first time in this process. */
static void use_cuda(void *driver) {
    CUresult (*found)(CUdeviceptr *, size_t);
    CUdeviceptr address;
    use_device(0);
    allocate(1 * MIB);
    REQUIRE(found = dlsym(driver, "cuMemAlloc_v2"));
    OK(found(&address, 2 * MIB));
    OK(cuGetProcAddress("cuMemAlloc", (void **)&found, 12000, 0, NULL));
    OK(found(&address, 4 * MIB));
    REQUIRE(!dlclose(driver));
    print_count();
}

static void in_another_thread(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    take_lock();
    use_cuda(driver);
}

static void in_a_forked_child(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int status;
    take_lock();
    if (!fork()) use_cuda(driver), _exit(0);
    REQUIRE(wait(&status) > 0 && status == 0);
}

static _Atomic int done;

/* One thread's loads fail, which unloads libraries with no dlclose. The other keeps making the tracker read the list. */
static void *fail_to_load_or_look_up(void *thread) {
    use_device(0);
    while (thread && !done) REQUIRE(!dlopen(plugin, RTLD_NOW));
    for (int round = 0; !thread && round < 300; round++) {
        REQUIRE(!dlclose(dlopen("libm.so.6", RTLD_NOW)));
        allocate(1000);
    }
    done = 1;
    return NULL;
}

static void beside_failing_loads(void) {
    in_threads(2, fail_to_load_or_look_up);
    use_device(0);
    print_count();
}

int main(int argc, char **argv) {
    plugin = argv[2];
    alarm(120);
    CASE(in_another_thread);
    CASE(in_a_forked_child);
    CASE(beside_failing_loads);
    _exit(0);
}
