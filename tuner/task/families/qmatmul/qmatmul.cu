/* y = x W', for float activations and weights in ggml's blocks, in CUDA and HIP alike.
 *
 * round_rows rounds the activations to 8 bits. Then by_dots or by_tiles multiplies four bytes at a
 * time. `rounded` holds the bytes of every group, and after them each group's scale and sum. */
#ifndef __HIP__
#include <cuda_fp16.h>
#endif

#include "blocks.h"

#define ARGUMENTS                                                                         \
    float *__restrict__ y, const TYPE *__restrict__ w, const float *__restrict__ x,       \
        int *__restrict__ rounded, int m, int n, int k
#define THREADS (TX * TY)
#define NIBBLES 0x0f0f0f0f

/* 32 values, each `scale` times a byte. For weights `extra` is then subtracted from each, and for
 * activations it is their sum. */
struct Group { int whole[8]; float scale, extra; };

__device__ inline int dot4(int a, int b, int sum) {
#if !defined __HIP__
    return __dp4a(a, b, sum);
#elif defined __GFX11__ || defined __GFX12__
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#else
    return __builtin_amdgcn_sdot4(a, b, sum, false);
#endif
}

__device__ inline float from_lane(float value, int mask) {
#ifdef __HIP__
    return __shfl_xor(value, mask);
#else
    return __shfl_xor_sync(0xffffffff, value, mask);
#endif
}

__device__ inline float from_half(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

__device__ inline Group weights_at(const TYPE *row, int group) {
    const TYPE &block = row[group / GROUPS_IN_BLOCK];
    Group found;
#if IS(Q4_K)
    const int own = group % 8;
    const int4 head = *(const int4 *)&block, *qs = (const int4 *)(block.qs + own / 2 * 32);
    const int packed[3] = {head.y, head.z, head.w};
    const int4 first = qs[0], second = qs[1];
    const int both[8] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
#pragma unroll
    for (int i = 0; i < 8; i++) found.whole[i] = both[i] >> own % 2 * 4 & NIBBLES;
    found.scale = from_half(head.x) * ((own < 4 ? EARLY_SCALES(packed) : LATE_SCALES(packed)) >> own % 4 * 8 & 63);
    found.extra = from_half(head.x >> 16) * ((own < 4 ? EARLY_MINIMUMS(packed) : LATE_MINIMUMS(packed)) >> own % 4 * 8 & 63);
#else
    const uint16_t *const pairs = (const uint16_t *)block.qs; /* These blocks are aligned to only 2 bytes. */
#pragma unroll
    for (int i = 0; i < (IS(Q4_0) ? 4 : 8); i++) {
        const int four = pairs[2 * i] | (unsigned)pairs[2 * i + 1] << 16;
        if (IS(Q4_0)) found.whole[i] = four & NIBBLES, found.whole[4 + i % 4] = four >> 4 & NIBBLES;
        else found.whole[i] = four;
    }
    found.scale = from_half(block.d), found.extra = IS(Q4_0) ? 8 * found.scale : 0;
#endif
    return found;
}

__device__ inline Group activations_at(const int *rounded, size_t at, size_t groups) {
    const int4 a = ((const int4 *)rounded)[2 * at], b = ((const int4 *)rounded)[2 * at + 1];
    const float2 about = ((const float2 *)(rounded + 8 * groups))[at];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}, about.x, about.y};
}

__device__ inline float product(const Group &weights, const Group &activations) {
    int sum = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) sum = dot4(weights.whole[i], activations.whole[i], sum);
    const float scaled = weights.scale * activations.scale * sum;
    return IS(Q8_0) ? scaled : scaled - weights.extra * activations.extra;
}

/* Each thread rounds four values, so eight make a group. */
extern "C" __global__ void round_rows(ARGUMENTS) {
    const size_t at = (size_t)blockIdx.x * 256 + threadIdx.x, groups = (size_t)m * k / GROUP;
    const float4 given = at < 8 * groups ? ((const float4 *)x)[at] : float4{0, 0, 0, 0};
    const float values[4] = {given.x, given.y, given.z, given.w};
    float largest = 0x1p-100f, total = 0;
    for (float value : values) largest = fmaxf(largest, fabsf(value));
    for (int mask = 1; mask < 8; mask *= 2) largest = fmaxf(largest, from_lane(largest, mask));
    unsigned packed = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float whole = rintf(values[i] * (127 / largest));
        packed |= ((unsigned)(int)whole & 255) << 8 * i, total += whole;
    }
    for (int mask = 1; mask < 8; mask *= 2) total += from_lane(total, mask);
    if (at >= 8 * groups) return;
    rounded[at] = packed;
    const float scale = largest * (1.0f / 127);
    if (at % 8 == 0) ((float2 *)(rounded + 8 * groups))[at / 8] = {scale, scale * total};
}

