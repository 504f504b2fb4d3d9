/* A convolution, as products of pixels' channels with the filters, which are packed first.
 *
 * Direct: each tap of the window is one product, of a row of pixels where they lie. Implicit: the
 * windows of MC pixels are gathered KC values at a time, which makes one long product of them. */
#include "tile.h"

typedef struct {
    const float *x, *packed;
    float *y;
    int h, w, c, f, r, s, stride, dilation, pad, oh, ow;
} Layer;

/* Adds to some pixels of y their product with `depth` rows of the filters, from row `first` on. */
static void times_filters(const Layer *l, Tile t, int pixels, ptrdiff_t first) {
    const ptrdiff_t panel_depth = (ptrdiff_t)l->r * l->s * l->c;
    t.c_stride = l->f, t.b_stride = NR;
    for (ptrdiff_t j = 0; j < l->f; j += NR, t.c += NR) {
        t.b = l->packed + j * panel_depth + first * NR;
        strip(t, pixels, MIN(NR, l->f - j));
    }
}

#if IMPLICIT

static void gather(const Layer *l, float *to, ptrdiff_t pixel, int first, int depth) {
    const int top = pixel / l->ow % l->oh * l->stride - l->pad, left = pixel % l->ow * l->stride - l->pad;
    const float *image = l->x + pixel / l->ow / l->oh * l->h * l->w * l->c;
    int channel = first % l->c, r = first / l->c / l->s, s = first / l->c % l->s;
    for (int run; depth > 0; depth -= run, to += run, channel = 0) {
        const ptrdiff_t row = top + r * l->dilation, column = left + s * l->dilation;
        run = MIN(depth, l->c - channel);
        if (row < 0 || row >= l->h || column < 0 || column >= l->w) memset(to, 0, run * sizeof *to);
        else memcpy(to, image + (row * l->w + column) * l->c + channel, run * sizeof *to);
        if (++s == l->s) s = 0, r++;
    }
}

static void make_rows(const Layer *l, ptrdiff_t from, ptrdiff_t to, float *gathered) {
    const int k = l->r * l->s * l->c, most_depth = CEIL(k, CEIL(k, KC)), most = ROUND_UP(MC, MR);
    const ptrdiff_t stride = ROUND_UP(most_depth, 16) | 16;
    for (ptrdiff_t pixel = from * l->ow; pixel < to * l->ow; pixel += most)
        for (int p = 0; p < k; p += most_depth) {
            const int pixels = MIN(most, to * l->ow - pixel), depth = MIN(most_depth, k - p);
            for (int i = 0; i < pixels; i++) gather(l, gathered + i * stride, pixel + i, p, depth);
            const Tile t = {l->y + pixel * l->f, gathered, .a_stride = stride, .depth = depth, {p > 0}};
            times_filters(l, t, pixels, p);
        }
}

#define GATHERED (ROUND_UP(MC, MR) * (ROUND_UP(KC, 16) | 16))
#else

static void make_rows(const Layer *l, ptrdiff_t from, ptrdiff_t to, float *unused) {
    for (ptrdiff_t line = from; line < to; line++) {
        float *y = memset(l->y + line * l->ow * l->f, 0, (size_t)l->ow * l->f * sizeof *y);
        for (int r = 0; r < l->r; r++) {
            const ptrdiff_t row = line % l->oh * l->stride - l->pad + r * l->dilation;
            for (int s = 0; s < l->s && 0 <= row && row < l->h; s++) {
                /* The pixels for which this tap is inside the image. */
                const int shift = s * l->dilation - l->pad;
                const ptrdiff_t first = CEIL(MAX(0, -shift), l->stride);
                const ptrdiff_t end = MIN(l->ow, CEIL(MAX(0, l->w - shift), l->stride));
                if (first >= end) continue;
                const ptrdiff_t at = (line / l->oh * l->h + row) * l->w + first * l->stride + shift;
                const Tile t = {y + first * l->f, l->x + at * l->c, .a_stride = l->stride * l->c,
                                .depth = l->c, {1}};
                times_filters(l, t, end - first, (ptrdiff_t)(r * l->s + s) * l->c);
            }
        }
    }
}

#define GATHERED 0
#endif

void conv2d(float *y, const float *x, const float *filters, int batch, int h, int w, int c, int f,
            int r, int s, int stride, int dilation, int pad, int oh, int ow) {
    const ptrdiff_t lines = (ptrdiff_t)batch * oh, k = (ptrdiff_t)r * s * c;
    if (!lines || !ow || !f || !k) {
        memset(y, 0, lines * ow * f * sizeof *y);
        return;
    }
    const int workers = workers_for((double)lines * ow * f * k / 50);
    const size_t packed_floats = ROUND_UP(ROUND_UP(f, NR) * k, 16);
    float *const packed = working_space(packed_floats + (size_t)workers * GATHERED);
    pack_panels(packed, filters, f, f, k);
    const Layer layer = {x, packed, y, h, w, c, f, r, s, stride, dilation, pad, oh, ow};

    IN_PARALLEL(workers > 1)
    for (ptrdiff_t part = 0; part < workers; part++)
        make_rows(&layer, lines * part / workers, lines * (part + 1) / workers,
                  packed + packed_floats + part * GATHERED);
}
