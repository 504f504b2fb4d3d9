/* Vectors of bytes and their dot products: AVX-512, AVX2, NEON, and plain C for the rest.
 *
 * A vector has LANES words of four bytes. A slot is four of its words. */
#pragma once
#define WIDE 1
#include "blocks.h"
#include "simd.h"

#define SLOTS (LANES / 4)

typedef int32_t words __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int8_t bytes __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

#if LANES == 16 && defined __AVX512BW__
#define X86(name) _mm512_##name
#define AS_X86(value) ((__m512i)(value))
#define HAS_VNNI __AVX512VNNI__
#elif LANES == 8 && defined __AVX2__ && defined __F16C__
#define X86(name) _mm256_##name
#define AS_X86(value) ((__m256i)(value))
#define HAS_VNNI __AVXVNNI__
#elif defined __aarch64__ && defined __ARM_FEATURE_DOTPROD
#define NEON 1
#endif

#ifdef X86
#include <immintrin.h>
#elif NEON
#include <arm_neon.h>
#else
#include <math.h>
#endif

/* x86 multiplies unsigned bytes by signed ones. A stored weight is its value plus OFFSET. */
#if IS(Q4_0)
#define OFFSET 8
#elif IS(Q8_0) && HAS_VNNI
#define OFFSET 128
#else
#define OFFSET 0
#endif

#if LANES == 16
#define EACH_SLOT(make) {make(0), make(1), make(2), make(3)}
#elif LANES == 8
#define EACH_SLOT(make) {make(0), make(1)}
#else
#define EACH_SLOT(make) {make(0)}
#endif
#define FOUR_TIMES(slot) slot, slot, slot, slot
#define SLOT_OF_LANE ((words)EACH_SLOT(FOUR_TIMES))
#define COUNT_TO_FOUR(slot) 0, 1, 2, 3
#define LANE_IN_SLOT ((words)EACH_SLOT(COUNT_TO_FOUR))
#define CHOOSE(mask, yes, no) (((mask) & (yes)) | (~(mask) & (no)))

/* Slots 0 to 3 come from `at`, `at + second`, `at + third` and `at + second + third`. */
INLINE words load_slots(const void *at, ptrdiff_t second, ptrdiff_t third) {
    const char *const from = at;
#if defined X86 && LANES == 16
    __m512i found = _mm512_castsi128_si512(_mm_loadu_si128(at));
    found = _mm512_inserti32x4(found, _mm_loadu_si128((const void *)(from + second)), 1);
    found = _mm512_inserti32x4(found, _mm_loadu_si128((const void *)(from + third)), 2);
    return (words)_mm512_inserti32x4(found, _mm_loadu_si128((const void *)(from + second + third)), 3);
#elif defined X86
    return (words)_mm256_loadu2_m128i((const void *)(from + second), at);
#else
    words found;
    for (int s = 0; s < SLOTS; s++) memcpy((char *)&found + 16 * s, from + s % 2 * second + s / 2 * third, 16);
    return found;
#endif
}

/* In each slot, word j of rows[i] changes places with word i of rows[j]. */
INLINE void transpose_slots(words rows[4]) {
#if defined X86
#define MIX(half, bits, a, b) (words) X86(unpack##half##_epi##bits)(AS_X86(a), AS_X86(b))
    const words a = MIX(lo, 32, rows[0], rows[1]), b = MIX(hi, 32, rows[0], rows[1]);
    const words c = MIX(lo, 32, rows[2], rows[3]), d = MIX(hi, 32, rows[2], rows[3]);
    rows[0] = MIX(lo, 64, a, c), rows[1] = MIX(hi, 64, a, c);
    rows[2] = MIX(lo, 64, b, d), rows[3] = MIX(hi, 64, b, d);
#else
    const words given[4] = {rows[0], rows[1], rows[2], rows[3]};
    WHOLLY_UNROLLED(4)
    for (int i = 0; i < 4; i++) {
        WHOLLY_UNROLLED(16)
        for (int lane = 0; lane < LANES; lane++) rows[i][lane] = given[lane % 4][lane / 4 * 4 + i];
    }
#endif
}

