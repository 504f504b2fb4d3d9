/* y = x W', for rows of float activations and a matrix of weights in ggml's blocks.
 *
 * The activations are first rounded to 8 bits. For few rows, vectors then run along a row of W as
 * it lies in memory. For many, panels of W are unpacked so that each lane is a column of y. */
#include "bytes.h"

#ifndef MR
#define MR 1
#define NV 1
#define KC 1024
#endif
#ifndef MC
#define MC 128
#endif
#ifndef DOT_ROWS
#define DOT_ROWS 1
#define DOT_COLUMNS 1
#define PREFETCH 0
#endif
#define NR (NV * LANES)
#define NIBBLES 0x0f0f0f0f
#define BYTES_AT(pointer, offset) ((const char *)(pointer) + (offset))

typedef int32_t word __attribute__((aligned(1), may_alias));

typedef struct {
    float *y;
    const TYPE *w;
    const float *x;
    ptrdiff_t m, n, groups, blocks; /* Groups and blocks are those of one row. */
} Product;

INLINE words in_each_lane(int32_t value) { return (words){0} + value; }

/* Along the rows */

/* SLOTS groups of activations: the first and the second 16 of each. `start` undoes OFFSET.
 * For Q4_K, that of every SPAN-th run has each group's sum, in the lane of the group's minimum. */
typedef struct { words first, second, start; vector scale; } Run;

/* The same of weights. */
typedef struct { words first, second; vector scale, minimum; } WeightRun;

/* A step along a row takes BLOCKS blocks, as RUNS runs. */
enum { RUNS = IS(Q4_K) ? 8 / SLOTS : 1, BLOCKS = IS(Q4_K) ? 1 : SLOTS, STEP_BYTES = BLOCKS * sizeof(TYPE) };
enum { SPAN = MIN(RUNS, 4) };

/* Q4_K's even runs are the low halves of bytes, and its odd ones the high halves of the same. */
#define GROUP_OF(run, slot) (IS(Q4_K) ? ((run) / 2 * SLOTS + (slot)) * 2 + (run) % 2 : (run) * SLOTS + (slot))
/* Where products are summed in 32 bits, the high halves stay in place, 16 times too large. */
#if IS(Q4_K) && HAS_VNNI
#define HIGH_IN_PLACE 1
#else
#define HIGH_IN_PLACE 0
#endif

/* The last run ends with the row, so it may repeat groups. They get a scale of 0. */
static void quantise_runs(Run *to, const float *x, ptrdiff_t groups) {
    for (ptrdiff_t run = 0; run * SLOTS < groups; run++, to++) {
        const ptrdiff_t repeated = MAX(0, (run + 1) * SLOTS - groups);
        if (IS(Q4_K)) to->start = (words){0};
        WHOLLY_UNROLLED(4)
        for (int s = 0; s < SLOTS; s++) {
            int8_t whole[GROUP];
            int32_t total;
            const float found = quantise(whole, &total, x + (GROUP_OF(run, s) - repeated) * GROUP);
            const float scale = s < repeated ? 0 : found, factor = HIGH_IN_PLACE && run % 2 ? scale / 16 : scale;
            const quad scales = {FOUR_TIMES(factor)};
            const int32_t starts[4] = {-OFFSET * total};
            memcpy((char *)&to->first + 16 * s, whole, 16);
            memcpy((char *)&to->second + 16 * s, whole + 16, 16);
            if (IS(Q4_K)) (*(vector *)&to[-(run % SPAN)].start)[(8 + GROUP_OF(run % RUNS, s)) % LANES] = total * scale;
            else memcpy((char *)&to->start + 16 * s, starts, 16);
            memcpy((char *)&to->scale + 16 * s, &scales, 16);
        }
    }
}

#if IS(Q4_K)
/* A block's eight scales times d, then its eight minimums times dmin: LANES of them, from `first`.
 * This is EARLY_SCALES, LATE_SCALES, EARLY_MINIMUMS and LATE_MINIMUMS, with a slot for each. */
