/* Vectors and threads for GCC and Clang. WIDE picks the target's widest vectors. */
#pragma once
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

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL(n, step) (((n) + (step) - 1) / (step))
#define ROUND_UP(n, step) (CEIL(n, step) * (step))
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(times) PRAGMA(GCC unroll times)
/* For a loop whose count is known once it is inlined. Clang ignores a count that is too high. */
#ifdef __clang__
#define WHOLLY_UNROLLED(most) PRAGMA(clang loop unroll(full))
#else
#define WHOLLY_UNROLLED(most) UNROLLED(most)
#endif
#define INLINE static inline __attribute__((always_inline))

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

/* Has a vector worked out here, before any later load. GCC would load early, and then spill. */
#if defined __x86_64__
#define SETTLE(value) __asm__ volatile("" : "+v"(value) : : "memory")
#elif defined __aarch64__
#define SETTLE(value) __asm__ volatile("" : "+w"(value) : : "memory")
#else
#define SETTLE(value)
#endif

/* To an address that is aligned to the vector. */
#ifdef __x86_64__
#ifdef __AVX__
#define MOVE_PAST_CACHE "vmovntps %1, %0"
#else
#define MOVE_PAST_CACHE "movntps %1, %0"
#endif
#define STORE_PAST_CACHE(to, value) __asm__ volatile(MOVE_PAST_CACHE : "=m"(*(vector *)(to)) : "v"(value))
#define FINISH_STORES() __asm__ volatile("sfence" : : : "memory")
#else
#define STORE_PAST_CACHE(to, value) (*(vector *)(to) = (value))
#define FINISH_STORES() ((void)0)
#endif

#ifdef _OPENMP
#include <omp.h>
#define IN_PARALLEL(condition) PRAGMA(omp parallel for schedule(static) if(condition))
#else
#define IN_PARALLEL(condition)
#define omp_get_max_threads() 1
#endif

/* Waking a thread takes microseconds, so each must have a good many nanoseconds of work. */
INLINE int workers_for(double nanoseconds) {
    return nanoseconds < 20000 ? 1 : MIN(omp_get_max_threads(), nanoseconds / 10000);
}

INLINE float sum_of(vector lanes) {
    quad parts[LANES / 4], sum = {0};
    memcpy(parts, &lanes, sizeof lanes);
    for (int i = 0; i < LANES / 4; i++) sum += parts[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* This thread's working space. It is kept, since fresh pages would cost more than a small call. */
static inline float *working_space(size_t floats) {
    static _Thread_local float *space;
    static _Thread_local size_t room;
    if (floats > room) {
        free(space);
        room = ROUND_UP(floats, 16);
        if (!(space = aligned_alloc(64, room * sizeof(float)))) abort();
    }
    return space;
}
