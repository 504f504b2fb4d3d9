/* C = A B for a batch of row-major single-precision matrices of any size.
 *
 * B is taken KC x NC at a time and A MC x KC at a time. Each is packed, or else read where it lies,
 * which is better when it is used only a few times. Threads share C out in rectangles. */
#ifndef FUSED
#define FUSED 1
#endif
#ifndef MC
#define MC 96
#endif
#ifndef PREFETCH
#define PREFETCH 0
#endif
#if PREFETCH
#define TILE_PREFETCH PREFETCH
#endif
#include "tile.h"

#define DOT_ROWS MIN(MR, 4)
#define DOT_COLUMNS (NV + 1)
#define DOT_DEPTH 16384 /* A longer sum is taken in parts, or its rounding would grow with it. */

/* Element (i, j) is at[i * down + j * across]. One of the two is 1. */
typedef struct { const float *at; ptrdiff_t down, across; } Matrix;

INLINE Matrix from(Matrix m, ptrdiff_t i, ptrdiff_t j) {
    return (Matrix){m.at + i * m.down + j * m.across, m.down, m.across};
}

/* to[j * to_stride + i] = at[i * stride + j] */
static void turn(float *restrict to, ptrdiff_t to_stride, const float *at, ptrdiff_t stride,
                 int rows, int columns) {
    int i = 0;
    for (; i + 4 <= rows; i += 4) {
        const float *r0 = at + i * stride, *r1 = r0 + stride, *r2 = r1 + stride, *r3 = r2 + stride;
        int j = 0;
        for (; j + 4 <= columns; j += 4) {
            const quad w = *(const quad *)(r0 + j), x = *(const quad *)(r1 + j);
            const quad y = *(const quad *)(r2 + j), z = *(const quad *)(r3 + j);
            const quad wx0 = {w[0], x[0], w[1], x[1]}, wx2 = {w[2], x[2], w[3], x[3]};
            const quad yz0 = {y[0], z[0], y[1], z[1]}, yz2 = {y[2], z[2], y[3], z[3]};
            float *corner = to + j * to_stride + i;
            *(quad *)corner = (quad){wx0[0], wx0[1], yz0[0], yz0[1]};
            *(quad *)(corner + to_stride) = (quad){wx0[2], wx0[3], yz0[2], yz0[3]};
            *(quad *)(corner + 2 * to_stride) = (quad){wx2[0], wx2[1], yz2[0], yz2[1]};
            *(quad *)(corner + 3 * to_stride) = (quad){wx2[2], wx2[3], yz2[2], yz2[3]};
        }
        for (; j < columns; j++) *(quad *)(to + j * to_stride + i) = (quad){r0[j], r1[j], r2[j], r3[j]};
    }
    for (; i < rows; i++)
        for (int j = 0; j < columns; j++) to[j * to_stride + i] = at[i * stride + j];
}

static void pack_a(float *restrict to, ptrdiff_t stride, Matrix a, int rows, int depth) {
    if (a.across != 1) turn(to, stride, a.at, a.across, depth, rows);
    else for (int i = 0; i < rows; i++) memcpy(to + i * stride, a.at + i * a.down, depth * sizeof *to);
}

static void pack_b(float *restrict to, Matrix b, int columns, int depth) {
    if (b.across == 1) {
        pack_panels(to, b.at, b.down, columns, depth);
        return;
    }
    for (int j = 0; j < columns; j += NR, to += (ptrdiff_t)NR * depth) {
        if (columns - j < NR) memset(to, 0, (size_t)NR * depth * sizeof *to);
        turn(to, NR, b.at + j * b.across, b.across, MIN(NR, columns - j), depth);
    }
}

static void by_tiles(float *c, ptrdiff_t stride, Matrix a, Matrix b, int m, int n, int k, Finish last) {
    const int most_rows = ROUND_UP(MC, MR), most_columns = ROUND_UP(NC, NR);
    /* Equal steps: a short last one would pay for loading and storing C, and do little. */
    const int most_depth = CEIL(k, CEIL(k, KC));
    const int packs_a = PACK_A || a.across != 1, packs_b = PACK_B || b.across != 1;
    /* Rows of A are an odd number of cache lines apart, so that they do not evict each other. */
    const ptrdiff_t a_stride = ROUND_UP(most_depth, 16) | 16;
    const size_t a_floats = packs_a * MIN(m, most_rows) * a_stride;
    const size_t b_columns = packs_b ? ROUND_UP(MIN(n, most_columns), NR) : NR;
    float *const packed_a = working_space(a_floats + b_columns * most_depth);
    float *const packed_b = packed_a + a_floats;

    for (ptrdiff_t j = 0; j < n; j += most_columns)
        for (ptrdiff_t p = 0; p < k; p += most_depth) {
            const int columns = MIN(most_columns, n - j), depth = MIN(most_depth, k - p);
            const int in_place = packs_b ? 0 : columns / NR * NR;
            if (in_place < columns) pack_b(packed_b, from(b, p, j + in_place), columns - in_place, depth);
            for (ptrdiff_t i = 0; i < m; i += most_rows) {
                const int rows = MIN(most_rows, m - i);
                Tile t = {.c_stride = stride, .depth = depth, .a = from(a, i, p).at, .a_stride = a.down};
                if (packs_a) {
                    pack_a(packed_a, a_stride, from(a, i, p), rows, depth);
                    t.a = packed_a, t.a_stride = a_stride;
                }
                for (ptrdiff_t at = 0; at < columns; at += NR) {
                    t.c = c + i * stride + j + at;
                    t.b = at < in_place ? from(b, p, j + at).at : packed_b + (at - in_place) * depth;
                    t.b_stride = at < in_place ? b.down : NR;
                    t.finish.accumulate = p > 0;
                    if (p + depth == k && last.bias)
                        t.finish.bias = last.bias + j + at, t.finish.relu = last.relu;
                    strip(t, rows, MIN(NR, columns - at));
                }
            }
        }
}

