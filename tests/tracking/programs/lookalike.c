/* Has names like the driver's. Built as libcuda.so.1, it is a driver that has a variant which nobody knows yet. */
int cudnnCreate(void) { return 1; }
int cuMemAlloc_v2(void) { return 2; }
int cuMemAlloc_v9(void) { return 9; }

int cuGetProcAddress_v2(const char *name, void **function) {
    *function = cuMemAlloc_v9;
    return 0;
}
