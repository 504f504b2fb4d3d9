/* C = A B for a batch of row-major single-precision matrices. gemm.cu explains the tiles. */
#include "vectors.h"

#define BM (MR * TY)
#define BN (4 * NV * TX)
#define THREADS (TX * TY)
#ifndef FUSED
#define FUSED 1
#endif
#define ARGUMENTS                                                                        \
    global float *restrict c, global const float *restrict a, global const float *restrict b, \
        global const float *restrict bias, int m, int n, int k, int batch, int ta, int tb, int epilogue

kernel void finish(ARGUMENTS) {
    const int column = get_global_id(0);
    for (int row = get_group_id(1); row < m && column < n; row += get_num_groups(1)) {
        global float *at = c + (get_group_id(2) * m + row) * n + column;
        *at = epilogue > 1 ? fmax(*at + bias[column], 0.0f) : *at + bias[column];
    }
}

__attribute__((reqd_work_group_size(TX, TY, 1)))
kernel void gemm(ARGUMENTS) {
    a += get_group_id(2) * m * k, b += get_group_id(2) * k * n, c += get_group_id(2) * m * n;
    local float a_tile[BK][BM + 1];
    local float4 b_tile[BK][BN / 4];
    const int tx = get_local_id(0), ty = get_local_id(1), item = ty * TX + tx;
    const int top = get_group_id(1) * BM, left = get_group_id(0) * BN;
    float4 sum[MR][NV];
    UNROLLED(MR)
    for (int r = 0; r < MR; r++) {
        UNROLLED(NV)
        for (int v = 0; v < NV; v++) sum[r][v] = 0.0f;
    }

    for (int depth = 0; depth < k; depth += BK) {
        for (int at = item; at < BM * BK; at += THREADS) {
            const int i = ta ? at % BM : at / BK, q = ta ? at / BM : at % BK;
            const size_t row = top + i, p = depth + q;
            a_tile[q][i] = row < m && p < k ? a[ta ? p * m + row : row * k + p] : 0.0f;
        }
        for (int at = item; tb && at < BK * BN; at += THREADS) {
            const size_t p = depth + at % BK, column = left + at / BK;
            ((local float *)b_tile[at % BK])[at / BK] = p < k && column < n ? b[column * k + p] : 0.0f;
        }
        for (int at = item; !tb && at < BK * BN / 4; at += THREADS) {
            const int p = depth + at / (BN / 4), column = left + 4 * (at % (BN / 4));
            float4 value = 0.0f;
            if (p < k && column < n) value = load_up_to(b + (size_t)p * n + column, n - column);
            b_tile[at / (BN / 4)][at % (BN / 4)] = value;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED(UNROLL)
        for (int p = 0; p < BK; p++) {
            UNROLLED(NV)
            for (int v = 0; v < NV; v++) {
                const float4 right = b_tile[p][v * TX + tx];
                UNROLLED(MR)
                for (int r = 0; r < MR; r++) sum[r][v] += a_tile[p][ty * MR + r] * right;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLLED(MR)
    for (int r = 0; r < MR; r++) {
        UNROLLED(NV)
        for (int v = 0; v < NV; v++) {
            const int row = top + ty * MR + r, column = left + 4 * (v * TX + tx);
            if (row >= m || column >= n) continue;
            if (FUSED && epilogue) sum[r][v] += load_up_to(bias + column, n - column);
            if (FUSED && epilogue > 1) sum[r][v] = fmax(sum[r][v], 0.0f);
            store_up_to(c + (size_t)row * n + column, n - column, sum[r][v]);
        }
    }
}