INLINE vector factors_of(const Q4_K *block, const int first) {
    const word *const head = (const word *)block;
    const words part = SLOT_OF_LANE + first / 4, late = (part & 1) != 0, byte = 8 * LANE_IN_SLOT;
    const words early = CHOOSE(part < 2, in_each_lane(head[1]), in_each_lane(head[2])) >> byte;
    const words low = in_each_lane(head[3]) >> (byte + 2 * (part & 2));
    const words whole = (CHOOSE(late, low, early) & (63 - (late & 48))) | (early >> 2 & (late & 48));
    const vector size = LANES < 16 ? from_half(first < 8 ? block->d : block->dmin)
                                   : from_halves(in_each_lane(head[0]) >> 8 * (part & 2));
    return __builtin_convertvector(whole, vector) * size;
}
#endif

INLINE WeightRun weight_run(const TYPE *block, const int run) {
    const ptrdiff_t size = sizeof *block;
#if IS(Q4_0)
    const words both = load_slots(block->qs, size, 2 * size);
    return (WeightRun){both & NIBBLES, both >> 4 & NIBBLES, scales_of(block)};
#elif IS(Q8_0)
    const words offset = in_each_lane(OFFSET * 0x01010101u);
    return (WeightRun){load_slots(block->qs, size, 2 * size) ^ offset,
                       load_slots(block->qs + 16, size, 2 * size) ^ offset, scales_of(block)};
#else
    const int first = GROUP_OF(run, 0) / LANES * LANES;
    const vector scales = factors_of(block, first), minimums = factors_of(block, (first + 8) / LANES * LANES);
    words both[2];
    load_pairs(both, block->qs + run / 2 * SLOTS * 32);
    const int shift = run % 2 && !HIGH_IN_PLACE ? 4 : 0, mask = run % 2 && HIGH_IN_PLACE ? ~NIBBLES : NIBBLES;
#define SCALE_OF(s) FOUR_TIMES(scales[GROUP_OF(run, s) % LANES])
    return (WeightRun){both[0] >> shift & mask, both[1] >> shift & mask, EACH_SLOT(SCALE_OF), minimums};
#endif
}

/* One step along each of `columns` rows of W, which are `stride` bytes apart. */
INLINE void dot_step(const int rows, const int columns, vector sum[DOT_ROWS][DOT_COLUMNS], const char *w,
                     ptrdiff_t stride, const Run *x, ptrdiff_t runs) {
    WHOLLY_UNROLLED(8)
    for (int c = 0; c < columns; c++) {
        WHOLLY_UNROLLED(3)
        for (int at = 0; PREFETCH && at < STEP_BYTES; at += 64) __builtin_prefetch(w + c * stride + PREFETCH + at);
        WHOLLY_UNROLLED(8)
        for (int run = 0; run < RUNS; run++) {
            const WeightRun weights = weight_run((const TYPE *)(w + c * stride), run);
            WHOLLY_UNROLLED(8)
            for (int r = 0; r < rows; r++) {
                const Run *const own = x + r * runs + run;
                const words start = IS(Q4_K) ? (words){0} : own->start;
                const words half = dot_add(dot_begin(start), weights.first, own->first);
                sum[r][c] += dot_end(dot_add(half, weights.second, own->second), start) * (weights.scale * own->scale);
                if (IS(Q4_K) && run % SPAN == 0) sum[r][c] -= weights.minimum * (vector)own->start;
            }
        }
    }
}

INLINE void dots(const int rows, const int columns, Product p, const Run *x, ptrdiff_t i, ptrdiff_t j,
                 ptrdiff_t apart) {
    const ptrdiff_t runs = CEIL(p.groups, SLOTS), row_bytes = p.blocks * sizeof *p.w;
    const char *w = BYTES_AT(p.w, j * row_bytes), *const last = w + row_bytes - STEP_BYTES;
    vector sum[DOT_ROWS][DOT_COLUMNS] = {0};
    x += i * runs;
    for (; w < last; w += STEP_BYTES, x += RUNS) {
        /* Otherwise GCC keeps a pointer for every load and prefetch, and spills them. */
        __asm__("" : "+r"(w));
        dot_step(rows, columns, sum, w, apart * row_bytes, x, runs);
    }
    dot_step(rows, columns, sum, last, apart * row_bytes, x, runs);
    WHOLLY_UNROLLED(8)
    for (int r = 0; r < rows; r++) {
        WHOLLY_UNROLLED(2)
        for (int c = 0; c < columns; c += 4) {
            const int last = columns - 1;
            const quad found = sums_of(sum[r][c], sum[r][MIN(c + 1, last)], sum[r][MIN(c + 2, last)], sum[r][MIN(c + 3, last)]);
            WHOLLY_UNROLLED(4)
            for (int at = c; at < MIN(c + 4, columns); at++) p.y[(i + r) * p.n + j + at * apart] = found[at - c];
        }
    }
}

