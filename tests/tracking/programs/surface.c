/* surface SEED THREADS in-turn|at-once: random operations by random routes, with a check after each round. */
#include "program.h"

/* Every argument travels as a 64-bit word. */
#pragma GCC diagnostic ignored "-Wint-conversion"

enum { ROUNDS = 8, OPERATIONS = 400, MOST_BLOCKS = 64, DEVICES = 3 };

/* Each export, with the version at which it appeared. */
#define FUNCTIONS(X) \
    X(cuMemAlloc, 2000) X(cuMemAlloc_v2, 3020) X(cuMemAllocPitch, 2000) X(cuMemAllocPitch_v2, 3020) \
    X(cuMemAllocManaged, 6000) X(cuMemFree, 2000) X(cuMemFree_v2, 3020) X(cuMemAllocHost, 2000) \
    X(cuMemAllocHost_v2, 3020) X(cuMemHostAlloc, 2020) X(cuMemFreeHost, 2000) X(cuMemHostRegister, 4000) \
    X(cuMemHostRegister_v2, 6050) X(cuMemHostUnregister, 4000) X(cuMemAllocAsync, 11020) \
    X(cuMemAllocAsync_ptsz, 11020) X(cuMemAllocFromPoolAsync, 11020) X(cuMemAllocFromPoolAsync_ptsz, 11020) \
    X(cuMemFreeAsync, 11020) X(cuMemFreeAsync_ptsz, 11020) X(cuMemCreate, 10020) X(cuMemRelease, 10020) \
    X(cuMemRetainAllocationHandle, 11000) X(cuMemMap, 10020) X(cuMemUnmap, 10020) X(cuArrayCreate, 2000) \
    X(cuArrayCreate_v2, 3020) X(cuArray3DCreate, 2000) X(cuArray3DCreate_v2, 3020) X(cuArrayDestroy, 2000) \
    X(cuMipmappedArrayCreate, 5000) X(cuMipmappedArrayDestroy, 5000) X(cuGraphAddMemAllocNode, 11040) \
    X(cuGraphAddMemFreeNode, 11040) X(cuGraphAddNode, 12020) X(cuGraphAddNode_v2, 12030) \
    X(cuGraphAddNode_v3, 13040) X(cuCtxCreate, 2000) X(cuCtxCreate_v2, 3020) X(cuCtxCreate_v3, 11040) \
    X(cuCtxCreate_v4, 12050) X(cuCtxAttach, 2000) X(cuCtxDetach, 2000) X(cuCtxDestroy, 2000) \
    X(cuCtxDestroy_v2, 4000) X(cuDevicePrimaryCtxRetain, 7000) X(cuDevicePrimaryCtxRelease, 7000) \
    X(cuDevicePrimaryCtxRelease_v2, 11000) X(cuDevicePrimaryCtxReset, 7000) X(cuDevicePrimaryCtxReset_v2, 11000) \
    X(cuMemPoolTrimTo, 11020) X(cuMemPoolSetAttribute, 11020) X(cuMemPoolDestroy, 11020) \
    X(cuIpcGetMemHandle, 4010) X(cuGreenCtxDestroy, 12040) X(cuGetProcAddress, 11030) X(cuGetProcAddress_v2, 12000)

typedef CUresult Function(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
enum { LINKED, BY_HANDLE, BY_DEFAULT, BY_OLD_RESOLVER, BY_RESOLVER, BY_RESOLVED_RESOLVER, ROUTES };

#define DECLARE(name, version) extern Function linked_##name __asm__(#name);
#define NUMBER(name, version) F_##name,
#define ROW(name, version) {#name, version, {linked_##name}},
FUNCTIONS(DECLARE)
enum { FUNCTIONS(NUMBER) };
static struct { const char *name; int version; Function *routes[ROUTES]; } functions[] = {FUNCTIONS(ROW)};

static __thread uint64_t state;

static uint64_t below(uint64_t limit) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 24) % limit;
}

