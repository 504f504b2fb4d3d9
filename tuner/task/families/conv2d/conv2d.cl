/* A convolution in which each item sums MR pixels by NV vectors of filters.
 *
 * Direct: it reads the image and the filters itself. Implicit: its group gathers them into local
 * tiles BK deep, as for a matrix product. */
#include "vectors.h"

#define BM (MR * TY)
#define BN (4 * NV * TX)

/* Where a tap of a pixel's window lies in x, or -1 outside the image. */
#define TAP_AT(pixel, tap) tap_at(pixel, tap, h, w, s, stride, dilation, pad, oh, ow)
long tap_at(int pixel, int tap, int h, int w, int s, int stride, int dilation, int pad, int oh, int ow) {
    const int row = pixel / ow % oh * stride - pad + tap / s * dilation;
    const int column = pixel % ow * stride - pad + tap % s * dilation;
    if (row < 0 || row >= h || column < 0 || column >= w) return -1;
    return ((long)(pixel / ow / oh) * h + row) * w + column;
}

__attribute__((reqd_work_group_size(TX, TY, 1)))
kernel void conv2d(global float *restrict y, global const float *restrict x,
                   global const float *restrict filters, int batch, int h, int w, int c, int f,
                   int r, int s, int stride, int dilation, int pad, int oh, int ow) {
    const int tx = get_local_id(0), ty = get_local_id(1), pixels = batch * oh * ow;
    const int top = get_group_id(1) * BM, left = get_group_id(0) * BN;
    float4 sum[MR][NV];
    UNROLLED(MR)
    for (int i = 0; i < MR; i++) {
        UNROLLED(NV)
        for (int v = 0; v < NV; v++) sum[i][v] = 0.0f;
    }

#if IMPLICIT
    local float x_tile[BK][BM + 1];
    local float4 f_tile[BK][BN / 4];
    for (int depth = 0, k = r * s * c; depth < k; depth += BK) {
        for (int at = ty * TX + tx; at < BM * BK; at += TX * TY) {
            const int pixel = top + at / BK, p = depth + at % BK;
            const long from = pixel < pixels && p < k ? TAP_AT(pixel, p / c) : -1;
            x_tile[at % BK][at / BK] = from < 0 ? 0.0f : x[from * c + p % c];
        }
        for (int at = ty * TX + tx; at < BK * BN / 4; at += TX * TY) {
            const int p = depth + at / (BN / 4), column = left + 4 * (at % (BN / 4));
            float4 value = 0.0f;
            if (p < k && column < f) value = load_up_to(filters + (size_t)p * f + column, f - column);
            f_tile[at / (BN / 4)][at % (BN / 4)] = value;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int p = 0; p < BK; p++) {
            UNROLLED(NV)
            for (int v = 0; v < NV; v++) {
                UNROLLED(MR)
                for (int i = 0; i < MR; i++) sum[i][v] += x_tile[p][ty * MR + i] * f_tile[p][v * TX + tx];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#else
    for (int tap = 0; tap < r * s; tap++) {
        long from[MR];
        UNROLLED(MR)
        for (int i = 0; i < MR; i++) {
            const int pixel = top + ty * MR + i;
            from[i] = pixel < pixels ? TAP_AT(pixel, tap) * c : -1;
        }
        for (int channel = 0; channel < c; channel++) {
            global const float *row = filters + ((size_t)tap * c + channel) * f;
            UNROLLED(NV)
            for (int v = 0; v < NV; v++) {
                const int column = left + 4 * (v * TX + tx);
                const float4 weights = column < f ? load_up_to(row + column, f - column) : 0.0f;
                UNROLLED(MR)
                for (int i = 0; i < MR; i++) sum[i][v] += (from[i] < 0 ? 0.0f : x[from[i] + channel]) * weights;
            }
        }
    }
#endif

    UNROLLED(MR)
    for (int i = 0; i < MR; i++) {
        UNROLLED(NV)
        for (int v = 0; v < NV; v++) {
            const int pixel = top + ty * MR + i, column = left + 4 * (v * TX + tx);
            if (pixel < pixels && column < f)
                store_up_to(y + (size_t)pixel * f + column, f - column, sum[i][v]);
        }
    }
}
