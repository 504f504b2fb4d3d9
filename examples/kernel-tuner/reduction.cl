// Sums an array. Each work-group writes one partial sum, and the host adds those up.
// Knobs: block_size_x, num_blocks, vector (1, 2 or 4), loop_unroll_factor.
#if vector == 1
#define packet float
#define TOTAL(p) (p)
#elif vector == 2
#define packet float2
#define TOTAL(p) ((p).x + (p).y)
#elif vector == 4
#define packet float4
#define TOTAL(p) (((p).x + (p).y) + ((p).z + (p).w))
#endif

__kernel void sum_floats(__global float *partial, __global packet *values, __local float *staged,
                         int n) {
    const int t = get_local_id(0);
    float mine = 0.0f;

    #pragma unroll loop_unroll_factor
    for (int i = get_global_id(0); i < n / vector; i += num_blocks * block_size_x) {
        const packet p = values[i];
        mine += TOTAL(p);
    }
    staged[t] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int rest = block_size_x / 2; rest > 0; rest /= 2) {
        if (t < rest) staged[t] += staged[t + rest];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0) partial[get_group_id(0)] = staged[0];
}