INLINE void dot_columns(const int columns, Product p, const Run *x, ptrdiff_t j, ptrdiff_t apart) {
    ptrdiff_t i = 0;
    for (; i + DOT_ROWS <= p.m; i += DOT_ROWS) dots(DOT_ROWS, columns, p, x, i, j, apart);
    for (; DOT_ROWS > 1 && i < p.m; i++) dots(1, columns, p, x, i, j, apart);
}

static void by_dots(Product p, ptrdiff_t left, ptrdiff_t right) {
    const ptrdiff_t runs = CEIL(p.groups, SLOTS);
    Run *const x = (Run *)working_space(p.m * runs * sizeof(Run) / 4);
    for (ptrdiff_t i = 0; i < p.m; i++) quantise_runs(x + i * runs, p.x + i * p.groups * GROUP, p.groups);
    /* The columns that are taken together lie far apart, so that each is one long stream in memory. */
    const ptrdiff_t apart = (right - left) / DOT_COLUMNS;
    for (ptrdiff_t j = left; j < left + apart; j++) dot_columns(DOT_COLUMNS, p, x, j, apart);
    for (ptrdiff_t j = left + apart * DOT_COLUMNS; DOT_COLUMNS > 1 && j < right; j++) dot_columns(1, p, x, j, 0);
}

/* In tiles */

typedef struct { int8_t whole[GROUP]; int32_t start; float scale, sum; } Group;

/* A group of each of LANES columns. `whole[s]` has weights 4 s to 4 s + 3 of each. */
typedef struct { words whole[8]; vector scale, minimum[IS(Q4_K)]; } WeightGroup;

/* Four words from each of LANES rows, which are `stride` bytes apart. Lane r gets those of row r. */
INLINE void across_rows(words to[4], const void *at, ptrdiff_t stride) {
    WHOLLY_UNROLLED(4)
    for (int i = 0; i < 4; i++) to[i] = load_slots(BYTES_AT(at, i * stride), 4 * stride, 8 * stride);
    transpose_slots(to);
}

/* Unpacks `count` blocks of each of LANES rows, to every NV-th group of `to`. */
static void unpack(WeightGroup *restrict to, const TYPE *w, ptrdiff_t stride, int count) {
    words four[4];
#if IS(Q4_K)
    for (const TYPE *block = w; block < w + count; block++) {
        words head[4];
        across_rows(head, block, stride);
        const vector d = from_halves(head[0]), dmin = from_halves(head[0] >> 16);
        WHOLLY_UNROLLED(4)
        for (int group = 0; group < 8; group += 2, to += 2 * NV) {
            const words scales = group < 4 ? EARLY_SCALES(head + 1) : LATE_SCALES(head + 1);
            const words minimums = group < 4 ? EARLY_MINIMUMS(head + 1) : LATE_MINIMUMS(head + 1);
            WHOLLY_UNROLLED(2)
            for (int half = 0; half < 2; half++) {
                const int shift = 8 * (group % 4 + half);
                to[half * NV].scale = d * __builtin_convertvector(scales >> shift & 63, vector);
                to[half * NV].minimum[0] = dmin * __builtin_convertvector(minimums >> shift & 63, vector);
                across_rows(four, block->qs + 16 * (group + half), stride);
                WHOLLY_UNROLLED(4)
                for (int s = 0; s < 4; s++)
                    to[0].whole[4 * half + s] = four[s] & NIBBLES, to[NV].whole[4 * half + s] = four[s] >> 4 & NIBBLES;
            }
        }
    }
#else
    for (const TYPE *block = w; block < w + count; block++, to += NV) {
        across_rows(four, block, stride);
        to->scale = from_halves(four[0]);
        WHOLLY_UNROLLED(2)
        for (int half = 0; half < (IS(Q8_0) ? 2 : 1); half++) {
            across_rows(four, block->qs + 16 * half, stride);
            WHOLLY_UNROLLED(4)
            for (int s = 0; s < 4; s++)
                if (IS(Q8_0)) to->whole[4 * half + s] = four[s] ^ in_each_lane(OFFSET * 0x01010101u);
                else to->whole[s] = four[s] & NIBBLES, to->whole[4 + s] = four[s] >> 4 & NIBBLES;
        }
    }
#endif
}

