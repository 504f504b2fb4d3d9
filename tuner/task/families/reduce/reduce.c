/* Sums of rows. Each run of a few thousand terms is summed apart, to keep rounding small. */
#include "simd.h"

#define SERIAL 0
#define PRIVATISED 1
#define SPLIT 2
#define RUN 1024
#if METHOD != SPLIT
#define PARTS 1
#endif

static double sum_up(const float *x, ptrdiff_t count) {
    double total = 0;
    ptrdiff_t done = 0;
#if METHOD != SERIAL
    const ptrdiff_t turns = count / (SUMS * LANES);
    const ptrdiff_t apart = STREAMS ? turns : 1, step = STREAMS ? 1 : SUMS;
    for (ptrdiff_t first = 0; first < turns; first += RUN) {
        vector sum[SUMS] = {0};
        for (ptrdiff_t turn = first, end = MIN(turns, first + RUN); turn < end; turn++) {
            UNROLLED(SUMS)
            for (int i = 0; i < SUMS; i++) sum[i] += ((const vector *)x)[turn * step + i * apart];
        }
        UNROLLED(SUMS)
        for (int i = 0; i < SUMS; i++) total += sum_of(sum[i]);
    }
    done = turns * SUMS * LANES;
#endif
    while (done < count) {
        float sum = 0;
        for (const ptrdiff_t end = MIN(count, done + RUN); done < end; done++) sum += x[done];
        total += sum;
    }
    return total;
}

void reduce(float *y, const float *x, float *partial, int rows, int length) {
    const ptrdiff_t share = ROUND_UP(CEIL((ptrdiff_t)length, PARTS), 16);
    IN_PARALLEL(workers_for((double)rows * length / 8) > 1)
    for (ptrdiff_t part = 0; part < (ptrdiff_t)rows * PARTS; part++) {
        const ptrdiff_t first = MIN(length, part % PARTS * share);
        (PARTS > 1 ? partial : y)[part] = sum_up(x + part / PARTS * length + first, MIN(share, length - first));
    }
    for (ptrdiff_t row = 0; PARTS > 1 && row < rows; row++) y[row] = sum_up(partial + row * PARTS, PARTS);
}
