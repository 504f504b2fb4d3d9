/* For OpenCL: vectors of four that may run off the end of a row. */
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(times) PRAGMA(unroll times)

float4 load_up_to(global const float *from, int count) {
    if (count >= 4) return vload4(0, from);
    return (float4)(from[0], count > 1 ? from[1] : 0.0f, count > 2 ? from[2] : 0.0f, 0.0f);
}

void store_up_to(global float *to, int count, float4 value) {
    if (count >= 4) {
        vstore4(value, 0, to);
        return;
    }
    to[0] = value.x;
    if (count > 1) to[1] = value.y;
    if (count > 2) to[2] = value.z;
}

float sum_of(float4 value) { return (value.x + value.z) + (value.y + value.w); }

/* Gives each of `count` items, a power of two, the sum of their values. All must call it. */
float sum_among(local float *cells, int me, int count, float value) {
    cells[me] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = count / 2; reach > 0; reach /= 2) {
        if (me < reach) cells[me] += cells[me + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return cells[0];
}
