/* Holds the simulated driver to cuda.h. The argument names one case; a broken rule is printed and exits 1. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <gpualloc_sim.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1ull << 20)
#define GIB (1ull << 30)
#define EQ(got, want) equal((long long)(got), (long long)(want), #got, __LINE__)
#define OK(call) EQ(call, CUDA_SUCCESS)

static void equal(long long got, long long want, const char *text, int line) {
    if (got != want) {
        fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, text, got, want);
        _exit(1);
    }
}

static uint64_t live(int ordinal, enum gpualloc_sim_kind kind) {
    uint64_t bytes;
    OK(gpualloc_sim_count(ordinal, kind, &bytes, NULL));
    return bytes;
}

static size_t used(void) {
    size_t free, total;
    OK(cuMemGetInfo(&free, &total));
    return total - free;
}

static CUcontext enter(int ordinal) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, ordinal));
    OK(cuCtxSetCurrent(context));
    return context;
}

static void join(pid_t child) {
    int status;
    EQ(waitpid(child, &status, 0), child);
    EQ(status, 0);
}

static void lookup(void) {
    void *found = NULL;
    CUdriverProcAddressQueryResult status;
    const struct { const char *base, *export; int version, flags; } rows[] = {
        {"cuMemAlloc", "cuMemAlloc", 2000, 0},
        {"cuMemAlloc", "cuMemAlloc_v2", 13000, 2},
        {"cuMemAllocAsync", "cuMemAllocAsync", 11020, 1},
        {"cuMemAllocAsync", "cuMemAllocAsync_ptsz", 11020, 2},
        {"cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset", 7000, 0},
        {"cuGetProcAddress", "cuGetProcAddress_v2", 12000, 0},
    };
    for (size_t row = 0; row < sizeof rows / sizeof *rows; row++) {
        OK(cuGetProcAddress(rows[row].base, &found, rows[row].version, rows[row].flags, &status));
        EQ(found, dlsym(RTLD_DEFAULT, rows[row].export));
    }
    OK(cuGetProcAddress("cuMemAlloc_v2", &found, 13000, 0, &status));
    EQ(found, NULL), EQ(status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    OK(cuGetProcAddress("cuMemCreate", &found, 10000, 0, &status));
    EQ(found, NULL), EQ(status, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    EQ(cuGetProcAddress("cuMemAlloc", &found, 99000, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    EQ(cuGetProcAddress("cuMemAlloc", &found, 13000, 4, NULL), CUDA_ERROR_INVALID_VALUE);
    CUresult (*older)(const char *, void **, int, cuuint64_t) = dlsym(RTLD_DEFAULT, "cuGetProcAddress");
    EQ(older("", &found, 0, 0), CUDA_ERROR_NOT_FOUND);
}

static void plain(void) {
    CUdeviceptr first, second;
    size_t pitch;
    EQ(cuMemAlloc(&first, 1), CUDA_ERROR_NOT_INITIALIZED);
    OK(cuInit(0));
    EQ(cuMemAlloc(&first, 1), CUDA_ERROR_INVALID_CONTEXT);
    enter(0);
    EQ(used(), 256 * MIB);
    EQ(cuMemAlloc(&first, 0), CUDA_ERROR_INVALID_VALUE);
    EQ(cuMemAlloc(NULL, 1), CUDA_ERROR_INVALID_VALUE);
    EQ(cuMemAlloc(&first, 16 * GIB), CUDA_ERROR_OUT_OF_MEMORY);
    EQ(cuMemAlloc(&first, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemAlloc(&first, 1000));
    EQ(cuMemFree(first + 1), CUDA_ERROR_INVALID_VALUE);
    EQ(cuMemFreeHost((void *)first), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree(first));
    EQ(cuMemFree(first), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemAlloc(&second, 1000));
    EQ(second, first);
    OK(cuMemAllocPitch(&first, &pitch, 100, 3, 4));
    EQ(live(0, GPUALLOC_SIM_DEVICE), 1000 + 3 * pitch);
}

static void contexts(void) {
    CUcontext context;
    CUdeviceptr block, pooled;
    CUmipmappedArray mipmap;
    void *host;
    CUDA_ARRAY3D_DESCRIPTOR shape = {.Width = 4, .Height = 4, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 1};
    OK(cuInit(0));
    OK(cuCtxCreate(&context, NULL, 0, 1));
    OK(cuMemAlloc(&block, 100));
    OK(cuMemAllocManaged(&block, 200, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocHost(&host, 300));
    OK(cuMemAllocAsync(&pooled, 400, 0));
    OK(cuMipmappedArrayCreate(&mipmap, &shape, 99));
    EQ(live(1, GPUALLOC_SIM_ARRAYS), (16 + 4 + 1) * 4), EQ(live(1, GPUALLOC_SIM_LINEAR), 500);
    EQ(live(1, GPUALLOC_SIM_MANAGED), 200), EQ(live(1, GPUALLOC_SIM_PINNED), 300);
    OK(cuCtxDestroy(context));
    EQ(live(1, GPUALLOC_SIM_DEVICE), 400), EQ(live(1, GPUALLOC_SIM_MANAGED) + live(1, GPUALLOC_SIM_PINNED), 0);

    CUgreenCtx green;
    enter(0);
    OK(cuGreenCtxCreate(&green, (CUdevResourceDesc)1, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    OK(cuMemAlloc(&block, 100));
    OK(cuDevicePrimaryCtxRelease(0));
    EQ(live(0, GPUALLOC_SIM_DEVICE), 100);
    OK(cuGreenCtxDestroy(green));
    EQ(live(0, GPUALLOC_SIM_DEVICE), 0);
    EQ(cuMemAlloc(&block, 100), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

static void pools(void) {
    CUstream stream;
    CUdeviceptr block;
    int ordinal;
    enter(1);
    OK(cuStreamCreate(&stream, 0));
    enter(0);
    OK(cuMemAllocAsync(&block, MIB, stream));
    OK(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block + 5));
    EQ(ordinal, 1);
    OK(cuMemFreeAsync(block, stream));
    enter(1);
    EQ(live(1, GPUALLOC_SIM_DEVICE), 0), EQ(used(), (256 + 32) * MIB);
    OK(cuStreamSynchronize(stream));
    EQ(used(), 256 * MIB);
}

static void mappings(void) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1}};
    CUmemGenericAllocationHandle handle, imported;
    CUdeviceptr range;
    int descriptor;
    OK(cuInit(0));
    EQ(cuMemCreate(&handle, MIB, &properties, 0), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemAddressReserve(&range, 6 * MIB, 0, 0, 0));
    for (int part = 0; part < 3; part++) {
        OK(cuMemCreate(&handle, 2 * MIB, &properties, 0));
        OK(cuMemMap(range + part * 2 * MIB, 2 * MIB, 0, handle, 0));
        OK(cuMemRelease(handle));
    }
    EQ(live(1, GPUALLOC_SIM_DEVICE), 6 * MIB);
    OK(cuMemRetainAllocationHandle(&handle, (void *)range));
    OK(cuMemExportToShareableHandle(&descriptor, handle, properties.requestedHandleTypes, 0));
    OK(cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)descriptor, properties.requestedHandleTypes));
    OK(cuMemUnmap(range, 6 * MIB));
    EQ(cuMemUnmap(range, 6 * MIB), CUDA_ERROR_INVALID_VALUE);
    EQ(live(1, GPUALLOC_SIM_DEVICE), 2 * MIB);
    OK(cuMemRelease(handle));
    EQ(live(1, GPUALLOC_SIM_DEVICE), 0);
}

static void capture(void) {
    CUstream stream;
    CUgraph graph;
    CUgraphExec executable;
    CUdeviceptr block;
    CUstreamCaptureStatus status;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    size_t free;
    enter(0);
    OK(cuStreamCreate(&stream, 0));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&block, MIB, stream));
    EQ(cuStreamIsCapturing(0, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    EQ(used(), 256 * MIB);
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuStreamEndCapture(stream, &graph));
    EQ(live(0, GPUALLOC_SIM_GRAPH), MIB), EQ(live(0, GPUALLOC_SIM_DEVICE), 0);
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    EQ(used(), 257 * MIB);
    OK(cuMemFree(block));

    CUDA_MEM_ALLOC_NODE_PARAMS node = {.bytesize = 5, .poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUgraphNode added;
    OK(cuGraphAddMemAllocNode(&added, graph, NULL, 0, &node));
    EQ(live(0, GPUALLOC_SIM_GRAPH), 5);
    OK(cuMemFree(node.dptr));

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EQ(cuMemGetInfo(&free, &free), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

/* Forks before the driver starts. The child holds its memory until it is killed. */
static pid_t neighbour(size_t bytes, CUipcMemHandle *handle) {
    int ends[2];
    CUdeviceptr block;
    OK(pipe(ends));
    pid_t child = fork();
    if (child == 0) {
        enter(0);
        OK(cuMemAlloc(&block, bytes));
        OK(cuIpcGetMemHandle(handle, block));
        EQ(write(ends[1], handle, sizeof *handle), sizeof *handle);
        pause();
    }
    close(ends[1]);
    EQ(read(ends[0], handle, sizeof *handle), sizeof *handle);
    close(ends[0]);
    return child;
}

