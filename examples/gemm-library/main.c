/* Reads shapes as lines of M,N,K,TB, and checks and times the library's gemm on each. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void gemm(float *c, const float *a, const float *b, const float *bias, int m, int n, int k,
          int batch, int ta, int tb, int epilogue);
int fleet_gemm_variant(long long m, long long n, long long k, long long batch, long long ta,
                       long long tb, long long epilogue);

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Small whole numbers, so that every sum is exact. */
static float *filled(int count) {
    float *values = malloc(count * sizeof *values);
    for (int i = 0; i < count; i++) values[i] = rand() % 7 - 3;
    return values;
}

int main(void) {
    char line[100];
    int m, n, k, tb, wrong = 0;
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "%d,%d,%d,%d", &m, &n, &k, &tb) != 4) continue;
        float *a = filled(m * k), *b = filled(k * n), *c = filled(m * n);
        int calls = 0, errors = 0;
        const double start = now();
        do gemm(c, a, b, NULL, m, n, k, 1, 0, tb, 0);
        while (++calls, now() - start < 0.01);
        const double gflops = 2e-9 * m * n * k * calls / (now() - start);
        for (int i = 0; i < m; i++)
            for (int j = 0; j < n; j++) {
                float sum = 0;
                for (int p = 0; p < k; p++) sum += a[i * k + p] * b[tb ? j * k + p : p * n + j];
                errors += c[i * n + j] != sum;
            }
        printf("M=%-3d N=%-3d K=%-3d TB=%d  variant %d  %5.1f GFLOP/s  %s\n", m, n, k, tb,
               fleet_gemm_variant(m, n, k, 1, 0, tb, 0), gflops, errors ? "WRONG" : "correct");
        wrong += errors > 0;
        free(a), free(b), free(c);
    }
    return wrong > 0;
}