#if !TILES
#define TM 1
#define TN 1
#else
#define DOT_ROWS 1
#define DOT_COLUMNS 1
#endif

/* TX threads share the groups of DOT_COLUMNS rows of W. Past an edge they repeat the last row. */
extern "C" __global__ void __launch_bounds__(THREADS) by_dots(ARGUMENTS) {
    const int groups = k / GROUP, top = blockIdx.y * DOT_ROWS;
    const int left = (blockIdx.x * TY + threadIdx.y) * DOT_COLUMNS;
    float sum[DOT_ROWS][DOT_COLUMNS] = {};
    for (int group = threadIdx.x; group < groups; group += TX) {
        Group weights[DOT_COLUMNS];
#pragma unroll
        for (int c = 0; c < DOT_COLUMNS; c++)
            weights[c] = weights_at(w + (size_t)min(left + c, n - 1) * (groups / GROUPS_IN_BLOCK), group);
#pragma unroll
        for (int r = 0; r < DOT_ROWS; r++) {
            const Group own = activations_at(rounded, (size_t)min(top + r, m - 1) * groups + group, (size_t)m * groups);
#pragma unroll
            for (int c = 0; c < DOT_COLUMNS; c++) sum[r][c] += product(weights[c], own);
        }
    }
#pragma unroll
    for (int at = 0; at < DOT_ROWS * DOT_COLUMNS; at++) {
        const int r = at / DOT_COLUMNS, c = at % DOT_COLUMNS;
        for (int mask = 1; mask < TX; mask *= 2) sum[r][c] += from_lane(sum[r][c], mask);
        if (!threadIdx.x && top + r < m && left + c < n) y[(size_t)(top + r) * n + left + c] = sum[r][c];
    }
}

/* A block unpacks DEPTH groups of its rows and columns into shared memory at a time. */
extern "C" __global__ void __launch_bounds__(THREADS) by_tiles(ARGUMENTS) {
    constexpr int DEPTH = 4, BM = TM * TY, BN = TN * TX;
    struct Padded { Group group; int gap; }; /* An odd length spreads neighbours over the banks. */
    __shared__ Padded rows[DEPTH][BM], columns[DEPTH][BN];
    const int groups = k / GROUP, top = blockIdx.y * BM, left = blockIdx.x * BN;
    const int tx = threadIdx.x, ty = threadIdx.y, thread = ty * TX + tx;
    float sum[TM][TN] = {};
    for (int first = 0; first < groups; first += DEPTH) {
#pragma unroll 1
        for (int at = thread; at < DEPTH * BN; at += THREADS)
            columns[at % DEPTH][at / DEPTH].group = weights_at(
                w + (size_t)min(left + at / DEPTH, n - 1) * (groups / GROUPS_IN_BLOCK), min(first + at % DEPTH, groups - 1));
#pragma unroll 1
        for (int at = thread; at < DEPTH * BM; at += THREADS)
            rows[at % DEPTH][at / DEPTH].group = activations_at(
                rounded, (size_t)min(top + at / DEPTH, m - 1) * groups + min(first + at % DEPTH, groups - 1), (size_t)m * groups);
        __syncthreads();
#pragma unroll 1
        for (int group = 0; group < min(DEPTH, groups - first); group++) {
            Group weights[TN];
#pragma unroll
            for (int c = 0; c < TN; c++) weights[c] = columns[group][c * TX + tx].group;
#pragma unroll
            for (int r = 0; r < TM; r++) {
                const Group own = rows[group][ty * TM + r].group;
#pragma unroll
                for (int c = 0; c < TN; c++) sum[r][c] += product(weights[c], own);
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int at = 0; at < TM * TN; at++) {
        const int row = top + ty * TM + at / TN, column = left + at % TN * TX + tx;
        if (row < m && column < n) y[(size_t)row * n + column] = sum[at / TN][at % TN];
    }
}
