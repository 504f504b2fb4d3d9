#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

int gemm(float *c, const float *a, const float *b, int n);

enum { MOST = 200 };
static float a[MOST * MOST], b[MOST * MOST], c[MOST * MOST];

static int fail(const char *what) {
    printf("FAILED: %s\n", what);
    return 1;
}

/* The inputs are small whole numbers, so every order of summing gives the same. */
static int test(int n) {
    if (gemm(c, a, b, n)) return fail("a NaN was found where there is none");
    for (int i = 0; i < n * n; i++) {
        float sum = 0;
        for (int p = 0; p < n; p++) sum += a[i / n * n + p] * b[p * n + i % n];
        if (c[i] != sum) return fail("the product is wrong");
    }
    a[0] = NAN;
    return gemm(c, a, b, n) == n ? 0 : fail("a row of NaNs went unnoticed");
}

static int bench(void) {
    double best_ms = 1e9;
    for (int turn = 0; turn < 8; turn++) {
        struct timespec from, to;
        clock_gettime(CLOCK_MONOTONIC, &from);
        gemm(c, a, b, MOST);
        clock_gettime(CLOCK_MONOTONIC, &to);
        double ms = 1e3 * (to.tv_sec - from.tv_sec) + 1e-6 * (to.tv_nsec - from.tv_nsec);
        if (ms < best_ms) best_ms = ms;
    }
    printf("the best of 8 took %.4f ms\n", best_ms);
    return 0;
}

int main(int count, char **words) {
    for (int i = 0; i < MOST * MOST; i++) a[i] = i % 7 - 3, b[i] = i % 5 - 2;
    return count > 1 && !strcmp(words[1], "test") ? test(71) : bench();
}
