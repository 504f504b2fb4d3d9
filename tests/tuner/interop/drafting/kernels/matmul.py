"""Configs from helpers that ask the GPU, heuristics, a helper kernel, and a benchmark."""

import itertools

import torch
import triton
import triton.language as tl

SLOPE = tl.constexpr(0.25)


def is_cuda():
    return triton.runtime.driver.active.get_current_target().backend == "cuda"


def nvidia_configs():
    found = []
    for rows, cols in itertools.product([32, 64], repeat=2):
        if rows > cols:
            continue
        tile = {"BLOCK_M": rows, "BLOCK_N": cols, "BLOCK_K": 32}
        found.append(triton.Config(tile, num_stages=2, num_warps=4 if cols < 64 else 8))
    return found


def amd_configs():
    return [triton.Config({"BLOCK_M": 16, "BLOCK_N": 16, "BLOCK_K": k}) for k in (16, 32)]


def all_configs():
    if is_cuda():
        return nvidia_configs()
    return amd_configs()


@triton.jit
def leaky(x):
    return tl.where(x >= 0, x, SLOPE * x)


@triton.autotune(configs=all_configs(), key=["N", "M", "K"])
@triton.heuristics({"EVEN_K": lambda args: args["K"] % args["BLOCK_K"] == 0})
@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_am, stride_ak, stride_bk, stride_bn, stride_cm, stride_cn,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, EVEN_K: tl.constexpr,
    ACTIVATION: tl.constexpr,
):  # fmt: skip
    across = tl.cdiv(N, BLOCK_N)
    rows = tl.program_id(0) // across * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(0) % across * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    inner = tl.arange(0, BLOCK_K)
    a = a_ptr + (rows % M * stride_am + inner[None, :] * stride_ak)
    b = b_ptr + (inner[:, None] * stride_bk + cols % N * stride_bn)
    total = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, K, BLOCK_K):
        if EVEN_K:
            total += tl.dot(tl.load(a), tl.load(b))
        else:
            left = tl.load(a, mask=inner[None, :] < K - start, other=0.0)
            total += tl.dot(left, tl.load(b, mask=inner[:, None] < K - start, other=0.0))
        a += BLOCK_K * stride_ak
        b += BLOCK_K * stride_bk
    if ACTIVATION == "leaky":
        total = leaky(total)
    c = c_ptr + stride_cm * rows + stride_cn * cols
    tl.store(c, total.to(tl.float16), mask=(rows < M) & (cols < N))


def matmul(a, b, activation=""):
    assert a.is_contiguous(), "a must be contiguous"
    M, K = a.shape
    K, N = b.shape
    c = torch.empty((M, N), device=a.device, dtype=torch.float16)

    def grid(META):
        return (triton.cdiv(M, META["BLOCK_M"]) * triton.cdiv(N, META["BLOCK_N"]),)

    strides = a.stride(0), a.stride(1), *b.stride(), *c.stride()
    matmul_kernel[grid](a, b, c, M, N, K, *strides, ACTIVATION=activation)
    return c


a = torch.randn((70, 50), device="cuda", dtype=torch.float16)
b = torch.randn((50, 90), device="cuda", dtype=torch.float16)
matmul(a, b, "leaky")
for size in range(128, 4096, 128):
    square = torch.randn(size, size, device="cuda", dtype=torch.float16)
    print(size, triton.testing.do_bench(lambda square=square: matmul(square, square)))
