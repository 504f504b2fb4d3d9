/* Products of 16 x 16 fragments of 16-bit floats, by one warp of 32 threads, with float32 sums.
 *
 * A fragment is loaded from a tile in shared memory whose lines are PITCH elements apart. Its rows
 * are rows of A or columns of B. With ALONG_K, a line of the tile is such a row. */
#pragma once

struct Sums { float at[8]; };

#if !defined __HIP__
#if defined __CUDA_ARCH__ && __CUDA_ARCH__ < 800
#error "MMA needs sm_80 or newer"
#endif
#ifdef T_bfloat16
#define PTX_TYPE "bf16"
#else
#define PTX_TYPE "f16"
#endif
#define COPIES_IN_BACKGROUND 1

struct alignas(16) Chunk { unsigned at[4]; }; /* Eight elements. */
typedef Chunk Fragment;

template <bool ALONG_K, int PITCH> __device__ inline Fragment load_fragment(const T *tile, int row, int depth, int lane) {
    Fragment f;
    if (ALONG_K) {
        const unsigned from = __cvta_generic_to_shared(tile + (row + lane % 16) * PITCH + depth + lane / 16 * 8);
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3]) : "r"(from) : "memory");
    } else {
        const unsigned from = __cvta_generic_to_shared(tile + (depth + lane / 16 * 8 + lane % 8) * PITCH + row + lane / 8 % 2 * 8);
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3]) : "r"(from) : "memory");
    }
    return f;
}

__device__ inline void multiply_add(Sums &sums, const Fragment &a, const Fragment &b) {
#pragma unroll
    for (int side = 0; side < 2; side++) {
        float *const c = sums.at + 4 * side;
        asm("mma.sync.aligned.m16n8k16.row.col.f32." PTX_TYPE "." PTX_TYPE ".f32"
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[side]), "r"(b.at[side + 2]));
    }
}

/* Where in the fragment a lane's sum lies. */
__device__ inline int row_of_sum(int at, int lane) { return lane / 4 + at / 2 % 2 * 8; }
__device__ inline int column_of_sum(int at, int lane) { return lane % 4 * 2 + at % 2 + at / 4 * 8; }

/* Copies a chunk, or writes zeros. */
__device__ inline void start_copy(T *to, const T *from, bool is_there) {
    const unsigned place = __cvta_generic_to_shared(to), bytes = is_there ? 16 : 0;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(place), "l"(from), "r"(bytes) : "memory");
}

__device__ inline void end_group_of_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

template <int LATEST> __device__ inline void wait_for_all_groups_but() {
    asm volatile("cp.async.wait_group %0;" : : "n"(LATEST) : "memory");
}

#elif defined __GFX11__ || !defined __HIP_DEVICE_COMPILE__
#define COPIES_IN_BACKGROUND 0

#ifdef T_bfloat16
typedef short Element;
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
#else
typedef _Float16 Element;
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#endif
typedef unsigned Chunk __attribute__((vector_size(16), may_alias)); /* A struct would go to the stack. */
typedef Element Fragment __attribute__((vector_size(32), aligned(16), may_alias));
typedef float EightFloats __attribute__((vector_size(32), aligned(4), may_alias));

/* Both halves of the warp hold the same 16 rows. */
template <bool ALONG_K, int PITCH> __device__ inline Fragment load_fragment(const T *tile, int row, int depth, int lane) {
    if (ALONG_K) return *(const Fragment *)(tile + (row + lane % 16) * PITCH + depth);
    Fragment f;
#pragma unroll
    for (int i = 0; i < 16; i++) f[i] = ((const Element *)tile)[(depth + i) * PITCH + row + lane % 16];
    return f;
}

__device__ inline void multiply_add(Sums &sums, const Fragment &a, const Fragment &b) {
    *(EightFloats *)sums.at = WMMA(a, b, *(EightFloats *)sums.at);
}

__device__ inline int row_of_sum(int at, int lane) { return 2 * at + lane / 16; }
__device__ inline int column_of_sum(int at, int lane) { return lane % 16; }

__device__ inline void start_copy(T *to, const T *from, bool is_there) {}
__device__ inline void end_group_of_copies() {}
template <int LATEST> __device__ inline void wait_for_all_groups_but() {}

#else
#error "on AMD's GPUs, MMA needs RDNA 3 (gfx11)"
#endif
