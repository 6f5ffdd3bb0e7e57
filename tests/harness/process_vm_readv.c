/* QEMU lacks this system call, by which the tracker reads thread names and graphs. This serves it as the tracker uses it. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t process_vm_readv(pid_t thread, const struct iovec *to, unsigned long to_count, const struct iovec *from,
                         unsigned long from_count, unsigned long flags) {
    int memory = open("/proc/thread-self/mem", O_RDONLY | O_CLOEXEC);
    ssize_t copied = pread(memory, to->iov_base, to->iov_len, (off_t)from->iov_base);
    close(memory);
    if (copied < 0) errno = EFAULT;
    return copied;
}