/* Rows of y from a panel. Meanwhile `lines` cache lines of the next panel are asked for at each step. */
typedef struct {
    float *y;
    const Group *x;
    const WeightGroup *panel;
    ptrdiff_t y_stride;
    int groups, columns, accumulates, lines;
    const char *ahead;
} Tile;

__attribute__((noinline, cold)) static void store_part(float *y, vector value, int count, int accumulates) {
    for (int at = 0; at < count; at++) y[at] = (accumulates ? y[at] : 0) + value[at];
}

INLINE void tile(const int rows, Tile *t) {
    vector sum[MR][NV] = {0};
    const Group *x = t->x;
    const char *ahead = t->ahead;
    for (const WeightGroup *w = t->panel; w < t->panel + NV * t->groups; w += NV, x += MR) {
        words dot[MR][NV];
        for (int line = t->lines; line; line--, ahead += 64) __builtin_prefetch(ahead, 0, 2);
        WHOLLY_UNROLLED(8)
        for (int s = 0; s < 8; s++) {
            WHOLLY_UNROLLED(16)
            for (int r = 0; r < rows; r++) {
                const words four = in_each_lane(((const word *)x[r].whole)[s]);
                WHOLLY_UNROLLED(4)
                for (int v = 0; v < NV; v++) {
                    if (!s) dot[r][v] = dot_begin(in_each_lane(OFFSET ? x[r].start : 0));
                    dot[r][v] = dot_add(dot[r][v], w[v].whole[s], four);
                }
            }
            WHOLLY_UNROLLED(64)
            for (int at = 0; at < rows * NV; at++) SETTLE(dot[at / NV][at % NV]);
        }
        WHOLLY_UNROLLED(16)
        for (int r = 0; r < rows; r++) {
            WHOLLY_UNROLLED(4)
            for (int v = 0; v < NV; v++) {
                sum[r][v] += dot_end(dot[r][v], in_each_lane(OFFSET ? x[r].start : 0)) * (w[v].scale * x[r].scale);
                if (IS(Q4_K)) sum[r][v] -= w[v].minimum[0] * x[r].sum;
            }
        }
    }
    t->ahead = ahead;
    WHOLLY_UNROLLED(16)
    for (int r = 0; r < rows; r++) {
        float *const y = t->y + r * t->y_stride;
        WHOLLY_UNROLLED(4)
        for (int v = 0; v < NV; v++) {
            vector *const to = (vector *)y + v, value = sum[r][v];
            if ((v + 1) * LANES > t->columns) store_part(y + v * LANES, value, t->columns - v * LANES, t->accumulates);
            else if (t->accumulates) *to += value;
            else *to = value;
        }
    }
    t->y += rows * t->y_stride, t->x += rows;
}

/* Tiles of MR rows lie one after the other in x, each with its groups of all rows side by side. */
static void strip(Tile *t, ptrdiff_t rows, ptrdiff_t groups) {
    for (; rows >= MR; rows -= MR, t->x += MR * (groups - 1)) tile(MR, t);
    for (; MR > 4 && rows >= 4; rows -= 4) tile(MIN(4, MR), t);
    if (MR > 2 && rows >= 2) tile(MIN(2, MR), t), rows -= 2;
    if (MR > 1 && rows) tile(1, t);
}

static void quantise_tiles(Group *to, const float *x, ptrdiff_t rows, ptrdiff_t groups) {
    for (ptrdiff_t i = 0; i < rows; i++)
        for (ptrdiff_t group = 0; group < groups; group++, x += GROUP) {
            Group *const own = to + (i / MR * groups + group) * MR + i % MR;
            int32_t total;
            own->scale = quantise(own->whole, &total, x);
            own->start = -OFFSET * total, own->sum = total * own->scale;
        }
}