#define ONE_OF(...) ((int[]){__VA_ARGS__})[below(COUNT(((int[]){__VA_ARGS__})))]
#define CALL(function, ...) OK(call(function, (uint64_t[6]){__VA_ARGS__}))

static CUresult call(int function, uint64_t *words) {
    return functions[function].routes[below(ROUTES)](words[0], words[1], words[2], words[3], words[4], words[5]);
}

static void find_routes(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    Function *resolver = dlsym(driver, "cuGetProcAddress_v2"), *resolved;
    OK(resolver("cuGetProcAddress", &resolved, 12000, 0, 0, 0));
    Function *resolvers[] = {linked_cuGetProcAddress, resolver, resolved};
    for (int index = 0; index < COUNT(functions); index++) {
        const char *name = functions[index].name;
        Function **routes = functions[index].routes;
        routes[BY_HANDLE] = dlsym(driver, name);
        routes[BY_DEFAULT] = dlsym(RTLD_DEFAULT, name);
        char *base = strndupa(name, strcspn(name, "_"));
        int flags = strstr(name, "_ptsz") ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
        for (int way = 0; way < COUNT(resolvers); way++)
            OK(resolvers[way](base, &routes[BY_OLD_RESOLVER + way], functions[index].version, flags, 0, 0));
    }
}

enum { PRIMARY, CREATED, ROLES };
static CUcontext contexts[DEVICES][ROLES];

typedef struct {
    enum { LINEAR, NARROW, PINNED, REGISTERED, HANDLE, MAPPING, ARRAY, MIPMAP, GRAPH, IMPORTED } kind;
    uint64_t value, bytes;
    /* The context that takes it along, if any. */
    CUcontext owner;
} Block;

static Block blocks[MOST_BLOCKS + 256];
static int held, in_turn, threads;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;
/* A context is ended only while no other thread uses it. */
static pthread_rwlock_t world = PTHREAD_RWLOCK_INITIALIZER;
static uint64_t seed;

static void keep(int kind, uint64_t value, uint64_t bytes, CUcontext owner) {
    pthread_mutex_lock(&blocks_lock);
    blocks[held++] = (Block){kind, value, bytes, owner};
    pthread_mutex_unlock(&blocks_lock);
}

/* The fuller the list, the likelier. */
static int take(Block *block) {
    pthread_mutex_lock(&blocks_lock);
    int index = below(MOST_BLOCKS), found = index < held;
    if (found) *block = blocks[index], blocks[index] = blocks[--held];
    pthread_mutex_unlock(&blocks_lock);
    return found;
}

static uint64_t size(void) { return 1 + below(1 << (4 + below(15))); }

static CUmemLocation anywhere(void) {
    return below(4) ? (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, {below(DEVICES)}}
                    : (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA};
}

static CUstream stream_on(int device) {
    CUstream stream;
    OK(cuCtxPushCurrent(contexts[device][below(ROLES)]));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuCtxPopCurrent(NULL));
    return stream;
}

static void linear(CUcontext owner) {
    uint64_t address = 0, pitch = 0, bytes = size();
    int kind = LINEAR;
    switch (below(7)) {
    /* What lies above a 32-bit argument in its register means nothing. */
    case 0: kind = NARROW, CALL(F_cuMemAlloc, &address, bytes | 0xbadul << 32); break;
    case 1: kind = NARROW, CALL(F_cuMemAllocPitch, &address, &pitch, 1 + below(2000), 1 + below(50), 4); break;
    case 2:
        CALL(F_cuMemAlloc_v2, &address, bytes);
        CALL(F_cuIpcGetMemHandle, &(CUipcMemHandle){0}, address);
        break;
    case 3: CALL(F_cuMemAllocPitch_v2, &address, &pitch, 1 + below(2000), 1 + below(50), 4); break;
    case 4: CALL(F_cuMemAllocManaged, &address, bytes, CU_MEM_ATTACH_GLOBAL); break;
    case 5: kind = PINNED, CALL(ONE_OF(F_cuMemAllocHost, F_cuMemAllocHost_v2, F_cuMemHostAlloc), &address, bytes); break;
    case 6:
        kind = REGISTERED, address = malloc(bytes);
        CALL(ONE_OF(F_cuMemHostRegister, F_cuMemHostRegister_v2), address, bytes);
    }
    keep(kind, address, 0, owner);
}

