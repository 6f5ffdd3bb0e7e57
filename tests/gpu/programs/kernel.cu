// nvcc links the static runtime, so no export of the tracker's sees these calls. It exits 0 if the kernel ran.
__global__ void fill(int *value) { *value = 42; }

int main() {
    int *freed, *leaked, *pooled, answer = 0;
    if (cudaMalloc(&freed, 64 << 20) || cudaMalloc(&leaked, 5 << 20)) return 1;
    if (cudaMallocAsync(&pooled, 1 << 20, 0) || cudaFreeAsync(pooled, 0) || cudaFree(freed)) return 1;
    fill<<<1, 1>>>(leaked);
    return cudaMemcpy(&answer, leaked, sizeof answer, cudaMemcpyDeviceToHost) || answer != 42;
}
