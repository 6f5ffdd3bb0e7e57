// The header's C++ class: regions end with their scope, also on an exception, and count other threads.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <stdexcept>
#include <thread>

#include "gpualloc.h"
#include "gpualloc_sim.h"

static void spike(int device, size_t mebibytes) {
    void *block;
    if (cudaSetDevice(device) || cudaMalloc(&block, mebibytes << 20) || cudaFree(block)) {
        throw std::runtime_error("CUDA failed");
    }
}

int main() {
    gpualloc::Region outer("outer");
    try {
        gpualloc::Region inner("inner");
        std::thread(spike, 1, 8).join();
        throw 0;
    } catch (int) {
    }
    spike(1, 24);
    spike(0, 16);
    uint64_t own[2];
    gpualloc_sim_count(0, GPUALLOC_SIM_DEVICE, nullptr, &own[0]);
    gpualloc_sim_count(1, GPUALLOC_SIM_DEVICE, nullptr, &own[1]);
    std::printf("{\"tracked\": %d, \"peaks\": [%zu, %zu, %zu], \"own\": [%zu, %zu]}\n", gpualloc_is_tracked(),
                outer.peak_bytes("driver", 0), outer.peak_bytes(), outer.peak_bytes("managed"), own[0], own[1]);
}
