/* ggml's blocks of weights. TYPE names one of them. A scale is the bits of a float16. */
#pragma once
#include <stdint.h>

/* Weight j is d * (q - 8). q is the low half of qs[j], or from 16 on the high half of qs[j - 16]. */
typedef struct { uint16_t d; uint8_t qs[16]; } Q4_0;

/* Weight j is d * qs[j]. */
typedef struct { uint16_t d; int8_t qs[32]; } Q8_0;

/* Eight groups of 32, each with a scale s and a minimum m of 6 bits. A weight is
 * d * s * q - dmin * m. Each 32 bytes of qs hold two groups, in their low and high halves. */
typedef struct { uint16_t d, dmin; uint8_t scales[12], qs[128]; } Q4_K;

#define JOINED(a, b) a##b
#define FORMAT_OF(type) JOINED(FORMAT_, type)
#define FORMAT_Q4_0 1
#define FORMAT_Q8_0 2
#define FORMAT_Q4_K 3
#define IS(type) (FORMAT_OF(TYPE) == FORMAT_##type)

/* Activations are rounded to 8 bits, with a scale for each GROUP, as llama.cpp does. */
#define GROUP 32
#define GROUPS_IN_BLOCK (IS(Q4_K) ? 8 : 1)

/* Of Q4_K's scales as three words: the scales, or minimums, of groups 0 to 3 and of 4 to 7. */
#define EARLY_SCALES(words) ((words)[0] & 0x3f3f3f3f)
#define EARLY_MINIMUMS(words) ((words)[1] & 0x3f3f3f3f)
#define LATE_SCALES(words) (((words)[2] & 0x0f0f0f0f) | ((words)[0] >> 2 & 0x30303030))
#define LATE_MINIMUMS(words) (((words)[2] >> 4 & 0x0f0f0f0f) | ((words)[1] >> 2 & 0x30303030))
