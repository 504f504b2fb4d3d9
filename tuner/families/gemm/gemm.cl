/* C = A B for row-major single-precision matrices of any size. gemm.cu explains the tiles. */
#define BM (MR * TY)
#define BN (4 * NV * TX)
#define THREADS (TX * TY)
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

__attribute__((reqd_work_group_size(TX, TY, 1)))
kernel void gemm(global float *restrict c, global const float *restrict a,
                 global const float *restrict b, int m, int n, int k) {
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
            const int row = top + at / BK, p = depth + at % BK;
            a_tile[at % BK][at / BK] = row < m && p < k ? a[(size_t)row * k + p] : 0.0f;
        }
        for (int at = item; at < BK * BN / 4; at += THREADS) {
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
            if (row < m && column < n) store_up_to(c + (size_t)row * n + column, n - column, sum[r][v]);
        }
    }
}
