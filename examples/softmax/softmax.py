"""Softmax over rows, in Triton. A row may be longer than a block."""

import triton
import triton.language as tl


@triton.jit
def softmax_rows(y, x, width, BLOCK: tl.constexpr):
    row = tl.program_id(0) * width
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        top = tl.maximum(top, tl.load(x + row + at, mask=at < width, other=float("-inf")))
    peak = tl.max(top)
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.exp(tl.load(x + row + at, mask=at < width, other=float("-inf")) - peak)
    total = tl.sum(sums)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + at, mask=at < width)
        tl.store(y + row + at, tl.exp(values - peak) / total, mask=at < width)


def launch(y, x, BLOCK, num_warps, num_stages):
    rows, width = x.shape
    softmax_rows[(rows,)](y, x, width, BLOCK=BLOCK, num_warps=num_warps, num_stages=num_stages)
