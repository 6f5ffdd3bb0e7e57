/* A plugin whose destructor allocates, and the program that unloads it. So one hook runs inside another. */
#include <cuda.h>
#include <dlfcn.h>

#ifdef PLUGIN
__attribute__((destructor)) void save_state(void) {
    CUdeviceptr block;
    cuMemAlloc(&block, 4 << 20);
}
#else
int main(int count, char **arguments) {
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    void *plugin = dlopen(arguments[1], RTLD_NOW);
    return !plugin || dlclose(plugin);
}
#endif
