/* The inner loops of a matrix product: MR rows by NV vectors of C, summed in registers. */
#pragma once
#include "simd.h"

#define NR (NV * LANES)

/* How sums are stored: added to what is there or not, then with a bias if any, and clamped. */
typedef struct { int accumulate, relu; const float *bias; } Finish;

typedef struct {
    float *c;
    const float *a, *b;
    ptrdiff_t c_stride, a_stride, b_stride;
    int depth;
    Finish finish;
} Tile;

INLINE float finished(float value, Finish finish, ptrdiff_t column) {
    if (finish.bias) value += finish.bias[column];
    return finish.relu && value < 0 ? 0 : value;
}

INLINE void tile(const int rows, const int vectors, const Tile *t) {
    typedef int mask __attribute__((vector_size(4 * LANES)));
    const ptrdiff_t a_stride = t->a_stride, b_stride = t->b_stride, c_stride = t->c_stride;
    const float *a = t->a, *b = t->b;
    float *const c = t->c;
    vector sum[MR][NV];
    WHOLLY_UNROLLED(MR)
    for (int r = 0; r < rows; r++) {
        __builtin_prefetch(c + r * c_stride, 1);
        __builtin_prefetch(c + r * c_stride + vectors * LANES - 1, 1);
        WHOLLY_UNROLLED(NV)
        for (int v = 0; v < vectors; v++) sum[r][v] = (vector){0};
    }
    UNROLLED(UNROLL)
    for (ptrdiff_t p = 0, depth = t->depth; p < depth; p++, b += b_stride) {
#ifdef TILE_PREFETCH
        __builtin_prefetch(b + TILE_PREFETCH);
#endif
        vector right[NV];
        WHOLLY_UNROLLED(NV)
        for (int v = 0; v < vectors; v++) right[v] = ((const vector *)b)[v];
        WHOLLY_UNROLLED(MR)
        for (int r = 0; r < rows; r++) {
            const float left = (a + r * a_stride)[p];
            WHOLLY_UNROLLED(NV)
            for (int v = 0; v < vectors; v++) {
                vector next = sum[r][v] + left * right[v];
                SETTLE(next);
                sum[r][v] = next;
            }
        }
    }
    const Finish finish = t->finish;
    WHOLLY_UNROLLED(MR)
    for (int r = 0; r < rows; r++) {
        vector *row = (vector *)(c + r * c_stride);
        WHOLLY_UNROLLED(NV)
        for (int v = 0; v < vectors; v++) {
            vector value = sum[r][v];
            if (finish.accumulate) value += row[v];
            if (finish.bias) value += ((const vector *)finish.bias)[v];
            if (finish.relu) value = (vector)((mask)value & ~(value < 0));
            row[v] = value;
        }
    }
}

/* Each out of line, so that nothing competes for its registers. */
#define TILE_OF(name, rows, vectors) \
    __attribute__((noinline)) static void name(const Tile *t) { tile(MIN(rows, MR), vectors, t); }
TILE_OF(whole_tile, MR, NV)
TILE_OF(four_rows, 4, NV)
TILE_OF(two_rows, 2, NV)
TILE_OF(one_row, 1, NV)
TILE_OF(narrow_tile, MR, 1)
TILE_OF(narrow_row, 1, 1)

/* Less than a vector across: the sums go by way of a buffer. */
static void ragged_tile(Tile t, int rows, int columns) {
    float sums[MR][LANES];
    Tile into = {sums[0], t.a, t.b, LANES, t.a_stride, t.b_stride, t.depth, {0}};
    (rows == MR ? narrow_tile : narrow_row)(&into);
    for (int r = 0; r < rows; r++, t.c += t.c_stride)
        for (int j = 0; j < columns; j++)
            t.c[j] = finished(sums[r][j] + (t.finish.accumulate ? t.c[j] : 0), t.finish, j);
}

/* Any number of rows, by up to NR columns. B must be readable to the end of its last vector. */
static void strip(Tile t, int rows, int columns) {
    for (int step; rows > 0; rows -= step, t.a += step * t.a_stride, t.c += step * t.c_stride) {
        if (columns == NR) {
            step = rows >= MR ? MR : rows >= 4 ? 4 : rows >= 2 ? 2 : 1;
            (step == MR ? whole_tile : step == 4 ? four_rows : step == 2 ? two_rows : one_row)(&t);
            continue;
        }
        step = rows >= MR ? MR : 1;
        Tile part = t;
        for (int left = columns; left > 0; left -= LANES, part.c += LANES, part.b += LANES) {
            if (left < LANES) ragged_tile(part, step, left);
            else (step == MR ? narrow_tile : narrow_row)(&part);
            if (part.finish.bias) part.finish.bias += LANES;
        }
    }
}

/* Copies B into panels of NR columns, which a tile reads in order. Zeros pad the last. */
static void pack_panels(float *restrict to, const float *b, ptrdiff_t stride, int columns, int depth) {
    const int whole = columns / NR * NR;
    for (int p = 0; p < depth; p++, b += stride, to += NR) {
        for (int j = 0; j < whole; j += NR) {
            __builtin_prefetch(b + 4 * stride + j);
            WHOLLY_UNROLLED(NV)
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
