// Enough of CUDA and HIP C++ to run a kernel on the host, one block at a time.
#include <setjmp.h>
#include <stddef.h>
#include <stdlib.h>
#include <ucontext.h>

#include <utility>

#include "work.h"

#define __device__
#define __constant__
#define __shared__ thread_local
#define __launch_bounds__(...)
#define __global__ __attribute__((visibility("hidden")))

struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct __half {
    _Float16 value;
    __half() = default;
    __half(float from) : value(from) {}
    operator float() const { return value; }
};
typedef __half half;
static Extent threadIdx, blockIdx, blockDim, gridDim;
thread_local float dynamic[64 * 1024];  // What kernels must call their `extern __shared__` array.

namespace fibres {
constexpr size_t STACK = 64 * 1024;
static jmp_buf scheduler, paused[1024];
static bool ended[1024];
static unsigned current;
static Work *work;

static void enter() {
    work->call();
    ended[current] = true;
    _longjmp(scheduler, 1);
}

// Only the first turn needs `setcontext`, which costs a system call.
static void take_turn(bool first) {
    static char *stacks = (char *)malloc(1024 * STACK);
    static ucontext_t context;
    if (_setjmp(scheduler)) return;
    if (!first) _longjmp(paused[current], 1);
    if (!context.uc_stack.ss_size) getcontext(&context);
    context.uc_stack = {stacks + current * STACK, 0, STACK};
    makecontext(&context, enter, 0);
    setcontext(&context);
}

static void run_block() {
    const unsigned count = blockDim.x * blockDim.y * blockDim.z;
    for (bool first = true, busy = true; busy; first = false)
        for (busy = false, current = 0; current < count; current++) {
            if (first) ended[current] = false;
            if (ended[current]) continue;
            threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y,
                         current / blockDim.x / blockDim.y};
            take_turn(first);
            busy |= !ended[current];
        }
}

template <class Call> struct Bound : Work {
    Call bound;
    Bound(Call call) : bound(call) {}
    void call() override { bound(); }
    void run(Extent grid, Extent block) override {
        work = this, gridDim = grid, blockDim = block;
        for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
            for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
                for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block();
    }
};

template <class... A, size_t... I>
Work *copy(void (*kernel)(A...), void **at, std::index_sequence<I...>) {
    return [=](A... values) { return new Bound([=] { kernel(values...); }); }(*(A *)at[I]...);
}
}  // namespace fibres

static void __syncthreads() {
    if (!_setjmp(fibres::paused[fibres::current])) _longjmp(fibres::scheduler, 1);
}

template <class T> constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> T __ldg(const T *address) { return *address; }

// Right only if every thread of the block that is still running calls it.
template <class T> T __shfl_down_sync(unsigned, T value, unsigned delta) {
    static T values[1024];
    values[fibres::current] = value;
    __syncthreads();
    if (fibres::current % 32 + delta < 32) value = values[fibres::current + delta];
    __syncthreads();
    return value;
}

template <class Variable> size_t find_global(Variable &variable, void **at) {
    *at = &variable;
    return sizeof variable;
}

template <class... A> Work *pack(void (*kernel)(A...), void **at) {
    return fibres::copy(kernel, at, std::index_sequence_for<A...>());
}
