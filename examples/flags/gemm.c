#include <math.h>
#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))

/* C = A B for n x n matrices, a tile at a time. Returns how many values of C are not numbers. */
int gemm(float *restrict c, const float *restrict a, const float *restrict b, int n) {
    memset(c, 0, sizeof *c * n * n);
    for (int depth = 0; depth < n; depth += TILE)
        for (int left = 0; left < n; left += TILE)
            for (int i = 0; i < n; i++)
                for (int p = depth; p < MIN(n, depth + TILE); p++)
                    for (int j = left, end = MIN(n, left + TILE); j < end; j++)
                        c[i * n + j] += a[i * n + p] * b[p * n + j];
    int bad = 0;
    for (int i = 0; i < n * n; i++) bad += isnan(c[i]) != 0;
    return bad;
}
