/* The form of gemm.cu for matrix units. Each of TY warps sums MR x NV fragments of C.
 *
 * STAGES tiles of A and B are in shared memory, so that later ones arrive while one is multiplied.
 * A tile keeps its operand's layout, with a gap after each line that spreads lines over the banks. */
#pragma once
#include "matrix_units.h"

constexpr int BM = 16 * MR * (TY / ACROSS), BN = 16 * NV * ACROSS, GAP = 8;

/* The tiles of one operand, which has `size` rows of A or columns of B. */
template <bool ALONG_K, int ROWS> struct Operand {
    static constexpr int LINES = ALONG_K ? ROWS : DEPTH, WIDTH = ALONG_K ? DEPTH : ROWS, PITCH = WIDTH + GAP;
    static constexpr int CHUNKS = LINES * WIDTH / 8, EACH = (CHUNKS + THREADS - 1) / THREADS;
    static constexpr int ELEMENTS = LINES * PITCH;
    const T *from;
    T *tiles;
    int first, size, k, thread;
    Chunk held[EACH]; /* Without background copies, a tile waits in registers during a step. */

    __device__ inline T *tile(int step) { return tiles + step % STAGES * ELEMENTS; }

    __device__ inline void fetch(int step) {
        const int lines = ALONG_K ? size : k, length = ALONG_K ? k : size;
        const int top = ALONG_K ? first : step * DEPTH, left = ALONG_K ? step * DEPTH : first;
        if (length % 8) { /* Lines are not aligned. */
#pragma unroll 1
            for (int at = thread; at < LINES * WIDTH; at += THREADS) {
                const int line = top + at / WIDTH, place = left + at % WIDTH;
                tile(step)[at / WIDTH * PITCH + at % WIDTH] = line < lines && place < length ? from[(size_t)line * length + place] : T(0.0f);
            }
            return;
        }
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            const int at = 8 * (i * THREADS + thread), line = top + at / WIDTH, place = left + at % WIDTH;
            if (CHUNKS % THREADS && at >= 8 * CHUNKS) break;
            const bool is_there = line < lines && place < length;
            const T *const own = from + (is_there ? (size_t)line * length + place : 0);
            if (COPIES_IN_BACKGROUND) start_copy(tile(step) + at / WIDTH * PITCH + at % WIDTH, own, is_there);
            else held[i] = is_there ? *(const Chunk *)own : Chunk{};
        }
    }

    __device__ inline void store(int step) {
        if (COPIES_IN_BACKGROUND || (ALONG_K ? k : size) % 8) return;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            const int at = 8 * (i * THREADS + thread);
            if (CHUNKS % THREADS == 0 || at < 8 * CHUNKS) *(Chunk *)(tile(step) + at / WIDTH * PITCH + at % WIDTH) = held[i];
        }
    }

    __device__ inline Fragment fragment(int step, int row, int depth) {
        return load_fragment<ALONG_K, PITCH>(tile(step), row, depth, thread % 32);
    }
};

template <bool TA, bool TB>
__device__ inline void accumulate(Sums (&sums)[MR][NV], T *shared, const T *a, const T *b, int m, int n, int k) {
    const int thread = threadIdx.y * 32 + threadIdx.x, steps = (k + DEPTH - 1) / DEPTH;
    const int row = threadIdx.y / ACROSS * 16 * MR, column = threadIdx.y % ACROSS * 16 * NV;
    Operand<!TA, BM> left = {a, shared, (int)blockIdx.y * BM, m, k, thread};
    Operand<TB, BN> right = {b, shared + STAGES * left.ELEMENTS, (int)blockIdx.x * BN, n, k, thread};
#pragma unroll 1
    for (int step = 1 - STAGES; step < steps; step++) {
        const int next = step + STAGES - 1;
        wait_for_all_groups_but<STAGES - 2>();
        __syncthreads(); /* This step's tiles are there, and the last one's may be overwritten. */
        if (next < steps) left.fetch(next), right.fetch(next);
        end_group_of_copies();
        if (step >= 0) {
#pragma unroll
            for (int depth = 0; depth < DEPTH; depth += 16) {
                Fragment columns[NV];
#pragma unroll
                for (int v = 0; v < NV; v++) columns[v] = right.fragment(step, column + 16 * v, depth);
#pragma unroll
                for (int r = 0; r < MR; r++) {
                    const Fragment rows = left.fragment(step, row + 16 * r, depth);
#pragma unroll
                    for (int v = 0; v < NV; v++) multiply_add(sums[r][v], rows, columns[v]);
                }
            }
        }
        if (next < steps) left.store(next), right.store(next);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) gemm(ARGUMENTS) {
    extern __shared__ __attribute__((aligned(16))) float dynamic[];
    T *const shared = (T *)dynamic;
    a += (size_t)blockIdx.z * m * k, b += (size_t)blockIdx.z * k * n, c += (size_t)blockIdx.z * m * n;
    Sums sums[MR][NV] = {};
    if (ta && tb) accumulate<true, true>(sums, shared, a, b, m, n, k);
    else if (ta) accumulate<true, false>(sums, shared, a, b, m, n, k);
    else if (tb) accumulate<false, true>(sums, shared, a, b, m, n, k);
    else accumulate<false, false>(sums, shared, a, b, m, n, k);

    /* The sums go through shared memory, so that each thread can store 16 bytes at a time. */
    const int top = blockIdx.y * BM, left = blockIdx.x * BN, thread = threadIdx.y * 32 + threadIdx.x;
    __syncthreads();
#pragma unroll
    for (int at = 0; at < MR * NV * 8; at++) {
        const int r = at / 8 / NV, v = at / 8 % NV;
        const int row = (threadIdx.y / ACROSS * MR + r) * 16 + row_of_sum(at % 8, threadIdx.x);
        const int column = (threadIdx.y % ACROSS * NV + v) * 16 + column_of_sum(at % 8, threadIdx.x);
        shared[row * (BN + GAP) + column] = T(finished(sums[r][v].at[at % 8], bias, min(left + column, n - 1), FUSED ? epilogue : 0));
    }
    __syncthreads();
    const int width = n % 8 ? 1 : 8;
    for (int at = width * thread; at < BM * BN; at += width * THREADS) {
        const int row = top + at / BN, column = left + at % BN;
        const T *const from = shared + at / BN * (BN + GAP) + at % BN;
        if (row >= m || column >= n) continue;
        if (width == 8) *(Chunk *)(c + (size_t)row * n + column) = *(const Chunk *)from;
        else c[(size_t)row * n + column] = *from;
    }
}