static void by_tiles(Product p, ptrdiff_t left, ptrdiff_t right) {
    /* Equal steps: a short last one would pay for loading and storing y, and do little. */
    const ptrdiff_t most_rows = ROUND_UP(CEIL(p.m, CEIL(p.m, MC)), MR);
    const ptrdiff_t most_blocks = CEIL(p.blocks, CEIL(p.groups * GROUP, KC));
    const size_t panel_groups = most_blocks * GROUPS_IN_BLOCK * NV, edge_bytes = LANES * most_blocks * sizeof *p.w;
    const size_t x_bytes = most_rows * p.groups * sizeof(Group);
    WeightGroup *const panel = (WeightGroup *)working_space((panel_groups * sizeof *panel + x_bytes + edge_bytes) / 4);
    Group *const x = (Group *)(panel + panel_groups);
    TYPE *const edge = (TYPE *)((char *)x + x_bytes);

    for (ptrdiff_t i = 0; i < p.m; i += most_rows) {
        const ptrdiff_t rows = MIN(most_rows, p.m - i);
        quantise_tiles(x, p.x + i * p.groups * GROUP, rows, p.groups);
        for (ptrdiff_t j = left; j < right; j += NR) {
            Tile t = {.panel = panel, .y_stride = p.n, .columns = MIN(NR, right - j)};
            t.ahead = BYTES_AT(p.w, (j + NR) * p.blocks * sizeof *p.w);
            t.lines = CEIL(NR * sizeof *p.w, 64 * GROUPS_IN_BLOCK * CEIL(rows, MR));
            const char *const far_end = t.ahead + NR * p.blocks * sizeof *p.w;
            for (ptrdiff_t block = 0; block < p.blocks; block += most_blocks) {
                const int count = MIN(most_blocks, p.blocks - block);
                for (int v = 0; v < NV; v++) {
                    const TYPE *const w = p.w + (j + v * LANES) * p.blocks + block;
                    const int there = t.columns - v * LANES;
                    if (there >= LANES) {
                        unpack(panel + v, w, p.blocks * sizeof *w, count);
                        continue;
                    }
                    memset(edge, 0, edge_bytes);
                    for (int c = 0; c < there; c++) memcpy(edge + c * count, w + c * p.blocks, count * sizeof *w);
                    unpack(panel + v, edge, count * sizeof *w, count);
                }
                t.y = p.y + i * p.n + j, t.x = x + block * GROUPS_IN_BLOCK * MR;
                t.groups = count * GROUPS_IN_BLOCK, t.accumulates = block > 0;
                if (t.ahead >= far_end) t.lines = 0;
                strip(&t, rows, p.groups);
            }
        }
    }
}

void qmatmul(float *y, const TYPE *w, const float *x, int32_t *rounded, int m, int n, int k) {
    if (m <= 0 || n <= 0) return;
    if (k <= 0) {
        memset(y, 0, sizeof *y * m * n);
        return;
    }
    const Product whole = {y, w, x, m, n, k / GROUP, k / GROUP / GROUPS_IN_BLOCK};
    const int in_tiles = TILES || whole.groups < SLOTS;
    /* Threads of a model's run are awake, so even a few microseconds are worth sharing. */
    const int workers = workers_for((double)n * k * (m + 8) / 64);
    /* A parallel region costs 0.4 microseconds even for one thread. */
    if (workers == 1) {
        (in_tiles ? by_tiles : by_dots)(whole, 0, n);
        return;
    }
    /* Each thread rounds its own activations. With many rows, they share those out instead. */
    const int by_rows = in_tiles && m >= 48 * workers;
    const ptrdiff_t share = by_rows ? ROUND_UP(CEIL(m, workers), MR) : ROUND_UP(CEIL(n, workers), LANES);
    IN_PARALLEL(1)
    for (ptrdiff_t first = 0; first < (by_rows ? m : n); first += share) {
        Product part = whole;
        if (by_rows) part.y += first * n, part.x += first * k, part.m = MIN(share, m - first);
        (in_tiles ? by_tiles : by_dots)(part, by_rows ? 0 : first, by_rows ? n : MIN(n, first + share));
    }
}
