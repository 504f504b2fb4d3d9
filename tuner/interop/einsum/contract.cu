/* A contraction as a batch of matrix products, in CUDA, HIP and OpenCL alike.
 *
 * A block makes a BM x BN tile of the result, and a thread MR x NV values of it. Each operand is
 * packed into shared memory, BK deep, or else read in place through the offsets of axes.h. */
#include "axes.h"

#ifdef __OPENCL_VERSION__
#define KERNEL __attribute__((reqd_work_group_size(TX, TY, 1))) kernel void
#define GLOBAL global
#define __shared__ local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD_X get_local_id(0)
#define THREAD_Y get_local_id(1)
#define BLOCK_X get_group_id(0)
#else
#define KERNEL extern "C" __global__ void __launch_bounds__(TX * TY)
#define GLOBAL
#define THREAD_X threadIdx.x
#define THREAD_Y threadIdx.y
#define BLOCK_X blockIdx.x
#endif

#define BM (MR * TY)
#define BN (NV * TX)
/* Past the last row or column a thread reads that one again, and stores nothing. */
#define LEFT_AT(i, p) LEFT[LEFT_ROWS((i) < ROWS ? (i) : ROWS - 1) + LEFT_DEPTH(p)]
#define RIGHT_AT(j, p) RIGHT[RIGHT_COLUMNS((j) < COLUMNS ? (j) : COLUMNS - 1) + RIGHT_DEPTH(p)]

KERNEL contract(GLOBAL float *c, GLOBAL const float *a, GLOBAL const float *b, SIZES) {
    __shared__ float left_tile[PACK_LEFT ? BK : 1][BM + 1], right_tile[PACK_RIGHT ? BK : 1][BN + 1];
    const int tx = THREAD_X, ty = THREAD_Y, thread = ty * TX + tx;
    const unsigned across = (COLUMNS + BN - 1) / BN, down = (ROWS + BM - 1) / BM;
    const unsigned which = BLOCK_X / across / down;
    const unsigned top = BLOCK_X / across % down * BM, first = BLOCK_X % across * BN;
    LEFT += LEFT_BATCH(which), RIGHT += RIGHT_BATCH(which), c += C_BATCH(which);
    float sum[MR][NV] = {{0}};

    for (unsigned start = 0; start < DEPTH; start += BK) {
        const int depth = DEPTH - start < BK ? DEPTH - start : BK;
        /* Neighbouring threads take neighbouring addresses, whichever axis is the last. */
        for (int at = thread; PACK_LEFT && at < BM * BK; at += TX * TY) {
            const int i = LEFT_ENDS_IN_DEPTH ? at / BK : at % BM, p = LEFT_ENDS_IN_DEPTH ? at % BK : at / BM;
            if (p < depth) left_tile[p][i] = LEFT_AT(top + i, start + p);
        }
        for (int at = thread; PACK_RIGHT && at < BN * BK; at += TX * TY) {
            const int j = RIGHT_ENDS_IN_DEPTH ? at / BK : at % BN, p = RIGHT_ENDS_IN_DEPTH ? at % BK : at / BN;
            if (p < depth) right_tile[p][j] = RIGHT_AT(first + j, start + p);
        }
        if (PACK_LEFT || PACK_RIGHT) __syncthreads();
        for (int p = 0; p < depth; p++) {
            float values[NV];
#pragma unroll
            for (int v = 0; v < NV; v++)
                values[v] = PACK_RIGHT ? right_tile[p][v * TX + tx] : RIGHT_AT(first + v * TX + tx, start + p);
#pragma unroll
            for (int r = 0; r < MR; r++) {
                const float factor = PACK_LEFT ? left_tile[p][ty * MR + r] : LEFT_AT(top + ty * MR + r, start + p);
#pragma unroll
                for (int v = 0; v < NV; v++) sum[r][v] += factor * values[v];
            }
        }
        if (PACK_LEFT || PACK_RIGHT) __syncthreads();
    }

#pragma unroll
    for (int r = 0; r < MR; r++) {
#pragma unroll
        for (int v = 0; v < NV; v++) {
            const unsigned row = top + ty * MR + r, column = first + v * TX + tx;
            if (row < ROWS && column < COLUMNS) c[C_ROWS(row) + C_COLUMNS(column)] = sum[r][v];
        }
    }
}
