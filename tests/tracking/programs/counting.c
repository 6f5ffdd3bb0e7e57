/* counting CASE: calls that are easy to count wrongly. */
#include "program.h"
#include <limits.h>
#include <cuda_runtime_api.h>

static CUdeviceptr shared;

static void *free_from_device_1(void *unused) {
    use_device(1);
    allocate(1 * MIB);
    OK(cuMemFree(shared));
    return NULL;
}

static void freed_elsewhere(void) {
    use_device(0);
    shared = allocate(4 * MIB);
    in_threads(1, free_from_device_1);
}

static void no_context(void) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, {1}}};
    OK(cuMemCreate(&handle, 2 * MIB, &properties, 0));
    /* This 1 is a NUMA node. */
    properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    OK(cuMemCreate(&handle, 4 * MIB, &properties, 0));
}

/* Prints each result and errno, which must be the same without the tracker. */
#define SHOW(call) do { errno = EDOM; int result = call; printf("%s: %d, errno %d\n", #call, result, errno); } while (0)

static void odd_calls(void) {
    CUdeviceptr address, kept;
    void *pointer;
    size_t pitch;
    SHOW(cuMemAlloc(&address, 100));
    use_device(0);
    SHOW(cuMemAlloc(&kept, 1 * MIB));
    SHOW(cuMemAlloc(&address, 2 * MIB));
    SHOW(cudaFree((void *)address));
    SHOW(cudaMalloc(&pointer, 4 * MIB));
    SHOW(cuMemFree((CUdeviceptr)pointer));
    SHOW(cuMemFree((CUdeviceptr)pointer));
    SHOW(cuMemFree(0));
    SHOW(cudaFree(NULL));
    SHOW(cuMemFree(kept + 512));
    SHOW(cuMemFreeHost((void *)kept));
    SHOW(cuMemAllocHost(&pointer, 4096));
    SHOW(cudaFree(pointer));
    SHOW(cuMemHostUnregister(pointer));
    SHOW(cuMemAlloc(&address, 0));
    SHOW(cudaMalloc(&pointer, 0));
    SHOW(cuMemAllocHost(&pointer, 0));
    SHOW(cuMemAllocAsync(&address, 0, NULL));
    SHOW(cuMemAlloc(NULL, 100));
    SHOW(cudaMalloc(NULL, 100));
    SHOW(cuMemAllocPitch(NULL, &pitch, 100, 100, 4));
    SHOW(cuMemAllocPitch(&address, NULL, 100, 100, 4));
    SHOW(cuMemCreate(NULL, 2 * MIB, NULL, 0));
    SHOW(cuArrayCreate(NULL, NULL));
    SHOW(cuGraphAddNode(NULL, NULL, NULL, NULL, 0, NULL));
    SHOW(cuGetProcAddress("cuMemAlloc", NULL, 12000, 0, NULL));
    SHOW(cuGetProcAddress(NULL, &pointer, 12000, 0, NULL));
    SHOW(cuMemRelease(12345));
    SHOW(cuMemUnmap(kept, -1));
    SHOW(cuCtxDestroy(NULL));
    SHOW(cuDevicePrimaryCtxReset(-1));
    SHOW(cuMemAlloc(&address, -1));
    OK(cuCtxSetCurrent(NULL));
    SHOW(cuMemFree(kept));
}

static void *churn(void *thread) {
    use_device(0);
    for (int round = 0; round < 20000; round++) OK(cuMemFree(allocate(600 + (intptr_t)thread)));
    allocate(600 + (intptr_t)thread);
    return NULL;
}

/* The sizes differ, and the simulator gives the address that was freed last. */
static void same_address(void) { in_threads(8, churn); }

static void *allocate_beside_capture(void *unused) {
    CUstream stream;
    CUdeviceptr address;
    use_device(0);
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuMemAllocAsync(&address, 2 * MIB, stream));
    REQUIRE(cuMemAllocAsync(&address, MIB * MIB, stream) == CUDA_ERROR_OUT_OF_MEMORY);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    REQUIRE(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    return NULL;
}

/* The process's first allocation, and a refusal, both while a capture in the strictest mode is open. */
static void capture(void) {
    CUstream stream;
    CUgraph graph;
    CUdeviceptr address;
    use_device(0);
    OK(cuStreamCreate(&stream, 0));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&address, 1 * MIB, stream));
    in_threads(1, allocate_beside_capture);
    OK(cuStreamEndCapture(stream, &graph));
}

static void *allocate_once(void *unused) {
    use_device(0);
    return (void *)allocate(1 * MIB);
}

static void small_stack(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    REQUIRE(!pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN > 32 << 10 ? PTHREAD_STACK_MIN : 32 << 10));
    REQUIRE(!pthread_create(&thread, &attributes, allocate_once, NULL));
    pthread_join(thread, NULL);
}

/* The second half runs in a child, which opens what the first has exported. */
static void exporter(void) {
    CUipcMemHandle handle;
    use_device(0);
    OK(cuIpcGetMemHandle(&handle, allocate(8 * MIB)));
    FILE *child = popen("exec /proc/$PPID/exe importer >/dev/null", "w");
    fwrite(&handle, sizeof handle, 1, child);
    REQUIRE(pclose(child) == 0);
}

static void importer(void) {
    CUipcMemHandle handle;
    CUdeviceptr address;
    REQUIRE(fread(&handle, sizeof handle, 1, stdin));
    use_device(0);
    OK(cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    allocate(1 * MIB);
    OK(cuIpcCloseMemHandle(address));
}

int main(int argc, char **argv) {
    OK(cuInit(0));
    CASE(freed_elsewhere);
    CASE(no_context);
    CASE(odd_calls);
    CASE(same_address);
    CASE(capture);
    CASE(small_stack);
    CASE(exporter);
    CASE(importer);
    print_count();
}
