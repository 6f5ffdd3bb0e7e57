"""Allocates through cuda-bindings, which finds every function by cuGetProcAddress."""

from cuda.bindings import driver
from simulator_count import print_count

MIB = 1 << 20


def ok(result):
    status, *values = result
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return values[0] if values else None


ok(driver.cuInit(0))
for ordinal in range(2):
    ok(driver.cuCtxSetCurrent(ok(driver.cuDevicePrimaryCtxRetain(ordinal))))
    stream = ok(driver.cuStreamCreate(0))
    plain = ok(driver.cuMemAlloc((3 + ordinal) * MIB))
    pooled = ok(driver.cuMemAllocAsync(5 * MIB, stream))
    ok(driver.cuMemAllocPitch(1000, 100, 4))
    ok(driver.cuMemAllocManaged(MIB, driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL))
    ok(driver.cuMemHostAlloc(MIB, 0))

    properties = driver.CUmemAllocationProp()
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    ok(driver.cuMemCreate(2 * MIB, properties, 0))

    ok(driver.cuMemFree(plain))
    ok(driver.cuMemFreeAsync(pooled, stream))
ok(driver.cuDevicePrimaryCtxReset(0))
print_count()
