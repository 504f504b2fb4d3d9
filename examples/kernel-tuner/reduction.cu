// Sums an array. Each block writes one partial sum, and the host adds those up.
// Knobs: block_size_x, num_blocks, vector (1, 2 or 4), use_shuffle, loop_unroll_factor.
#ifndef kernel_tuner
#define block_size_x 128
#define num_blocks 32
#define vector 1
#define use_shuffle 0
#define loop_unroll_factor 1
#endif

#if vector == 1
typedef float packet;
#elif vector == 2
typedef float2 packet;
#elif vector == 4
typedef float4 packet;
#endif

__device__ float total_of(packet p) {
#if vector == 1
    return p;
#elif vector == 2
    return p.x + p.y;
#elif vector == 4
    return (p.x + p.y) + (p.z + p.w);
#endif
}

__global__ void sum_floats(float *partial, packet *values, int n) {
    __shared__ float staged[block_size_x];
    const int t = threadIdx.x;
    float mine = 0.0f;

    #pragma unroll loop_unroll_factor
    for (int i = blockIdx.x * block_size_x + t; i < n / vector; i += num_blocks * block_size_x)
        mine += total_of(values[i]);
    staged[t] = mine;
    __syncthreads();

#if use_shuffle == 1
    const int last = 32;
#else
    const int last = 1;
#endif
    for (int half = block_size_x / 2; half >= last; half /= 2) {
        if (t < half) staged[t] += staged[t + half];
        __syncthreads();
    }
    mine = staged[t];
#if use_shuffle == 1
    for (int lanes = 16; lanes > 0; lanes /= 2) mine += __shfl_down_sync(0xffffffff, mine, lanes);
#endif
    if (t == 0) partial[blockIdx.x] = mine;
}
