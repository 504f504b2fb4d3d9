/* C = A B for row-major single-precision matrices of any size.
 *
 * B is packed KC x NC at a time and A MC x KC at a time, into panels that the tile reads in
 * order. Panels are padded with zeros, so only the store of a tile has to know about edges. */
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#if WIDE && defined __AVX512F__
#define LANES 16
#elif WIDE && defined __AVX__
#define LANES 8
#else
#define LANES 4
#endif

#define NR (NV * LANES)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define ROUND_UP(n, step) (((n) + (step) - 1) / (step) * (step))
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(times) PRAGMA(GCC unroll times)

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static void pack_a(float *restrict to, const float *a, ptrdiff_t stride, int rows, int depth) {
    for (int i = 0; i < rows; i += MR, a += MR * stride)
        if (i + MR <= rows)
            for (int p = 0; p < depth; p++) {
                UNROLLED(MR)
                for (int r = 0; r < MR; r++) *to++ = a[r * stride + p];
            }
        else
            for (int p = 0; p < depth; p++)
                for (int r = 0; r < MR; r++) *to++ = i + r < rows ? a[r * stride + p] : 0;
}

static void pack_b(float *restrict to, const float *b, ptrdiff_t stride, int columns, int depth) {
    int whole = columns / NR * NR;
    for (int p = 0; p < depth; p++, b += stride, to += NR) {
        for (int j = 0; j < whole; j += NR) {
            UNROLLED(NV)
            for (int v = 0; v < NV; v++)
                ((vector *)(to + (ptrdiff_t)j * depth))[v] = ((const vector *)(b + j))[v];
        }
        if (whole < columns) {
            float *edge = to + (ptrdiff_t)whole * depth;
            memset(edge, 0, NR * sizeof *edge);
            memcpy(edge, b + whole, (columns - whole) * sizeof *edge);
        }
    }
}

/* One MR x NR tile of C, summed in registers. Out of line, so that nothing competes for them. */
__attribute__((noinline)) static void tile(float *restrict c, ptrdiff_t stride, const float *a,
                                           const float *b, int depth, int accumulate) {
    vector sum[MR][NV];
    UNROLLED(MR)
    for (int r = 0; r < MR; r++) {
        __builtin_prefetch(c + r * stride, 1);
        __builtin_prefetch(c + r * stride + NR - 1, 1);
        UNROLLED(NV)
        for (int v = 0; v < NV; v++) sum[r][v] = (vector){0};
    }
    UNROLLED(UNROLL)
    for (int p = 0; p < depth; p++, a += MR, b += NR) {
        UNROLLED(MR)
        for (int r = 0; r < MR; r++) {
            UNROLLED(NV)
            for (int v = 0; v < NV; v++) sum[r][v] += a[r] * ((const vector *)b)[v];
        }
    }
    UNROLLED(MR)
    for (int r = 0; r < MR; r++) {
        vector *row = (vector *)(c + r * stride);
        UNROLLED(NV)
        for (int v = 0; v < NV; v++) {
            if (accumulate) sum[r][v] += row[v];
            row[v] = sum[r][v];
        }
    }
}

static void block(float *c, ptrdiff_t stride, const float *a, const float *b, int rows,
                  int columns, int depth, int accumulate) {
    for (int j = 0; j < columns; j += NR)
        for (int i = 0; i < rows; i += MR) {
            float *corner = c + i * stride + j;
            const float *a_panel = a + (ptrdiff_t)i * depth, *b_panel = b + (ptrdiff_t)j * depth;
            if (i + MR <= rows && j + NR <= columns) {
                tile(corner, stride, a_panel, b_panel, depth, accumulate);
                continue;
            }
            float edge[MR][NR];
            tile(&edge[0][0], NR, a_panel, b_panel, depth, 0);
            for (int r = 0; r < MIN(MR, rows - i); r++)
                for (int s = 0; s < MIN(NR, columns - j); s++)
                    corner[r * stride + s] = edge[r][s] + (accumulate ? corner[r * stride + s] : 0);
        }
}

void gemm(float *c, const float *a, const float *b, int m, int n, int k) {
    if (m <= 0 || n <= 0) return;
    if (k <= 0) {
        memset(c, 0, (size_t)m * n * sizeof *c);
        return;
    }
    size_t a_floats = ROUND_UP((size_t)ROUND_UP(MIN(m, MC), MR) * MIN(k, KC), 16);
    size_t b_floats = ROUND_UP((size_t)ROUND_UP(MIN(n, NC), NR) * MIN(k, KC), 16);
    char *memory = malloc((a_floats + b_floats) * sizeof(float) + 64);
    if (!memory) abort();
    float *packed_a = (float *)(memory + (-(size_t)memory & 63)), *packed_b = packed_a + a_floats;

    for (ptrdiff_t j = 0; j < n; j += NC)
        for (ptrdiff_t p = 0; p < k; p += KC) {
            int columns = MIN(NC, n - j), depth = MIN(KC, k - p);
            pack_b(packed_b, b + p * n + j, n, columns, depth);
            for (ptrdiff_t i = 0; i < m; i += MC) {
                int rows = MIN(MC, m - i);
                pack_a(packed_a, a + i * k + p, k, rows, depth);
                block(c + i * n + j, n, packed_a, packed_b, rows, columns, depth, p > 0);
            }
        }
    free(memory);
}
