/* A job that does what each line of its input says, and answers each with a line of JSON.
 *
 *   take ORDINAL BYTES   allocates, making a context first if there is none
 *   free                 frees the last block
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *cuda;
#define CALL(name, ...) ((int (*)())dlsym(cuda, name))(__VA_ARGS__)

static unsigned long long blocks[64];
static int held;

static int load_weights(int ordinal, size_t bytes) {
    void *context;
    int device, error;
    if ((error = CALL("cuInit", 0)) || (error = CALL("cuDeviceGet", &device, ordinal)) ||
        (error = CALL("cuDevicePrimaryCtxRetain", &context, device)) || (error = CALL("cuCtxSetCurrent", context)))
        return error;
    unsigned char uuid[16];
    CALL("cuDeviceGetUuid_v2", uuid, device);
    printf("\"uuid\": \"");
    for (int i = 0; i < 16; i++) printf("%02x", uuid[i]);
    printf("\", ");
    return CALL("cuMemAlloc_v2", &blocks[held++], bytes);
}

static const char *variable(const char *name) { return getenv(name) ? getenv(name) : "unset"; }

int main(void) {
    if (!(cuda = dlopen("libcuda.so.1", RTLD_NOW))) return 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("{\"pid\": %d, \"visible\": \"%s\", \"order\": \"%s\"}\n", getpid(), variable("CUDA_VISIBLE_DEVICES"),
           variable("CUDA_DEVICE_ORDER"));
    char line[100];
    while (fgets(line, sizeof line, stdin)) {
        int ordinal;
        size_t bytes;
        printf("{");
        int error = sscanf(line, "take %d %zu", &ordinal, &bytes) == 2 ? load_weights(ordinal, bytes)
                                                                       : CALL("cuMemFree_v2", blocks[--held]);
        printf("\"error\": %d}\n", error);
    }
    return 0;
}