/* Where both lie along the sum, as activations and weights do, vectors run along it too. */
INLINE void dots(const int rows, const int columns, float *c, ptrdiff_t stride, Matrix a, Matrix b,
                 int k, Finish last, ptrdiff_t j, ptrdiff_t apart) {
    vector sum[DOT_ROWS][DOT_COLUMNS] = {0};
    int p = 0;
    for (; p + LANES <= k; p += LANES) {
        WHOLLY_UNROLLED(16)
        for (int s = 0; s < columns; s++) {
            const float *column = b.at + (j + s * apart) * b.across + p;
            if (PREFETCH) __builtin_prefetch(column + 8 * PREFETCH);
            WHOLLY_UNROLLED(4)
            for (int r = 0; r < rows; r++)
                sum[r][s] += *(const vector *)(a.at + r * a.down + p) * *(const vector *)column;
        }
    }
    WHOLLY_UNROLLED(4)
    for (int r = 0; r < rows; r++) {
        float *const row = c + r * stride + j;
        WHOLLY_UNROLLED(16)
        for (int s = 0; s < columns; s++)
            row[s * apart] = sum_of(sum[r][s]) + (last.accumulate ? row[s * apart] : 0);
    }
    if (p < k || last.bias)
        for (int r = 0; r < rows; r++)
            for (ptrdiff_t s = j; s < j + columns * apart; s += apart) {
                float value = c[r * stride + s];
                for (int q = p; q < k; q++) value += a.at[r * a.down + q] * b.at[s * b.across + q];
                c[r * stride + s] = finished(value, last, s);
            }
}

static void by_dots(float *c, ptrdiff_t stride, Matrix a, Matrix b, int m, int n, int k, Finish last) {
    for (ptrdiff_t top = 0; top < m; top += MC) {
        const ptrdiff_t end = MIN(m, top + MC);
        /* The columns that are taken together lie far apart, so that each is one long stream. */
        const ptrdiff_t apart = n / DOT_COLUMNS;
        ptrdiff_t j = 0, i;
        for (; j < apart; j++) {
            for (i = top; i + DOT_ROWS <= end; i += DOT_ROWS)
                dots(DOT_ROWS, DOT_COLUMNS, c + i * stride, stride, from(a, i, 0), b, k, last, j, apart);
            for (; i < end; i++) dots(1, DOT_COLUMNS, c + i * stride, stride, from(a, i, 0), b, k, last, j, apart);
        }
        for (j *= DOT_COLUMNS; j < n; j++)
            for (i = top; i < end; i++) dots(1, 1, c + i * stride, stride, from(a, i, 0), b, k, last, j, 1);
    }
}

static void multiply(float *c, ptrdiff_t stride, Matrix a, Matrix b, int m, int n, int k, Finish last) {
    const Finish fused = FUSED && k ? last : (Finish){0};
    if (!k) for (int i = 0; i < m; i++) memset(c + i * stride, 0, n * sizeof *c);
    else if (!PACK_B && b.across != 1 && a.across == 1)
        for (ptrdiff_t p = 0; p < k; p += DOT_DEPTH) {
            Finish part = k - p <= DOT_DEPTH ? fused : (Finish){0};
            part.accumulate = p > 0;
            by_dots(c, stride, from(a, 0, p), from(b, p, 0), m, n, MIN(k - p, DOT_DEPTH), part);
        }
    else by_tiles(c, stride, a, b, m, n, k, fused);
    if (last.bias && !fused.bias)
        for (int i = 0; i < m; i++, c += stride)
            for (int j = 0; j < n; j++) c[j] = finished(c[j], last, j);
}

void gemm(float *c, const float *a, const float *b, const float *bias, int m, int n, int k,
          int batch, int ta, int tb, int epilogue) {
    if (m <= 0 || n <= 0 || batch <= 0) return;
    const int workers = workers_for(((double)m * n / 50 + (m + n) / 4.0) * k * batch);
    /* Each matrix is cut into as many parts as makes the shares equal, as near square as can be. */
    int parts = 1, down = 1;
    while ((size_t)parts * batch % workers && (size_t)parts * batch < 8 * workers) parts++;
    for (int cuts = 2; cuts <= parts; cuts++)
        if (parts % cuts == 0 && m / cuts + n / (parts / cuts) < m / down + n / (parts / down))
            down = cuts;
    const int across = parts / down;
    const ptrdiff_t height = ROUND_UP(CEIL(m, down), MR), width = ROUND_UP(CEIL(n, across), NR);

    IN_PARALLEL(workers > 1)
    for (ptrdiff_t part = 0; part < (ptrdiff_t)parts * batch; part++) {
        const ptrdiff_t which = part / parts, i = part % parts / across * height, j = part % across * width;
        const Matrix left = {a + which * m * k, ta ? 1 : k, ta ? m : 1};
        const Matrix right = {b + which * k * n, tb ? 1 : n, tb ? k : 1};
        const Finish last = {0, epilogue > 1, epilogue ? bias + j : NULL};
        if (i < m && j < n)
            multiply(c + (which * m + i) * n + j, n, from(left, i, 0), from(right, 0, j),
                     MIN(height, m - i), MIN(width, n - j), k, last);
    }
}
