/* Sums of rows: by one item, by one group, or by PARTS groups and a second launch.
 * Each run of a thousand terms is summed apart, to keep rounding small. */
#include "vectors.h"

#define SERIAL 0
#define PRIVATISED 1
#define SPLIT 2
#define RUN 1024
#if METHOD != SPLIT
#define PARTS 1
#endif
#define ARGUMENTS global float *y, global const float *x, global float *partial, int rows, int length

float in_order(global const float *x, long count) {
    float total = 0, lost = 0;
    for (long done = 0; done < count;) {
        float sum = lost;
        for (const long end = min(count, done + RUN); done < end; done++) sum += x[done];
        const float before = total;
        total += sum, lost = sum - (total - before);
    }
    return total;
}

kernel void finish(ARGUMENTS) {
    y[get_group_id(0)] = in_order(partial + get_group_id(0) * PARTS, PARTS);
}

kernel void reduce(ARGUMENTS) {
    const size_t row = get_group_id(0), part = get_group_id(1);
    x += row * length;
#if METHOD == SERIAL
    y[row] = in_order(x, length);
#else
    local float cells[BLOCK];
    const long share = ((length + 3L) / 4 + PARTS - 1) / PARTS * 4;
    const long end = min((long)length, (long)(part + 1) * share);
    float4 total = 0.0f;
    for (long at = part * share + 4 * get_local_id(0); at < end;) {
        float4 sum[SUMS];
        UNROLLED(SUMS)
        for (int i = 0; i < SUMS; i++) sum[i] = 0.0f;
        for (int turn = 0; turn < RUN && at < end; turn++) {
            UNROLLED(SUMS)
            for (int i = 0; i < SUMS; i++, at += 4 * BLOCK)
                if (at < end) sum[i] += load_up_to(x + at, end - at);
        }
        UNROLLED(SUMS)
        for (int i = 0; i < SUMS; i++) total += sum[i];
    }
    const float sum = sum_among(cells, get_local_id(0), BLOCK, sum_of(total));
    if (get_local_id(0) == 0) (PARTS > 1 ? partial : y)[row * PARTS + part] = sum;
#endif
}
