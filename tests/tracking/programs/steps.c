/* Does what its arguments say, in order. It starts on device 0. */
#include "program.h"

int main(int argc, char **argv) {
    CUdeviceptr blocks[64];
    int held = 0, number;
    use_device(0);
    for (char **step = argv + 1; *step; step++) {
        if (sscanf(*step, "device=%d", &number)) use_device(number);
        else if (sscanf(*step, "mib=%d", &number)) blocks[held++] = allocate(number * MIB);
        else if (sscanf(*step, "exit=%d", &number)) exit(number);
        else if (sscanf(*step, "_exit=%d", &number)) _exit(number);
        else if (sscanf(*step, "raise=%d", &number)) raise(number);
        else if (sscanf(*step, "managed=%d", &number)) OK(cuMemAllocManaged(&blocks[held++], number * MIB, 1));
        else if (!strcmp(*step, "free")) OK(cuMemFree(blocks[--held]));
        else if (!strcmp(*step, "print")) print_count();
        else if (!strcmp(*step, "check")) check();
        else if (!strcmp(*step, "hold")) for (;;) pause();
        else if (!strcmp(*step, "abort")) abort();
        else if (!strcmp(*step, "chdir")) REQUIRE(!chdir("/"));
        else if (!strcmp(*step, "close")) for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
        else if (!strcmp(*step, "exec")) REQUIRE(!execvp(step[1], step + 1));
        else REQUIRE(!"a known step");
    }
}
