"""A small model that calls the three kernels, and checks them against torch.

With no GPU, run it with TRITON_INTERPRET=1.
"""

import torch
from layer_norm import layer_norm, layer_norm_backward, layer_norm_forward
from matmul import matmul, matmul_kernel
from softmax import softmax, softmax_kernel
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, BATCHES = (4096, [1, 1, 1, 512]) if DEVICE == "cuda" else (72, [1, 1, 1, 3])


def random(*shape):
    return torch.randn(*shape, dtype=torch.float16, device=DEVICE)


def check(got, want):
    torch.testing.assert_close(got.float(), want.float(), rtol=2e-2, atol=2e-2)


torch.manual_seed(0)
projection = (random(WIDTH, WIDTH) / WIDTH**0.5).T
parameters = [random(WIDTH).requires_grad_() for _ in ("weight", "bias")]
for batch in BATCHES:
    x = random(batch, WIDTH).requires_grad_()
    inputs, dy = [x, *parameters], random(batch, WIDTH) / batch**0.5
    normal = layer_norm(*inputs)
    wanted = functional.layer_norm(x.float(), [WIDTH], *(each.float() for each in parameters))
    check(normal, wanted)
    gradients = (torch.autograd.grad(y, inputs, dy) for y in (normal, wanted))
    for got, want in zip(*gradients, strict=True):
        check(got, want)
    hidden = matmul(normal.detach(), projection, "leaky_relu")
    check(hidden, functional.leaky_relu(normal.float() @ projection.float()))
    check(softmax(hidden), hidden.float().softmax(dim=1))

for kernel in layer_norm_forward, layer_norm_backward, matmul_kernel, softmax_kernel:
    print(kernel.best_config)