static void pooled(void) {
    uint64_t address;
    CUstream stream = stream_on(below(DEVICES)), chosen = below(2) ? stream : NULL;
    if (below(2)) {
        CALL(ONE_OF(F_cuMemAllocAsync, F_cuMemAllocAsync_ptsz), &address, size(), chosen);
    } else {
        CUmemoryPool pool;
        CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = anywhere()};
        if (properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE && !below(4))
            properties.allocType = CU_MEM_ALLOCATION_TYPE_MANAGED;
        OK(cuMemPoolCreate(&pool, &properties));
        CALL(ONE_OF(F_cuMemAllocFromPoolAsync, F_cuMemAllocFromPoolAsync_ptsz), &address, size(), pool, chosen);
        CALL(F_cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){size()});
        CALL(F_cuMemPoolTrimTo, pool, size());
        CALL(F_cuMemPoolDestroy, pool);
    }
    OK(cuStreamDestroy(stream));
    keep(LINEAR, address, 0, NULL);
}

/* Several handles side by side, which one call unmaps. Some are imported, and so are not this process's to count. */
static void mapped(void) {
    uint64_t count = 1 + below(3), bytes = (1 + below(2)) * 2 * MIB;
    CUdeviceptr start;
    OK(cuMemAddressReserve(&start, count * bytes, 0, 0, 0));
    for (uint64_t at = start; at < start + count * bytes; at += bytes) {
        CUmemGenericAllocationHandle handle;
        CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        CALL(F_cuMemCreate, &handle, bytes, &(CUmemAllocationProp){CU_MEM_ALLOCATION_TYPE_PINNED, type, anywhere()});
        if (!below(4)) {
            int descriptor;
            OK(cuMemExportToShareableHandle(&descriptor, handle, type, 0));
            keep(HANDLE, handle, 0, NULL);
            OK(cuMemImportFromShareableHandle(&handle, (intptr_t)descriptor, type));
            close(descriptor);
        }
        CALL(F_cuMemMap, at, bytes, 0, handle);
        below(2) ? keep(HANDLE, handle, 0, NULL) : CALL(F_cuMemRelease, handle);
        if (!below(3)) CALL(F_cuMemRetainAllocationHandle, &handle, at + below(bytes)), keep(HANDLE, handle, 0, NULL);
    }
    keep(MAPPING, start, count * bytes, NULL);
}

static void array(CUcontext owner) {
    uint32_t width = 1 + below(70), height = 1 + below(70), depth = below(6), channels = ONE_OF(1, 2, 4);
    uint32_t format = ONE_OF(CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_HALF, CU_AD_FORMAT_FLOAT, CU_AD_FORMAT_BC1_UNORM,
                             CU_AD_FORMAT_BC7_UNORM, CU_AD_FORMAT_SNORM_INT16X4);
    uint32_t flags = ONE_OF(0, 0, CUDA_ARRAY3D_LAYERED, CUDA_ARRAY3D_SPARSE);
    CUDA_ARRAY3D_DESCRIPTOR shape = {width, height, depth, format, channels, flags};
    uint64_t handle;
    int kind = ARRAY;
    switch (below(5)) {
    case 0: CALL(F_cuArrayCreate, &handle, (uint32_t[]){width, height, format, channels}); break;
    case 1: CALL(F_cuArrayCreate_v2, &handle, &(CUDA_ARRAY_DESCRIPTOR){width, height, format, channels}); break;
    case 2: CALL(F_cuArray3DCreate, &handle, (uint32_t[]){width, height, depth, format, channels, flags}); break;
    case 3: CALL(F_cuArray3DCreate_v2, &handle, &shape); break;
    case 4: kind = MIPMAP, CALL(F_cuMipmappedArrayCreate, &handle, &shape, 1 + below(9));
    }
    keep(kind, handle, 0, owner);
}

