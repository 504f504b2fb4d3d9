kernel void chain(global float *y, global const float *x, int turns, float zero) {
    const int at = get_global_id(0);
    uint value = at ^ (1000 + SALT);
#pragma unroll 1
    for (int left = turns * PERCENT / 100; left > 0; left--) value = value * value + at;
    y[at] = x[at] + zero * value;
}
