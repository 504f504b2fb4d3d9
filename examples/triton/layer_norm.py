"""Layer normalisation with its backward pass, which sums the parameters' gradients by atomics."""

import torch
import triton
import triton.language as tl

import tuner

CONFIGS = [triton.Config({"BLOCK": block}, num_warps=block // 64) for block in (128, 256, 1024)]


@tuner.autotune(configs=CONFIGS, key=["width"])
@triton.jit
def layer_norm_forward(X, Y, W, B, Mean, Rstd, width, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    X, Y = X + row * width, Y + row * width
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(X + at, mask=at < width, other=0.0).to(tl.float32)
    mean = tl.sum(sums) / width
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(X + at, mask=at < width, other=0.0).to(tl.float32)
        squares += tl.where(at < width, (x - mean) * (x - mean), 0.0)
    rstd = 1 / tl.sqrt(tl.sum(squares) / width + eps)
    tl.store(Mean + row, mean)
    tl.store(Rstd + row, rstd)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(X + at, mask=at < width).to(tl.float32)
        w, b = tl.load(W + at, mask=at < width), tl.load(B + at, mask=at < width)
        tl.store(Y + at, (x - mean) * rstd * w + b, mask=at < width)


@tuner.autotune(configs=CONFIGS, key=["width"], reset_to_zero=["DW", "DB"])
@triton.jit
def layer_norm_backward(DX, DW, DB, DY, X, W, Mean, Rstd, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    X, DX, DY = X + row * width, DX + row * width, DY + row * width
    mean, rstd = tl.load(Mean + row), tl.load(Rstd + row)
    along, plain = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        unit = (tl.load(X + at, mask=at < width, other=0.0).to(tl.float32) - mean) * rstd
        dy = tl.load(DY + at, mask=at < width, other=0.0).to(tl.float32)
        scaled = dy * tl.load(W + at, mask=at < width, other=0.0)
        along += unit * scaled
        plain += scaled
        tl.atomic_add(DW + at, dy * unit, mask=at < width)
        tl.atomic_add(DB + at, dy, mask=at < width)
    along_mean, plain_mean = tl.sum(along) / width, tl.sum(plain) / width
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        unit = (tl.load(X + at, mask=at < width).to(tl.float32) - mean) * rstd
        scaled = tl.load(DY + at, mask=at < width).to(tl.float32) * tl.load(W + at, mask=at < width)
        tl.store(DX + at, (scaled - unit * along_mean - plain_mean) * rstd, mask=at < width)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        rows, width = x.shape
        y = torch.empty_like(x)
        mean, rstd = (torch.empty(rows, dtype=torch.float32, device=x.device) for _ in range(2))
        layer_norm_forward[(rows,)](x, y, weight, bias, mean, rstd, width, 1e-5)
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        rows, width = x.shape
        dx = torch.empty_like(x)
        dw, db = (torch.zeros(width, dtype=torch.float32, device=x.device) for _ in range(2))
        layer_norm_backward[(rows,)](dx, dw, db, dy.contiguous(), x, weight, mean, rstd, width)
        return dx, dw.to(weight.dtype), db.to(weight.dtype)


layer_norm = LayerNorm.apply
