#if MODE == 2
__device__ int broken = no_such_name;
#endif

__global__ void first(float *y, const float *x, float *t, int n) {
    __shared__ float tile[SHARED];
    const int me = threadIdx.x, at = blockIdx.x * BLOCK + me;
    tile[SHARED - 1 - me] = at < n ? x[at] : 0;
    __syncthreads();
    const int other = BLOCK - 1 - me, there = blockIdx.x * BLOCK + other;
    if (there < n) t[there] = tile[SHARED - 1 - other];
}

extern "C" __global__ void second(float *y, const float *x, float *t, int n) {
    const int at = blockIdx.x * BLOCK + threadIdx.x;
    if (at >= n) return;
    unsigned noise = at;
    for (int turn = 0; turn < TURNS; turn++) noise = noise * noise + n;
    if (MODE == 3) *(volatile float *)(size_t)(4 * n) = 1;
    while (MODE == 4 && ((volatile float *)t)[at] < 9) {}
    y[at] = (MODE == 1 || (MODE == 5 && n == 77) || noise == 0x7654321u ? 3 : 2) * t[at];
}
