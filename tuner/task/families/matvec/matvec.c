/* MR rows at a time. Each group of weights is widened, summed against x, and then scaled. */
#include <stdint.h>

#include "simd.h"

#define GROUP 32

/* Compilers make poor code of the plain conversion. */
#if defined __AVX2__
#include <immintrin.h>
#endif

INLINE vector widened(const int8_t *w) {
#if LANES == 16
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)w)));
#elif LANES == 8 && defined __AVX2__
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)w)));
#else
    vector lanes;
    for (int i = 0; i < LANES; i++) lanes[i] = w[i];
    return lanes;
#endif
}

INLINE void some_rows(const int count, float *y, const int8_t *w, const float *scales,
                      const float *x, ptrdiff_t width) {
    const ptrdiff_t groups = CEIL(width, GROUP), whole = width / GROUP;
    vector sum[MR] = {0};
    for (ptrdiff_t group = 0; group < whole; group++) {
        const vector *part = (const vector *)(x + group * GROUP);
        WHOLLY_UNROLLED(MR)
        for (int r = 0; r < count; r++) {
            const int8_t *from = w + r * width + group * GROUP;
            if (PREFETCH) __builtin_prefetch(from + PREFETCH);
            vector unscaled = widened(from) * part[0];
            WHOLLY_UNROLLED(8)
            for (int v = 1; v < GROUP / LANES; v++) unscaled += widened(from + v * LANES) * part[v];
            sum[r] += scales[r * groups + group] * unscaled;
        }
    }
    WHOLLY_UNROLLED(MR)
    for (int r = 0; r < count; r++) y[r] = sum_of(sum[r]);
    for (int r = 0; r < count && whole < groups; r++)
        for (ptrdiff_t at = whole * GROUP; at < width; at++)
            y[r] += scales[r * groups + whole] * w[r * width + at] * x[at];
}

void matvec(float *y, const int8_t *w, const float *scales, const float *x, int rows, int width) {
    const ptrdiff_t groups = CEIL((ptrdiff_t)width, GROUP);
    IN_PARALLEL(workers_for((double)rows * width / 16) > 1)
    for (ptrdiff_t top = 0; top < rows; top += MR)
        if (top + MR <= rows) some_rows(MR, y + top, w + top * width, scales + top * groups, x, width);
        else for (ptrdiff_t row = top; row < rows; row++)
            some_rows(1, y + row, w + row * width, scales + row * groups, x, width);
}