static void add_node(CUgraphNodeParams *parameters) {
    CUgraph graph;
    CUgraphNode node;
    int allocates = parameters->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    OK(cuGraphCreate(&graph, 0));
    switch (below(3)) {
    case 0: CALL(F_cuGraphAddNode, &node, graph, NULL, 0, parameters); break;
    case 1: CALL(ONE_OF(F_cuGraphAddNode_v2, F_cuGraphAddNode_v3), &node, graph, NULL, NULL, 0, parameters); break;
    case 2:
        allocates ? CALL(F_cuGraphAddMemAllocNode, &node, graph, NULL, 0, &parameters->alloc)
                  : CALL(F_cuGraphAddMemFreeNode, &node, graph, NULL, 0, parameters->free.dptr);
    }
    OK(cuGraphDestroy(graph));
}

static void in_graph(int device) {
    if (below(2)) {
        CUgraphNodeParams parameters = {CU_GRAPH_NODE_TYPE_MEM_ALLOC, .alloc.bytesize = size()};
        parameters.alloc.poolProps.location = (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, {below(DEVICES)}};
        add_node(&parameters);
        return keep(GRAPH, parameters.alloc.dptr, 0, NULL);
    }
    /* The null stream of a `_ptsz` call is the thread's own. */
    int own = below(2), allocates = own ? F_cuMemAllocAsync_ptsz : F_cuMemAllocAsync;
    CUstream stream = own ? CU_STREAM_PER_THREAD : stream_on(device);
    CUgraph graph;
    uint64_t kept, passing;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CALL(allocates, &kept, size(), own ? NULL : stream);
    CALL(allocates, &passing, size(), stream);
    CALL(ONE_OF(F_cuMemFreeAsync, F_cuMemFreeAsync_ptsz), passing, stream);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphDestroy(graph));
    if (!own) OK(cuStreamDestroy(stream));
    keep(GRAPH, kept, 0, NULL);
}

static void imported(CUcontext owner) {
    CUexternalMemory memory;
    CUdeviceptr address;
    OK(cuImportExternalMemory(&memory, &(CUDA_EXTERNAL_MEMORY_HANDLE_DESC){0}));
    OK(cuExternalMemoryGetMappedBuffer(&address, memory, &(CUDA_EXTERNAL_MEMORY_BUFFER_DESC){.size = size()}));
    OK(cuDestroyExternalMemory(memory));
    keep(IMPORTED, address, 0, owner);
}

static void release(Block block) {
    switch (block.kind) {
    case NARROW: return CALL(F_cuMemFree, block.value | 0xbadul << 32);
    case GRAPH:
        if (below(2)) return add_node(&(CUgraphNodeParams){CU_GRAPH_NODE_TYPE_MEM_FREE, .free.dptr = block.value});
    case IMPORTED:
    case LINEAR:
        /* On a stream of its own, since the legacy one would join another thread's capture. */
        if (below(2)) return CALL(ONE_OF(F_cuMemFreeAsync, F_cuMemFreeAsync_ptsz), block.value, CU_STREAM_PER_THREAD);
        return CALL(F_cuMemFree_v2, block.value);
    case PINNED: return CALL(F_cuMemFreeHost, block.value);
    case REGISTERED: return CALL(F_cuMemHostUnregister, block.value), free(block.value);
    case HANDLE: return CALL(F_cuMemRelease, block.value);
    case MAPPING: return CALL(F_cuMemUnmap, block.value, block.bytes), OK(cuMemAddressFree(block.value, block.bytes));
    case ARRAY: return CALL(F_cuArrayDestroy, block.value);
    case MIPMAP: return CALL(F_cuMipmappedArrayDestroy, block.value);
    }
}

