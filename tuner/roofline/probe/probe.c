#define WIDE 1
#include "simd.h"

#if defined __aarch64__ /* It has twice the pipes to fill. */
#undef CHAINS
#define CHAINS 24
#endif

void probe(float *y, const float *x, int n, int rows, int turns, float one, float zero) {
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
