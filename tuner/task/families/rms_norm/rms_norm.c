/* Two passes over each row, of which the second finds it in the cache. */
#include <math.h>
#include <stdint.h>

#include "simd.h"

static float sum_of_squares(const float *x, int width) {
    double total = 0;
    int at = 0;
    while (at + SUMS * LANES <= width) {  /* In runs, to keep rounding small. */
        vector sum[SUMS] = {0};
        for (int turn = 0; turn < 1024 && at + SUMS * LANES <= width; turn++, at += SUMS * LANES) {
            UNROLLED(SUMS)
            for (int i = 0; i < SUMS; i++) sum[i] += ((const vector *)(x + at))[i] * ((const vector *)(x + at))[i];
        }
        UNROLLED(SUMS)
        for (int i = 0; i < SUMS; i++) total += sum_of(sum[i]);
    }
    for (; at < width; at++) total += x[at] * x[at];
    return total;
}

static void normalise(float *y, const float *x, const float *weight, int width, float epsilon) {
    const float scale = 1 / sqrtf(sum_of_squares(x, width) / width + epsilon);
    int at = 0;
    /* A store past the cache has to be aligned. */
    for (; BYPASS && at < width && (uintptr_t)(y + at) % sizeof(vector); at++)
        y[at] = x[at] * scale * weight[at];
    for (; at + LANES <= width; at += LANES) {
        if (PREFETCH) __builtin_prefetch(x + width + at);
        const vector value = *(const vector *)(x + at) * scale * *(const vector *)(weight + at);
        if (BYPASS) STORE_PAST_CACHE(y + at, value);
        else *(vector *)(y + at) = value;
    }
    for (; at < width; at++) y[at] = x[at] * scale * weight[at];
}

void rms_norm(float *y, const float *x, const float *weight, int rows, int width, float epsilon) {
    const int workers = workers_for((double)rows * width / 3);
    IN_PARALLEL(workers > 1)
    for (ptrdiff_t part = 0; part < workers; part++) {
        for (ptrdiff_t row = rows * part / workers; row < rows * (part + 1) / workers; row++)
            normalise(y + row * width, x + row * width, weight, width, epsilon);
        if (BYPASS) FINISH_STORES();
    }
}
