/* Allocates before main, as a thread ends, and after main. As a library it starts before the tracker and ends after. */
#include "program.h"

#ifdef LIBRARY
__attribute__((constructor)) static void first(void) {
    use_device(0);
    allocate(1 * MIB);
}

__attribute__((destructor)) static void last(void) {
    allocate(2 * MIB);
    print_count();
}
#else
int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *module);

static void at_thread_exit(void *unused) { allocate(4 * MIB); }
static void at_exit(void) { allocate(8 * MIB); }

static void *end_at_once(void *unused) {
    static pthread_key_t key;
    use_device(0);
    pthread_key_create(&key, at_thread_exit);
    pthread_setspecific(key, &key);
    /* What a C++ or Rust thread-local does. */
    __cxa_thread_atexit_impl(at_thread_exit, NULL, &key);
    return NULL;
}

int main(void) {
    atexit(at_exit);
    in_threads(1, end_at_once);
}
#endif
