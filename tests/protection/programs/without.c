// without FEATURES COMMAND...: runs a command as on a machine that lacks "namespaces", "mounts", "landlock" or
// a seccomp "listener".
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int refuse(int call, int error) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int count, char **words) {
    int failed = count < 3;
    failed = failed || (strstr(words[1], "namespaces") && refuse(SYS_unshare, EPERM));
    // As Ubuntu does, which gives the namespace and no rights in it.
    failed = failed || (strstr(words[1], "mounts") && refuse(SYS_mount, EPERM));
    failed = failed || (strstr(words[1], "landlock") && refuse(SYS_landlock_create_ruleset, ENOSYS));
    failed = failed || (strstr(words[1], "listener") && refuse(SYS_seccomp, EINVAL));
    if (!failed) execv(words[2], words + 2);
    perror("without");
    return 99;
}