static void begin_context(int device, int role) {
    CUcontext *context = &contexts[device][role];
    if (role == PRIMARY) return CALL(F_cuDevicePrimaryCtxRetain, context, device);
    switch (below(3)) {
    case 0: return CALL(ONE_OF(F_cuCtxCreate, F_cuCtxCreate_v2), context, 0, device);
    case 1: return CALL(F_cuCtxCreate_v3, context, NULL, 0, 0, device);
    case 2: return CALL(F_cuCtxCreate_v4, context, NULL, 0, device);
    }
}

/* The context is current. It is let go of twice, and only the second time frees anything. */
static void renew_context(int device, int role) {
    CUcontext context = contexts[device][role], again;
    int releases = ONE_OF(F_cuDevicePrimaryCtxRelease, F_cuDevicePrimaryCtxRelease_v2);
    CALL(F_cuCtxAttach, &again);
    role == PRIMARY ? CALL(releases, device) : CALL(F_cuCtxDetach, context);
    if (below(2)) return;
    if (role == CREATED) {
        CALL(ONE_OF(F_cuCtxDestroy, F_cuCtxDestroy_v2, F_cuCtxDetach), context);
    } else if (!below(3)) {
        CUgreenCtx green;
        OK(cuGreenCtxCreate(&green, NULL, device, CU_GREEN_CTX_DEFAULT_STREAM));
        CALL(releases, device);
        OK(cuCtxFromGreenCtx(&again, green));
        OK(cuCtxSetCurrent(again));
        linear(context);
        CALL(F_cuGreenCtxDestroy, green);
    } else if (below(2)) {
        below(2) ? CALL(releases, device) : CALL(F_cuCtxDetach, context);
    } else {
        CALL(ONE_OF(F_cuDevicePrimaryCtxReset, F_cuDevicePrimaryCtxReset_v2), device);
        begin_context(device, role);
        linear(context);
        CALL(releases, device);
        CALL(releases, device);
    }
    for (int index = held; index--;)
        if (blocks[index].owner == context) blocks[index] = blocks[--held];
    while (cuCtxPopCurrent(NULL) == CUDA_SUCCESS) {}
    begin_context(device, role);
}

static void *operate(void *thread) {
    state = seed * 1000 + (intptr_t)thread;
    for (int step = 0; step < OPERATIONS / threads; step++) {
        int device = below(DEVICES), role = below(ROLES), choice = below(24);
        /* Work on the legacy stream is refused while a blocking stream captures, so captures go alone too. */
        in_turn || choice < 6 ? pthread_rwlock_wrlock(&world) : pthread_rwlock_rdlock(&world);
        CUcontext context = contexts[device][role];
        OK(cuCtxSetCurrent(context));
        Block block;
        if (choice < 3) renew_context(device, role);
        else if (take(&block)) release(block);
        else if (choice < 6) in_graph(device);
        else if (choice < 14) linear(context);
        else if (choice < 18) pooled();
        else if (choice < 20) mapped();
        else if (choice < 23) array(context);
        else imported(context);
        pthread_rwlock_unlock(&world);
    }
    return NULL;
}

int main(int argc, char **argv) {
    state = seed = atoi(argv[1]) * ROUNDS, threads = atoi(argv[2]), in_turn = !strcmp(argv[3], "in-turn");
    OK(cuInit(0));
    find_routes();
    for (int index = 0; index < DEVICES * ROLES; index++) begin_context(index / ROLES, index % ROLES);
    for (int round = 0; round < ROUNDS; round++, seed++) in_threads(threads, operate), check();
}
