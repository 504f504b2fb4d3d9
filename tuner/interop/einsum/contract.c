/* A contraction as a batch of matrix products, whose operands may lie in memory in any order.
 *
 * axes.h turns a row, a column or a depth into an offset. The right operand is taken KC x NC at a
 * time and the left MC x KC at a time. Each is packed, or else read in place through its offsets. */
#include "axes.h"
#include "simd.h"

#define NR (NV * LANES)
#define MOST_ROWS ROUND_UP(MC, MR)
#define MOST_COLUMNS ROUND_UP(NC, NR)

typedef struct {
    float *c;
    const float *left, *right;
    const ptrdiff_t *left_rows, *left_depths, *right_columns, *right_depths, *c_rows, *c_columns;
    int rows, columns, depth, accumulate;
} Tile;

INLINE int are_adjacent(const ptrdiff_t *offsets, int count) {
    for (int i = 1; i < count; i++)
        if (offsets[i] != offsets[0] + i) return 0;
    return 1;
}

INLINE void tile(const int adjacent, const Tile *t) {
    const float *left = t->left, *right = t->right;
    vector sum[MR][NV] = {0};
    for (ptrdiff_t p = 0, depth = t->depth; p < depth; p++) {
        const float *row = right + (PACK_RIGHT ? p * NR : t->right_depths[p]);
        vector values[NV];
        WHOLLY_UNROLLED(NV)
        for (int v = 0; v < NV; v++)
            if (adjacent) values[v] = ((const vector *)(row + (PACK_RIGHT ? 0 : t->right_columns[0])))[v];
            else for (int lane = 0; lane < LANES; lane++) values[v][lane] = row[t->right_columns[v * LANES + lane]];
        const float *column = left + (PACK_LEFT ? p * MR : t->left_depths[p]);
        WHOLLY_UNROLLED(MR)
        for (int r = 0; r < MR; r++) {
            const float factor = column[PACK_LEFT ? r : t->left_rows[r]];
            WHOLLY_UNROLLED(NV)
            for (int v = 0; v < NV; v++) sum[r][v] += factor * values[v];
        }
    }
    vector sums[MR][NV];
    WHOLLY_UNROLLED(MR)
    for (int r = 0; r < MR; r++) {
        WHOLLY_UNROLLED(NV)
        for (int v = 0; v < NV; v++) sums[r][v] = sum[r][v];
    }
    for (int j = 0; j < t->columns; j += LANES) {
        const int lanes = MIN(LANES, t->columns - j);
        const int is_whole = lanes == LANES && are_adjacent(t->c_columns + j, LANES);
        for (int r = 0; r < t->rows; r++) {
            float *row = t->c + t->c_rows[r];
            if (is_whole) {
                vector *to = (vector *)(row + t->c_columns[j]);
                if (t->accumulate) *to += sums[r][j / LANES];
                else *to = sums[r][j / LANES];
            } else for (int lane = 0; lane < lanes; lane++) {
                float *to = row + t->c_columns[j + lane];
                *to = sums[r][j / LANES][lane] + (t->accumulate ? *to : 0);
            }
        }
    }
}

/* Each out of line, so that nothing competes for its registers. */
__attribute__((noinline)) static void loading_tile(const Tile *t) { tile(1, t); }
__attribute__((noinline)) static void gathering_tile(const Tile *t) { tile(0, t); }

/* Copies `count` lines into panels of `width`, which a tile reads in order. */
INLINE void pack(float *restrict to, const float *from, const ptrdiff_t *lines, int count,
                 const int width, const ptrdiff_t *depths, int depth) {
    for (int i = 0; i < count; i += width) {
        const int adjacent = are_adjacent(lines + i, width);
        for (int p = 0; p < depth; p++, to += width)
            if (adjacent) memcpy(to, from + depths[p] + lines[i], width * sizeof *to);
            else for (int j = 0; j < width; j++) to[j] = from[depths[p] + lines[i + j]];
    }
}

/* Past the last line it repeats that one, so that a whole tile can always be read. */
#define OFFSETS(to, OFFSET, first, count, step) \
    for (int at = 0; at < ROUND_UP(count, step); at++) to[at] = OFFSET(first + MIN(at, count - 1))

void contract(float *c, const float *a, const float *b, SIZES) {
    if (!DEPTH) memset(c, 0, BATCH * ROWS * COLUMNS * sizeof *c);
    if (!BATCH || !ROWS || !COLUMNS || !DEPTH) return;
    const int workers = workers_for((ROWS * COLUMNS / 50.0 + ROWS + COLUMNS) * DEPTH * BATCH);
    const ptrdiff_t across = CEIL(COLUMNS, MOST_COLUMNS), most_depth = CEIL(DEPTH, CEIL(DEPTH, KC));
    /* The rows are cut only if the batch and the columns give the threads too little to share. */
    const ptrdiff_t height = ROUND_UP(CEIL(ROWS, CEIL(workers, BATCH * across)), MR);
    const ptrdiff_t down = CEIL(ROWS, height);

    IN_PARALLEL(workers > 1)
    for (ptrdiff_t part = 0; part < BATCH * down * across; part++) {
        const ptrdiff_t which = part / across / down, top = part / across % down * height;
        const ptrdiff_t j = part % across * MOST_COLUMNS, bottom = MIN(ROWS, top + height);
        const float *const left = LEFT + LEFT_BATCH(which), *const right = RIGHT + RIGHT_BATCH(which);
        float *const packed_right = working_space((MOST_COLUMNS + MOST_ROWS) * most_depth);
        float *const packed_left = packed_right + MOST_COLUMNS * most_depth;
        ptrdiff_t left_rows[MOST_ROWS], c_rows[MOST_ROWS], left_depths[KC], right_depths[KC];
        ptrdiff_t right_columns[MOST_COLUMNS], c_columns[MOST_COLUMNS];
        const int columns = MIN(MOST_COLUMNS, COLUMNS - j);
        OFFSETS(right_columns, RIGHT_COLUMNS, j, columns, NR);
        OFFSETS(c_columns, C_COLUMNS, j, columns, NR);
        for (ptrdiff_t p = 0; p < DEPTH; p += most_depth) {
            const int depth = MIN(most_depth, DEPTH - p);
            OFFSETS(left_depths, LEFT_DEPTH, p, depth, 1);
            OFFSETS(right_depths, RIGHT_DEPTH, p, depth, 1);
            if (PACK_RIGHT) pack(packed_right, right, right_columns, columns, NR, right_depths, depth);
            for (ptrdiff_t i = top; i < bottom; i += MOST_ROWS) {
                const int rows = MIN(MOST_ROWS, bottom - i);
                OFFSETS(left_rows, LEFT_ROWS, i, rows, MR);
                OFFSETS(c_rows, C_ROWS, i, rows, MR);
                if (PACK_LEFT) pack(packed_left, left, left_rows, rows, MR, left_depths, depth);
                for (int s = 0; s < columns; s += NR) {
                    const int adjacent = PACK_RIGHT || are_adjacent(right_columns + s, NR);
                    for (int r = 0; r < rows; r += MR)
                        (adjacent ? loading_tile : gathering_tile)(&(Tile){
                            c + C_BATCH(which), PACK_LEFT ? packed_left + r * depth : left,
                            PACK_RIGHT ? packed_right + s * depth : right,
                            left_rows + r, left_depths, right_columns + s, right_depths, c_rows + r, c_columns + s,
                            MIN(MR, rows - r), MIN(NR, columns - s), depth, p > 0});
                }
            }
        }
    }
}