/* The float16 in the low half of each word. */
INLINE vector from_halves(words halves) {
#if defined X86 && LANES == 16
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(AS_X86(halves)));
#elif defined X86
    const __m256i low = AS_X86(halves & 0xffff);
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
#elif NEON
    return (vector)vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32((int32x4_t)halves)));
#else
    const vector size = (vector)((halves & 0x7fff) << 13) * 0x1p112f;
    return (vector)((words)size | (((halves & 0x8000) != 0) & INT32_MIN));
#endif
}

INLINE vector from_half(uint16_t half) {
#if defined X86 && LANES == 16
    return _mm512_cvtph_ps(_mm256_set1_epi16(half));
#elif defined X86
    return _mm256_cvtph_ps(_mm_set1_epi16(half));
#else
    return from_halves((words){0} + half);
#endif
}

/* The sums of four vectors, for little more than the price of one. */
INLINE quad sums_of(vector a, vector b, vector c, vector d) {
    words rows[4] = {(words)a, (words)b, (words)c, (words)d};
    transpose_slots(rows);
    const vector each = ((vector)rows[0] + (vector)rows[1]) + ((vector)rows[2] + (vector)rows[3]);
    quad parts[SLOTS];
    memcpy(parts, &each, sizeof each);
    for (int s = 1; s < SLOTS; s++) parts[0] += parts[s];
    return parts[0];
}

/* The scales of SLOTS blocks in a row, each in all lanes of its slot. */
INLINE vector scales_of(const TYPE *block) {
#if defined X86 && LANES == 16
    enum { STEP = sizeof(TYPE) / 2 };
    const __m512i places = _mm512_castsi256_si512(_mm256_setr_epi16(
        FOUR_TIMES(0), FOUR_TIMES(STEP), FOUR_TIMES(2 * STEP), FOUR_TIMES(3 * STEP)));
    const __m512i first = _mm512_loadu_si512(block);
    const __m512i halves = IS(Q4_0) ? _mm512_permutexvar_epi16(places, first)
        : _mm512_permutex2var_epi16(first, places, _mm512_loadu_si512((const char *)block + 64));
    return _mm512_cvtph_ps(_mm512_castsi512_si256(halves));
#elif defined X86
    return _mm256_cvtph_ps(_mm_blend_epi32(_mm_set1_epi16(block[0].d), _mm_set1_epi16(block[1].d), 12));
#else
#define SCALE(s) FOUR_TIMES(block[s].d)
    return from_halves((words)EACH_SLOT(SCALE));
#endif
}

/* Of 2 SLOTS slots in memory, the even ones and the odd ones. */
INLINE void load_pairs(words to[2], const uint8_t *at) {
#if defined X86 && LANES == 16
    const __m512i low = _mm512_loadu_si512(at), high = _mm512_loadu_si512(at + 64);
    to[0] = (words)_mm512_shuffle_i32x4(low, high, 0x88), to[1] = (words)_mm512_shuffle_i32x4(low, high, 0xdd);
#else
    to[0] = load_slots(at, 32, 64), to[1] = load_slots(at + 16, 32, 64);
#endif
}

/* A dot product is begun, added to at most 8 times, and ended. Each lane sums its own four bytes.
 * Without VNNI, x86 sums products of 4-bit weights in 16 bits until the end. */
#if defined X86 && !HAS_VNNI && !IS(Q8_0)
#define SUMS_IN_16_BITS 1
#else
#define SUMS_IN_16_BITS 0
#endif

INLINE words dot_begin(words start) { return SUMS_IN_16_BITS ? (words){0} : start; }

