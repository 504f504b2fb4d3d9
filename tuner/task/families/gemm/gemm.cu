/* C = A B for a batch of row-major matrices of T, with float32 sums, in CUDA and HIP alike.
 *
 * A block makes a BM x BN tile of C from BK-deep tiles in shared memory, which are padded with
 * zeros. A thread sums MR rows by NV vectors. Its vectors lie TX apart, so that neighbouring
 * threads read neighbouring banks and write neighbouring addresses. */
#if MMA
#define TX 32
#endif
#define THREADS (TX * TY)

#ifndef FUSED
#define FUSED 1
#endif
#define ARGUMENTS                                                                          \
    T *__restrict__ c, const T *__restrict__ a, const T *__restrict__ b,                   \
        const T *__restrict__ bias, int m, int n, int k, int batch, int ta, int tb, int epilogue

__device__ float finished(float value, const T *bias, int column, int epilogue) {
    if (epilogue) value += float(bias[column]);
    return epilogue > 1 && value < 0 ? 0 : value;
}

extern "C" __global__ void finish(ARGUMENTS) {
    const int column = blockIdx.x * 256 + threadIdx.x;
    for (int row = blockIdx.y; row < m && column < n; row += gridDim.y) {
        T *at = c + ((size_t)blockIdx.z * m + row) * n + column;
        *at = T(finished(float(*at), bias, column, epilogue));
    }
}

#if MMA
#include "gemm_mma.h"
#else
#define BM (MR * TY)
#define BN (4 * NV * TX)

constexpr int STEPS = UNROLL;

extern "C" __global__ void __launch_bounds__(THREADS) gemm(ARGUMENTS) {
    a += (size_t)blockIdx.z * m * k, b += (size_t)blockIdx.z * k * n, c += (size_t)blockIdx.z * m * n;
    /* A is stored turned over. The odd length of its rows spreads those stores over the banks. */
    __shared__ float a_tile[BK][BM + 1];
    __shared__ float4 b_tile[BK][BN / 4];
    const int tx = threadIdx.x, ty = threadIdx.y, thread = ty * TX + tx;
    const int top = blockIdx.y * BM, left = blockIdx.x * BN;
    float sum[MR][NV][4] = {};

    for (int depth = 0; depth < k; depth += BK) {
#pragma unroll 2
        for (int at = thread; at < BM * BK; at += THREADS) {
            /* Neighbouring threads read neighbouring addresses, however the operand lies. */
            const int i = ta ? at % BM : at / BK, q = ta ? at / BM : at % BK;
            const size_t row = top + i, p = depth + q;
            a_tile[q][i] = row < m && p < k ? float(a[ta ? p * m + row : row * k + p]) : 0.0f;
        }
#pragma unroll 1  /* Unrolled, it would cost every layout its registers. */
        for (int at = thread; tb && at < BK * BN; at += THREADS) {
            const size_t p = depth + at % BK, column = left + at / BK;
            ((float *)b_tile[at % BK])[at / BK] = p < k && column < n ? float(b[column * k + p]) : 0.0f;
        }
        for (int at = thread; !tb && at < BK * BN / 4; at += THREADS) {
            const int p = depth + at / (BN / 4), column = left + 4 * (at % (BN / 4));
            float4 value = {0, 0, 0, 0};
            if (p < k && column < n) {
                const T *from = b + (size_t)p * n + column;
                if (sizeof(T) == 4 && column + 3 < n && (size_t)from % 16 == 0) {
                    value = *(const float4 *)from;
                } else {
                    value.x = float(from[0]);
                    if (column + 1 < n) value.y = float(from[1]);
                    if (column + 2 < n) value.z = float(from[2]);
                    if (column + 3 < n) value.w = float(from[3]);
                }
            }
            b_tile[at / (BN / 4)][at % (BN / 4)] = value;
        }
        __syncthreads();
#pragma unroll STEPS
        for (int p = 0; p < BK; p++) {
#pragma unroll
            for (int v = 0; v < NV; v++) {
                const float4 right = b_tile[p][v * TX + tx];
#pragma unroll
                for (int r = 0; r < MR; r++) {
                    const float factor = a_tile[p][ty * MR + r];
                    sum[r][v][0] += factor * right.x;
                    sum[r][v][1] += factor * right.y;
                    sum[r][v][2] += factor * right.z;
                    sum[r][v][3] += factor * right.w;
                }
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int r = 0; r < MR; r++) {
#pragma unroll
        for (int v = 0; v < NV; v++) {
            const int row = top + ty * MR + r, column = left + 4 * (v * TX + tx);
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                if (row < m && column + lane < n)
                    c[(size_t)row * n + column + lane] =
                        T(finished(sum[r][v][lane], bias, column + lane, FUSED ? epilogue : 0));
        }
    }
}
#endif
