/* The simulated driver's own count, from which tests take their expected values. */
#ifndef GPUALLOC_SIM_H
#define GPUALLOC_SIM_H

#include <stdint.h>

enum gpualloc_sim_kind {
    GPUALLOC_SIM_DEVICE,  /* LINEAR and ARRAYS together */
    GPUALLOC_SIM_MANAGED,
    GPUALLOC_SIM_PINNED,  /* of the whole process: the ordinal is ignored */
    GPUALLOC_SIM_GRAPH,   /* as captured: from the allocation node to the free node or the free call */
    GPUALLOC_SIM_LINEAR,  /* plain, pitched, pool and virtual memory */
    GPUALLOC_SIM_ARRAYS,  /* elements times their size, over all levels */
};

/* The bytes that this process has asked for and owns, now and at most. Either output may be NULL.
   Returns a CUresult. */
#ifdef __cplusplus
extern "C"
#endif
int gpualloc_sim_count(int ordinal, enum gpualloc_sim_kind kind, uint64_t *live_bytes, uint64_t *peak_bytes);

#endif
