extern "C" __global__ void chain(float *y, const float *x, int turns, float zero) {
    const int at = blockIdx.x * 256 + threadIdx.x;
    unsigned value = at ^ (1000 + SALT);
#pragma unroll 1
    for (int left = turns * PERCENT / 100; left > 0; left--) value = value * value + at;
    y[at] = x[at] + zero * value;
}
