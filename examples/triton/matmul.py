"""A blocked matrix product, with tiles taken in groups for the L2 cache, and an activation."""

import torch
import triton
import triton.language as tl

import tuner

LEAK = tl.constexpr(0.01)


def tilings():
    sizes = [(128, 256, 64, 8, 3), (128, 128, 32, 4, 4), (64, 128, 32, 4, 4), (32, 64, 32, 2, 5)]
    return [
        triton.Config({"BM": m, "BN": n, "BK": k, "GROUP": 8}, num_warps=warps, num_stages=stages)
        for m, n, k, warps, stages in sizes
    ]


@triton.jit
def leaky_relu(x):
    return tl.where(x >= 0, x, LEAK * x)


@tuner.autotune(configs=tilings(), key=["M", "N", "K"])
@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, a_row, a_col, b_row, b_col, c_row, c_col,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
    ACTIVATION: tl.constexpr,
):  # fmt: skip
    tiles_down, tiles_across = tl.cdiv(M, BM), tl.cdiv(N, BN)
    group, within = (
        tl.program_id(0) // (GROUP * tiles_across),
        tl.program_id(0) % (GROUP * tiles_across),
    )
    height = min(tiles_down - group * GROUP, GROUP)
    rows = (group * GROUP + within % height) * BM + tl.arange(0, BM)
    columns = within // height * BN + tl.arange(0, BN)
    sums = tl.zeros((BM, BN), dtype=tl.float32)
    for start in range(0, K, BK):
        steps = start + tl.arange(0, BK)
        a_at = a_ptr + rows[:, None] * a_row + steps[None, :] * a_col
        b_at = b_ptr + steps[:, None] * b_row + columns[None, :] * b_col
        a = tl.load(a_at, mask=(rows[:, None] < M) & (steps[None, :] < K), other=0.0)
        b = tl.load(b_at, mask=(steps[:, None] < K) & (columns[None, :] < N), other=0.0)
        sums = tl.dot(a, b, sums)
    if ACTIVATION == "leaky_relu":
        sums = leaky_relu(sums)
    c_at = c_ptr + rows[:, None] * c_row + columns[None, :] * c_col
    tl.store(c_at, sums.to(c_ptr.dtype.element_ty), (rows[:, None] < M) & (columns[None, :] < N))


def matmul(a, b, activation=""):
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty(M, N, dtype=a.dtype, device=a.device)

    def grid(meta):
        return (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]),)

    strides = *a.stride(), *b.stride(), *c.stride()
    matmul_kernel[grid](a, b, c, M, N, K, *strides, ACTIVATION=activation)
    return c
