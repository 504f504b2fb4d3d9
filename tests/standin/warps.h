// The instructions in which a warp's threads work together, from the vendors' ISA references.
// translate.py turns each `asm` into a call of `ptx`. Every warp of a block must run the same ones.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#include <deque>
#include <vector>

#ifdef __HIP__
#include "cuda_bf16.h"
#define __bf16 __nv_bfloat16
#endif

struct alignas(16) int4 { int x, y, z, w; };
static int min(int a, int b) { return a < b ? a : b; }
static float __half2float(__half value) { return value; }
static __half __ushort_as_half(unsigned short bits) { return *(__half *)&bits; }
static unsigned __cvta_generic_to_shared(const void *at) { return (const char *)at - (char *)dynamic; }

static int __dp4a(int a, int b, int sum) {
    for (int at = 0; at < 32; at += 8) sum += (int8_t)(a >> at) * (int8_t)(b >> at);
    return sum;
}
static int __builtin_amdgcn_sudot4(bool, int a, bool, int b, int sum, bool) { return __dp4a(a, b, sum); }

namespace warp {
static unsigned lane() { return fibres::current % 32; }

// Gives each lane's value. There are two sets, since a thread may be one instruction ahead.
template <class Value> const Value *exchange(const Value &own) {
    static Value shown[2][1024];
    static bool turn[1024];
    Value *const set = shown[turn[fibres::current] ^= 1];
    set[fibres::current] = own;
    __syncthreads();
    if (fibres::current + 1 == blockDim.x * blockDim.y * blockDim.z)
        for (unsigned at = fibres::current + 1; at < 1024; at++) turn[at] = turn[fibres::current];
    return set + fibres::current / 32 * 32;
}

static float number(uint16_t bits, bool is_brain) {
    const uint32_t wide = bits << 16;
    return is_brain ? *(const float *)&wide : __ushort_as_half(bits).operator float();
}

struct Copy { char *to; const char *from; unsigned bytes; };
static std::vector<Copy> open[1024];
static std::deque<std::vector<Copy>> groups[1024];

static char *shared(unsigned offset) {
    if (offset % 16 || offset + 16 > fibres::work->shared_bytes) *(volatile int *)0 = 0;
    return (char *)dynamic + offset;
}
}  // namespace warp

static float __shfl_xor(float value, int mask) { return warp::exchange(value)[warp::lane() ^ mask]; }
static float __shfl_xor_sync(unsigned, float value, int mask) { return __shfl_xor(value, mask); }

// ldmatrix: lanes 8 i to 8 i + 7 give the rows of matrix i, and each lane gets two of its elements.
static void ptx(const char *text, unsigned &a, unsigned &b, unsigned &c, unsigned &d, unsigned address) {
    const unsigned *const rows = warp::exchange(address), lane = warp::lane();
    unsigned *const to[] = {&a, &b, &c, &d};
    for (int matrix = 0; matrix < 4; matrix++)
        for (int half = 0; half < 2; half++) {
            const unsigned down = lane / 4, across = lane % 4 * 2 + half;
            const bool turned = strstr(text, ".trans");
            const uint16_t *const row = (const uint16_t *)warp::shared(rows[8 * matrix + (turned ? across : down)]);
            const uint16_t element = row[turned ? down : across];
            *to[matrix] = half ? *to[matrix] | element << 16 : element;
        }
}

// mma.m16n8k16
static void ptx(const char *text, float &c0, float &c1, float &c2, float &c3, unsigned a0, unsigned a1,
                unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    struct Operands { unsigned a[4], b[2]; };
    const Operands *const all = warp::exchange(Operands{{a0, a1, a2, a3}, {b0, b1}});
    const bool is_brain = strstr(text, ".bf16");
    float *const c[] = {&c0, &c1, &c2, &c3};
    for (int at = 0; at < 4; at++) {
        const int row = warp::lane() / 4 + at / 2 * 8, column = warp::lane() % 4 * 2 + at % 2;
        for (int k = 0; k < 16; k++) {
            const unsigned left = all[row % 8 * 4 + k % 8 / 2].a[row / 8 + k / 8 * 2];
            const unsigned right = all[column * 4 + k % 8 / 2].b[k / 8];
            *c[at] += warp::number(left >> k % 2 * 16, is_brain) * warp::number(right >> k % 2 * 16, is_brain);
        }
    }
}

// cp.async, commit_group and wait_group. A copy lands only when it is waited for.
static void ptx(const char *, unsigned to, const void *from, unsigned bytes) {
    if ((uintptr_t)from % 16) *(volatile int *)0 = 0;
    warp::open[fibres::current].push_back({warp::shared(to), (const char *)from, bytes});
}

static void ptx(const char *) {
    warp::groups[fibres::current].push_back(std::move(warp::open[fibres::current]));
    warp::open[fibres::current].clear();
}

static void ptx(const char *, int latest) {
    for (auto &own = warp::groups[fibres::current]; (int)own.size() > latest; own.pop_front())
        for (const warp::Copy &copy : own.front()) memcpy(memset(copy.to, 0, 16), copy.from, copy.bytes);
}

// RDNA 3's WMMA in wave32. Lanes i and i + 16 must both hold row i of A and column i of B.
template <bool IS_BRAIN, class Halves, class Floats> Floats wmma(Halves a, Halves b, Floats c) {
    struct Operands { uint16_t a[16], b[16]; } own;
    memcpy(own.a, &a, 32), memcpy(own.b, &b, 32);
    const Operands *const all = warp::exchange(own), *const half = all + warp::lane() / 16 * 16;
    for (int at = 0; at < 8; at++)
        for (int k = 0; k < 16; k++)
            c[at] += warp::number(half[2 * at + warp::lane() / 16].a[k], IS_BRAIN) * warp::number(own.b[k], IS_BRAIN);
    return c;
}
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 wmma<false>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 wmma<true>
