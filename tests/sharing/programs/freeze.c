/* Preloaded into gpualloc, this stops it once: just before or after it writes a record with the given text. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void stop_at(const char *moment, const void *data, size_t length) {
    static int done;
    const char *text = getenv(moment);
    if (text && memmem(data, length, text, strlen(text)) && !done++) raise(SIGSTOP);
}

ssize_t pwrite64(int file, const void *data, size_t length, off64_t offset) {
    stop_at("STOP_BEFORE", data, length);
    ssize_t written = syscall(SYS_pwrite64, file, data, length, offset);
    stop_at("STOP_AFTER", data, length);
    return written;
}
