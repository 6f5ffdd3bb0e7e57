/* Prints the number of each signal that it gets, until SIGRTMAX. */
#include "program.h"

static void note(int number) {
    char line[] = {'0' + number / 10, '0' + number % 10, '\n'};
    REQUIRE(write(1, line, sizeof line) == sizeof line);
    if (number == SIGRTMAX) _exit(0);
}

int main(int argc, char **argv) {
    int caught[] = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM, SIGCONT, SIGRTMIN, SIGRTMAX};
    struct sigaction action = {.sa_handler = note};
    sigfillset(&action.sa_mask);
    for (int index = 0; index < COUNT(caught); index++) sigaction(caught[index], &action, NULL);
    use_device(0);
    allocate(1 * MIB);
    printf("%d\n", getpid());
    fflush(stdout);
    for (;;) pause();
}
