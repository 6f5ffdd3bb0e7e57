/* It compiles only while cuda.h agrees with what the hooks take for granted. */
#include <cuda.h>
#include <stddef.h>

#define SAME(a, b) _Static_assert((a) == (b), #a " is not " #b)

SAME(CUDA_ERROR_OUT_OF_MEMORY, 2);
SAME(CUDA_ERROR_NOT_INITIALIZED, 3);
SAME(CU_STREAM_CAPTURE_STATUS_NONE, 0);
SAME(CU_STREAM_CAPTURE_MODE_RELAXED, 2);
SAME(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2);
SAME(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8);
SAME(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9);
SAME(CU_MEMORYTYPE_HOST, 1);
SAME(CU_MEMORYTYPE_DEVICE, 2);
SAME(sizeof(CUuuid), 16);

SAME(sizeof(CUmemLocation), 8);
SAME(offsetof(CUmemLocation, id), 4);
SAME(CU_MEM_LOCATION_TYPE_DEVICE, 1);
SAME(CU_MEM_LOCATION_TYPE_HOST, 2);
SAME(CU_MEM_LOCATION_TYPE_HOST_NUMA, 3);
SAME(CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, 4);
#if CUDA_VERSION >= 13040
SAME(CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN, 6);
#endif
SAME(offsetof(CUmemAllocationProp, location), 8);

SAME(CU_GRAPH_NODE_TYPE_MEM_ALLOC, 10);
SAME(CU_GRAPH_NODE_TYPE_MEM_FREE, 11);
SAME(offsetof(CUDA_MEM_ALLOC_NODE_PARAMS, poolProps.location), 8);
SAME(offsetof(CUDA_MEM_ALLOC_NODE_PARAMS, bytesize), 104);
SAME(offsetof(CUDA_MEM_ALLOC_NODE_PARAMS, dptr), 112);
SAME(offsetof(CUgraphNodeParams, alloc.poolProps.location), 16 + 8);
SAME(offsetof(CUgraphNodeParams, alloc.bytesize), 16 + 104);
SAME(offsetof(CUgraphNodeParams, alloc.dptr), 16 + 112);
SAME(offsetof(CUgraphNodeParams, free.dptr), 16);

SAME(offsetof(CUDA_ARRAY_DESCRIPTOR, Format), 16);
SAME(offsetof(CUDA_ARRAY_DESCRIPTOR, NumChannels), 20);
SAME(offsetof(CUDA_ARRAY3D_DESCRIPTOR, Format), 24);
SAME(offsetof(CUDA_ARRAY3D_DESCRIPTOR, NumChannels), 28);
SAME(offsetof(CUDA_ARRAY3D_DESCRIPTOR, Flags), 32);
SAME(CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP, 0x01 | 0x04);
SAME(CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING, 0x40 | 0x80);

int main(void) {}
