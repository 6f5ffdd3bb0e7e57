// Leaks 3 MiB from a thread that is named by its argument, in a file whose name is no better.
#include <cuda_runtime.h>
#include <pthread.h>
#include <sys/prctl.h>

static void *leak(void *name);

int main(int count, char **arguments) {
    void *block, *failed;
    pthread_t thread;
    if (count < 2 || cudaMalloc(&block, 1 << 20) || pthread_create(&thread, NULL, leak, arguments[1])) return 1;
    pthread_join(thread, &failed);
    return failed || cudaFree(block);
}

#line 40 "<img src=x>\"\033[2J\377.c"
static void *leak(void *name) {
    void *block;
    prctl(PR_SET_NAME, name);
    return cudaMalloc(&block, 3 << 20) ? name : NULL;
}