static void neighbours(void) {
    CUipcMemHandle handle;
    CUdeviceptr block, again;
    pid_t child = neighbour(10 * GIB, &handle);
    enter(0);
    OK(cuIpcOpenMemHandle(&block, handle, 1));
    OK(cuIpcOpenMemHandle(&again, handle, 1));
    EQ(again, block), EQ(live(0, GPUALLOC_SIM_DEVICE), 0);
    EQ(cuMemAlloc(&block, 10 * GIB), CUDA_ERROR_OUT_OF_MEMORY);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    OK(cuMemAlloc(&block, 10 * GIB));
}

static void forked(void) {
    CUdeviceptr block;
    enter(0);
    pid_t child = fork();
    if (child == 0) {
        EQ(cuMemAlloc(&block, 1), CUDA_ERROR_NOT_INITIALIZED);
        EQ(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
        _exit(0);
    }
    join(child);
    OK(cuMemAlloc(&block, 1));
}

static void *allocate_many(void *ordinal) {
    CUdeviceptr block;
    enter((intptr_t)ordinal);
    for (int count = 0; count < 1 << 14; count++) OK(cuMemAlloc(&block, 3));
    return NULL;
}

static void crowd(void) {
    CUipcMemHandle handle;
    pid_t children[256];
    pthread_t threads[64];
    for (int at = 0; at < 256; at++) children[at] = neighbour(MIB, &handle);
    enter(0);
    EQ(used(), 256 * 257 * MIB + 256 * MIB);
    for (int at = 0; at < 256; at++) kill(children[at], SIGKILL), waitpid(children[at], NULL, 0);
    for (intptr_t at = 0; at < 64; at++) OK(pthread_create(&threads[at], NULL, allocate_many, (void *)(at % 8)));
    for (int at = 0; at < 64; at++) pthread_join(threads[at], NULL);
    for (int at = 0; at < 8; at++) EQ(live(at, GPUALLOC_SIM_DEVICE), 3 << 17);
}

/* Prints the PCI bus of each visible device. */
static void buses(void) {
    int count = 0, bus;
    if (cuInit(0) == CUDA_SUCCESS) OK(cuDeviceGetCount(&count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        OK(cuDeviceGetAttribute(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, ordinal));
        printf("%d\n", bus);
    }
}

int main(int count, char **arguments) {
#define CASE(name) if (count == 2 && strcmp(arguments[1], #name) == 0) return name(), 0
    CASE(lookup); CASE(plain); CASE(contexts); CASE(pools); CASE(mappings); CASE(capture);
    CASE(neighbours); CASE(forked); CASE(crowd); CASE(buses);
    return 2;
}
