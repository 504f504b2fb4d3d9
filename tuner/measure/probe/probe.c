#define WIDE 1
#include "simd.h"

#if defined __aarch64__ /* It has twice the pipes to fill. */
#undef CHAINS
#define CHAINS 24
#endif

/* A few long streams at a time, which is what a CPU's prefetchers follow best. Four get help. */
static void sum_along(float *y, const float *x, ptrdiff_t n, int rows) {
    const int parts = omp_get_max_threads();
    IN_PARALLEL(1)
    for (int part = 0; part < parts; part++) {
        const ptrdiff_t first = n / LANES * part / parts, end = n / LANES * (part + 1) / parts;
        for (int row = 0; row < rows; row += STREAMS)
            for (ptrdiff_t at = first; at < end; at++) {
                vector sum = row ? ((vector *)y)[at] : (vector){0};
                UNROLLED(STREAMS)
                for (int i = 0; i < STREAMS; i++) {
                    const vector *const from = (const vector *)(x + (row + i) * n) + at;
                    if (STREAMS == 4) __builtin_prefetch((const char *)from + 2048);
                    sum += *from;
                }
                ((vector *)y)[at] = sum;
            }
    }
}

/* Reads and writes may have a path each, so a copy can move more than a sum. */
static void copy(float *y, const float *x, ptrdiff_t n) {
    const int parts = omp_get_max_threads();
    const ptrdiff_t apart = n / STREAMS, turns = apart / 16;
    IN_PARALLEL(1)
    for (int part = 0; part < parts; part++) {
        for (ptrdiff_t turn = turns * part / parts; turn < turns * (part + 1) / parts; turn++)
            for (ptrdiff_t line = 16 * turn; line < n; line += apart)
                for (int lane = 0; lane < 16; lane += LANES) {
                    const vector value = *(const vector *)(x + line + lane);
                    STORE_PAST_CACHE(y + line + lane, value);
                }
        FINISH_STORES();
    }
}

void probe(float *y, const float *x, int n, int rows, int turns, float one, float zero) {
    if (!turns && (rows == 1 || rows % STREAMS == 0)) {
        if (rows == 1) copy(y, x, n);
        else sum_along(y, x, n, rows);
        return;
    }
    IN_PARALLEL(1)
    for (int at = 0; at < n; at += CHAINS * LANES) {
        vector sum[CHAINS] = {0};
        for (int row = 0; row < rows; row++) {
            UNROLLED(CHAINS)
            for (int i = 0; i < CHAINS; i++) sum[i] += ((const vector *)(x + (size_t)row * n + at))[i];
        }
        for (int turn = 0; turn < turns; turn++) {
            UNROLLED(CHAINS)
            for (int i = 0; i < CHAINS; i++) sum[i] = sum[i] * one + zero;
        }
        UNROLLED(CHAINS)
        for (int i = 0; i < CHAINS; i++) ((vector *)(y + at))[i] = sum[i];
    }
}
