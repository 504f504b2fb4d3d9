/* TX items share MR rows, and take 16 weights of each at a time. A group has TY such sets. */
#include "vectors.h"

__attribute__((reqd_work_group_size(TX, TY, 1)))
kernel void matvec(global float *restrict y, global const char *restrict w,
                   global const float *restrict scales, global const float *restrict x, int rows,
                   int width) {
    local float cells[TY][MR][TX];
    const size_t top = (get_group_id(0) * TY + get_local_id(1)) * MR, groups = (width + 31L) / 32;
    const int me = get_local_id(0);
    float4 sum[MR];
    UNROLLED(MR)
    for (int r = 0; r < MR; r++) sum[r] = 0.0f;

    long at = 16 * me;
    for (; at + 16 <= width; at += 16 * TX) {
        const float16 part = vload16(0, x + at);
        UNROLLED(MR)
        for (int r = 0; r < MR; r++) {
            const size_t row = min(top + r, (size_t)rows - 1);
            const float16 terms = convert_float16(vload16(0, w + row * width + at)) * part;
            const float8 folded = terms.lo + terms.hi;
            sum[r] += scales[row * groups + at / 32] * (folded.lo + folded.hi);
        }
    }
    for (; at < width; at++) {
        UNROLLED(MR)
        for (int r = 0; r < MR; r++) {
            const size_t row = min(top + r, (size_t)rows - 1);
            sum[r].x += scales[row * groups + at / 32] * w[row * width + at] * x[at];
        }
    }

    UNROLLED(MR)
    for (int r = 0; r < MR; r++) cells[get_local_id(1)][r][me] = sum_of(sum[r]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = me; r < MR && top + r < rows; r += TX) {
        float total = 0;
        for (int item = 0; item < TX; item++) total += cells[get_local_id(1)][r][item];
        y[top + r] = total;
    }
}
