/* TX items share a row, and a group has TY rows. */
#include "vectors.h"

__attribute__((reqd_work_group_size(TX, TY, 1)))
kernel void rms_norm(global float *restrict y, global const float *restrict x,
                     global const float *restrict weight, int rows, int width, float epsilon) {
    local float cells[TY][TX];
    const size_t row = get_group_id(0) * TY + get_local_id(1);
    const int me = get_local_id(0), end = row < rows ? width : 0;
    x += row * end, y += row * end;

    float4 total = 0.0f;
    for (long at = 4 * me; at < end;) {  /* In runs, to keep rounding small. */
        float4 sum[SUMS];
        UNROLLED(SUMS)
        for (int i = 0; i < SUMS; i++) sum[i] = 0.0f;
        for (int turn = 0; turn < 1024 && at < end; turn++) {
            UNROLLED(SUMS)
            for (int i = 0; i < SUMS; i++, at += 4 * TX) {
                const float4 value = at < end ? load_up_to(x + at, end - at) : 0.0f;
                sum[i] += value * value;
            }
        }
        UNROLLED(SUMS)
        for (int i = 0; i < SUMS; i++) total += sum[i];
    }
    const float squares = sum_among(cells[get_local_id(1)], me, TX, sum_of(total));
    const float scale = rsqrt(squares / width + epsilon);
    for (long at = 4 * me; at < end; at += 4 * TX)
        store_up_to(y + at, end - at, load_up_to(x + at, end - at) * scale * load_up_to(weight + at, end - at));
}
