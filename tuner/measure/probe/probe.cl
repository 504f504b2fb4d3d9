kernel void probe(global float8 *y, global const float8 *x, int n, int rows, int turns, float one,
                  float zero) {
    float8 sum = 0.0f;
    for (int row = 0; row < rows; row++) sum += x[(size_t)row * (n / 8) + get_global_id(0)];
#pragma unroll 16
    for (int turn = 0; turn < turns; turn++) sum = mad(sum, one, zero);
    y[get_global_id(0)] = sum;
}
