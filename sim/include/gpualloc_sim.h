/* What the simulated driver exports beyond cuda.h. Tests take their expected values from its own count. */
#ifndef GPUALLOC_SIM_H
#define GPUALLOC_SIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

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
int gpualloc_sim_count(int ordinal, enum gpualloc_sim_kind kind, uint64_t *live_bytes, uint64_t *peak_bytes);

/* The rest is for the simulator's other parts. A value is exact if a real GPU would hold it too. */

/* How many kernels this process has launched. */
uint64_t gpualloc_sim_kernels_run(void);
/* And how many it has captured in graphs. */
uint64_t gpualloc_sim_kernels_captured(void);

/* Takes memory from a card as a context does, or gives it back if `bytes` is negative. Returns 0 if there is no room. */
int gpualloc_sim_hold(int ordinal, int64_t bytes);

/* Writes a note for the CLI about something that the simulator gets wrong: "KIND" or "KIND PLACE". */
void gpualloc_sim_note(const char *note);

/* Returns 1 if the values are exact. Unlike a copy, it leaves no note. */
int gpualloc_sim_read(uint64_t address, void *buffer, uint64_t bytes);
/* With NULL for data, the range becomes unknown. */
void gpualloc_sim_write(uint64_t address, const void *data, uint64_t bytes, int is_exact);

/* Keeps a range's contents, across kernels, in two zeroed buffers of the caller's: the values, and a 1 for each exact byte. */
void gpualloc_sim_attach(uint64_t address, uint64_t bytes, void *values, void *exact);
void gpualloc_sim_detach(uint64_t address, void *values);

/* Calls the observer, in place of leaving a note, after each copy of inexact values to the host. */
void gpualloc_sim_observe_reads(void (*observer)(void *buffer, uint64_t bytes));

/* Returns 1 if this process has a context, or other memory on a card. */
int gpualloc_sim_holds_memory(void);
/* Lets the forked child of a process that held no memory go on with its driver and its notes. */
void gpualloc_sim_take_over(void);

#ifdef __cplusplus
}
#endif

#endif
