"""A fused softmax: each program holds a whole row, and takes every `num_programs`-th one."""

import torch
import triton
import triton.language as tl

import tuner


@tuner.autotune(
    configs=[
        triton.Config({"ROWS_EACH": rows}, num_warps=warps, num_stages=stages)
        for rows in (1, 4)
        for warps, stages in ((4, 2), (8, 2), (16, 4))
    ],
    key=["n_rows", "n_cols"],
)
@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n_cols"])})
@triton.jit
def softmax_kernel(
    y_ptr, x_ptr, y_stride, x_stride, n_rows, n_cols, ROWS_EACH: tl.constexpr, BLOCK: tl.constexpr
):
    columns = tl.arange(0, BLOCK)
    inside = columns < n_cols
    for turn in range(ROWS_EACH):
        row = tl.program_id(0) + turn * tl.num_programs(0)
        if row < n_rows:
            x = tl.load(x_ptr + row * x_stride + columns, mask=inside, other=float("-inf"))
            weights = tl.exp(x.to(tl.float32) - tl.max(x, axis=0))
            tl.store(y_ptr + row * y_stride + columns, weights / tl.sum(weights), mask=inside)


def softmax(x):
    n_rows, n_cols = x.shape
    y = torch.empty(n_rows, n_cols, dtype=x.dtype, device=x.device)
    softmax_kernel[lambda meta: (triton.cdiv(n_rows, meta["ROWS_EACH"]),)](
        y, x, y.stride(0), x.stride(0), n_rows, n_cols
    )
    return y
