__global__ void probe(float *y, const float *x, int n, int rows, int turns, float one, float zero) {
    const int at = blockIdx.x * 256 * CHAINS + threadIdx.x;
    float sum[CHAINS] = {};
    for (int row = 0; row < rows; row++)
#pragma unroll
        for (int i = 0; i < CHAINS; i++) sum[i] += x[(size_t)row * n + at + 256 * i];
#pragma unroll 16
    for (int turn = 0; turn < turns; turn++)
#pragma unroll
        for (int i = 0; i < CHAINS; i++) sum[i] = sum[i] * one + zero;
#pragma unroll
    for (int i = 0; i < CHAINS; i++) y[at + 256 * i] = sum[i];
}
