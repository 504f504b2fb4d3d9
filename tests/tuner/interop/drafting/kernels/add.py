"""No list of configs: the wrapper fixes the block. The top level needs a GPU."""

import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()


@triton.jit
def add_kernel(x_ptr, y_ptr, sum_ptr, count, weight, BLOCK: tl.constexpr):
    at = tl.program_id(axis=0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count  # The last block may be partial.
    x, y = tl.load(x_ptr + at, mask=inside), tl.load(y_ptr + at, mask=inside)
    tl.store(sum_ptr + at, x + weight * y, mask=inside)


def add(x, y, weight=0.5):
    total = torch.empty_like(x)
    assert x.device == DEVICE
    n = total.numel()
    block = 512
    add_kernel[(triton.cdiv(n, block),)](x, y, total, n, weight, BLOCK=block, num_warps=2)
    return total


size = 3000
x = torch.rand(size, device=DEVICE)
y = torch.rand(size, device=DEVICE)
print(add(x, y), triton.testing.do_bench(lambda: add(x, y)))
