/* For C and C++: regions, which are named stretches of a program with their own peaks of GPU memory, and pools.
 *
 * Copy this file into your project. There is nothing of gpualloc's to link; before glibc 2.34, add -ldl.
 * In a program that `gpualloc run` did not start, and on systems other than Linux, the calls do nothing.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef GPUALLOC_H
#define GPUALLOC_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __linux__
#include <dlfcn.h>
#endif

/* 0 where nothing is measured. Every function accepts that. */
typedef uint64_t gpualloc_region;

#define GPUALLOC_ANY_DEVICE (-1)

/* Names that end in an underscore are private. */
struct gpualloc_peak_ {
    const char *layer;
    int32_t ordinal;
    uint64_t peak_bytes;
    uint64_t live_bytes;
};

/* Gives 1 and sets the function pointer if the tracker has `name`. The answer is kept in `cache`. */
static inline int gpualloc_find_(const char *name, void **cache, void *function) {
#ifdef __linux__
    void *address = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (!address) {
        /* A null handle is RTLD_DEFAULT, which has a name only under _GNU_SOURCE. */
        address = dlsym(NULL, name);
        if (!address) {
            (void)dlerror();
            address = cache;
        }
        __atomic_store_n(cache, address, __ATOMIC_RELAXED);
    }
    memcpy(function, &address, sizeof address);
    return address != cache;
#else
    (void)name, (void)cache, (void)function;
    return 0;
#endif
}

/* 1 if `gpualloc run` started this process. */
static inline int gpualloc_is_tracked(void) {
    static void *cache;
    int (*tracked)(void);
    return gpualloc_find_("gpualloc_v1_tracked", &cache, &tracked) && tracked();
}

/* Ends a training step, so that peaks and growth are told by step. A PyTorch optimizer does this by itself. */
static inline void gpualloc_step(void) {
    static void *cache;
    void (*step)(void);
    if (gpualloc_find_("gpualloc_v1_step", &cache, &step)) {
        step();
    }
}

/* For a library with a pool of its own: call this once it has handed out a block. `name` becomes a layer. It has up to 32
 * letters, digits, '-', '_' and '.', and a process may use four. `device` is a CUDA ordinal. */
static inline void gpualloc_pool_allocated(const char *name, int device, const void *address, size_t bytes) {
    static void *cache;
    void (*allocated)(const char *, int, const void *, size_t);
    if (gpualloc_find_("gpualloc_v1_pool_allocated", &cache, &allocated)) {
        allocated(name, device, address, bytes);
    }
}

/* Call it before the block can be handed out again. */
static inline void gpualloc_pool_freed(const char *name, int device, const void *address) {
    static void *cache;
    void (*freed)(const char *, int, const void *);
    if (gpualloc_find_("gpualloc_v1_pool_freed", &cache, &freed)) {
        freed(name, device, address);
    }
}

/* Regions nest, count all threads, and may end in any order and on any thread. The name is copied. */
static inline gpualloc_region gpualloc_region_begin(const char *name) {
    static void *cache;
    uint64_t (*begin)(const char *);
    return gpualloc_find_("gpualloc_v1_region_begin", &cache, &begin) ? begin(name) : 0;
}

static inline void gpualloc_region_end(gpualloc_region region) {
    static void *cache;
    size_t (*end)(uint64_t, struct gpualloc_peak_ *, size_t);
    if (region && gpualloc_find_("gpualloc_v1_region_end", &cache, &end)) {
        end(region, NULL, 0);
    }
}

/* The most that was live in a layer, such as "driver", since an open region began, earlier blocks included.
 * `device` is a CUDA ordinal, or GPUALLOC_ANY_DEVICE for the fullest. Gives 0 where nothing is measured. */
static inline uint64_t gpualloc_region_peak_bytes(gpualloc_region region, const char *layer, int device) {
    enum { most = 512 };
    static void *cache;
    size_t (*read_peaks)(uint64_t, struct gpualloc_peak_ *, size_t);
    struct gpualloc_peak_ peaks[most];
    uint64_t highest = 0;
    if (region && layer && gpualloc_find_("gpualloc_v1_region_peaks", &cache, &read_peaks)) {
        size_t count = read_peaks(region, peaks, most);
        for (size_t i = 0; i < count && i < most; i++) {
            int here = device == GPUALLOC_ANY_DEVICE || peaks[i].ordinal == device || peaks[i].ordinal < 0;
            if (here && strcmp(peaks[i].layer, layer) == 0 && peaks[i].peak_bytes > highest) {
                highest = peaks[i].peak_bytes;
            }
        }
    }
    return highest;
}

#ifdef __cplusplus
namespace gpualloc {

/* A region that ends with its scope. */
class Region {
  public:
    explicit Region(const char *name) : region_(gpualloc_region_begin(name)) {}
    ~Region() { gpualloc_region_end(region_); }
    Region(const Region &) = delete;
    Region &operator=(const Region &) = delete;

    uint64_t peak_bytes(const char *layer = "driver", int device = GPUALLOC_ANY_DEVICE) const {
        return gpualloc_region_peak_bytes(region_, layer, device);
    }

  private:
    gpualloc_region region_;
};

} /* namespace gpualloc */
#endif

#endif
