"""Several kernels, whose launches say less and less."""

import torch
import triton
import triton.language as tl
from triton import Config

import tuner

UNITS = torch.cuda.get_device_properties(0).multi_processor_count


@triton.jit
def softmax_kernel(out, source, out_stride, in_stride, n_rows, n_cols, BLOCK_SIZE: tl.constexpr):
    cols = tl.arange(0, BLOCK_SIZE)
    for row in tl.range(tl.program_id(0), n_rows, tl.num_programs(0)):
        x = tl.load(source + row * in_stride + cols, mask=cols < n_cols, other=-float("inf"))
        powers = tl.exp(x - tl.max(x, axis=0))
        tl.store(out + row * out_stride + cols, powers / tl.sum(powers, axis=0), cols < n_cols)


def softmax(x):
    rows, cols = x.shape
    y = torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    softmax_kernel[(min(UNITS, rows), 1, 1)](y, x, y.stride(0), x.stride(0), rows, cols, block)
    return y


@triton.autotune(
    [Config({"BLOCK": 2**power}, warps) for power in range(5, 7) for warps in (1, 2)]
    + [Config(kwargs={"BLOCK": 128}, maxnreg=64)],
    ["N"],
    reset_to_zero=["Total"],
)
@triton.jit
def scale_kernel(X, W, Y, Total, stride, N, eps, BLOCK: tl.constexpr):
    X += tl.program_id(0) * stride
    Y += tl.program_id(0) * stride
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        y = tl.load(X + cols, mask=cols < N) * tl.load(W + cols, mask=cols < N) + eps
        tl.store(Y + cols, y, mask=cols < N)
        tl.atomic_add(Total + cols, y * y, mask=cols < N)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        y = torch.empty_like(x)
        flat = x.reshape(-1, x.shape[-1])
        M, N = flat.shape
        total = torch.empty((N,), dtype=torch.float32, device=x.device)
        if 65536 // x.element_size() < N:
            raise RuntimeError("the rows are too long")
        scale_kernel[(M,)](flat, weight, y, total, flat.stride(0), N, eps)
        ctx.save_for_backward(total)
        return y


@tuner.autotune(
    knobs={"BLOCK": [32, 64, 128], "num_warps": range(1, 3)},
    rules=["BLOCK >= 32 * num_warps"],
    key=["n"],
)
@triton.jit
def gather_kernel(table_ptr, index_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(index_ptr + at, mask=at < n, other=0)
    tl.store(out_ptr + at, tl.load(table_ptr + index) + tl.load(out_ptr + at, at < n), at < n)


@triton.jit
def transpose_kernel(
    x_ptr, y_ptr, M, N, stride_xm, stride_xn, stride_yn, stride_ym,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    inside = (rows < M) & (cols < N)
    x = tl.load(x_ptr + rows * stride_xm + cols * stride_xn, inside)
    tl.store(y_ptr + cols * stride_yn + rows * stride_ym, x, inside)