INLINE words dot_add(words sum, words w, words x) {
#if HAS_VNNI && LANES == 16
    return (words)_mm512_dpbusd_epi32(AS_X86(sum), AS_X86(w), AS_X86(x));
#elif HAS_VNNI
    return (words)_mm256_dpbusd_avx_epi32(AS_X86(sum), AS_X86(w), AS_X86(x));
#elif SUMS_IN_16_BITS
    return (words)X86(add_epi16)(AS_X86(sum), X86(maddubs_epi16)(AS_X86(w), AS_X86(x)));
#elif defined X86
#if LANES == 16
    const __m512i signed_x = _mm512_mask_sub_epi8(AS_X86(x), _mm512_movepi8_mask(AS_X86(w)), _mm512_setzero_si512(), AS_X86(x));
#else
    const __m256i signed_x = _mm256_sign_epi8(AS_X86(x), AS_X86(w));
#endif
    return sum + (words)X86(madd_epi16)(X86(maddubs_epi16)(X86(abs_epi8)(AS_X86(w)), signed_x), X86(set1_epi16)(1));
#elif NEON
    return (words)vdotq_s32((int32x4_t)sum, (int8x16_t)w, (int8x16_t)x);
#else
    for (int at = 0; at < 4 * LANES; at++) sum[at / 4] += ((bytes)w)[at] * ((bytes)x)[at];
    return sum;
#endif
}

INLINE vector dot_end(words sum, words start) {
#if SUMS_IN_16_BITS
    sum = start + (words)X86(madd_epi16)(AS_X86(sum), X86(set1_epi16)(1));
#endif
    return __builtin_convertvector(sum, vector);
}

/* Rounds a group to 8 bits, with ties to even. Returns its scale, and the sum of the results. */
INLINE float quantise(int8_t *to, int32_t *total, const float *x) {
#if defined X86
    __m256 part[4], most = _mm256_setzero_ps();
    for (int i = 0; i < 4; i++) {
        part[i] = _mm256_loadu_ps(x + 8 * i);
        most = _mm256_max_ps(most, _mm256_andnot_ps(_mm256_set1_ps(-0.0f), part[i]));
    }
    most = _mm256_max_ps(most, _mm256_permute2f128_ps(most, most, 1));
    most = _mm256_max_ps(most, _mm256_permute_ps(most, 0x4e));
    most = _mm256_max_ps(most, _mm256_permute_ps(most, 0xb1));
    const float largest = most[0] > 0x1p-100f ? most[0] : 0x1p-100f;
    __m256i whole[4];
    for (int i = 0; i < 4; i++) whole[i] = _mm256_cvtps_epi32(part[i] * (127 / largest));
    const __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
    _mm256_storeu_si256((void *)to, _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    const __m256i eighths = _mm256_sad_epu8(packed ^ _mm256_set1_epi8(-128), _mm256_setzero_si256());
    const __m128i halves = _mm256_castsi256_si128(eighths) + _mm256_extracti128_si256(eighths, 1);
    *total = halves[0] + halves[1] - 128 * GROUP;
#elif NEON
    float32x4_t most = vdupq_n_f32(0x1p-100f);
    for (int i = 0; i < GROUP; i += 4) most = vmaxq_f32(most, vabsq_f32(vld1q_f32(x + i)));
    const float largest = vmaxvq_f32(most), factor = 127 / largest;
    int16x8_t sum = vdupq_n_s16(0);
    for (int i = 0; i < GROUP; i += 8) {
        const int32x4_t low = vcvtnq_s32_f32(vld1q_f32(x + i) * factor), high = vcvtnq_s32_f32(vld1q_f32(x + i + 4) * factor);
        const int16x8_t whole = vcombine_s16(vmovn_s32(low), vmovn_s32(high));
        vst1_s8(to + i, vmovn_s16(whole)), sum += whole;
    }
    *total = vaddvq_s16(sum);
#else
    float largest = 0x1p-100f;
    for (int i = 0; i < GROUP; i++) largest = MAX(largest, fabsf(x[i]));
    *total = 0;
    for (int i = 0; i < GROUP; i++) *total += to[i] = __builtin_rintf(x[i] * (127 / largest));
#endif
    return largest * (1.0f / 127);
}
