"""C = A B for any sizes. A piece of work is one tile of C, and one part of its sum."""

import torch
import triton
import triton.language as tl

FINISH_BLOCK = 1024
UNITS_WITHOUT_A_GPU = 3


@triton.jit
def finished(sums, bias, columns, n, EPILOGUE: tl.constexpr):
    if EPILOGUE > 0:
        sums += tl.load(bias + columns, mask=columns < n, other=0).to(tl.float32)
    if EPILOGUE > 1:
        sums = tl.maximum(sums, 0)
    return sums


@triton.jit
def piece_of_work(
    piece, c, a, b, bias, m, n, k, b_down, b_across,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
    SPLIT: tl.constexpr, EVEN: tl.constexpr, EPILOGUE: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    down, across = tl.cdiv(m, BM), tl.cdiv(n, BN)
    part, tile = piece // (down * across), piece % (down * across)
    # Tiles are taken column by column within GROUP rows, so that neighbours share A and B.
    first = tile // (GROUP * across) * GROUP
    height, within = tl.minimum(down - first, GROUP), tile % (GROUP * across)
    rows = (first + within % height).to(INDEX) * BM + tl.arange(0, BM)[:, None]
    columns = (within // height).to(INDEX) * BN + tl.arange(0, BN)[None, :]
    steps = tl.cdiv(k, BK * SPLIT)
    depths = (part * steps).to(INDEX) * BK + tl.arange(0, BK)
    left = a + rows * k + depths[None, :]
    right = b + depths[:, None] * b_down + columns * b_across
    sums = tl.zeros((BM, BN), tl.float32)
    for step in range(steps):
        if EVEN:
            x, y = tl.load(left), tl.load(right)
        else:
            inside = depths < k - step * BK
            x = tl.load(left, mask=(rows < m) & inside[None, :], other=0.0)
            y = tl.load(right, mask=inside[:, None] & (columns < n), other=0.0)
        # Hopper sums 8-bit products with fewer bits, unless it is told how many at most.
        sums = tl.dot(x, y, sums, max_num_imprecise_acc=BK)
        left += BK
        right += BK * tl.cast(b_down, INDEX)
    sums = finished(sums, bias, columns, n, EPILOGUE)
    place = c + (part * m + rows) * n + columns
    tl.store(place, sums.to(c.dtype.element_ty), mask=(rows < m) & (columns < n))


@triton.jit
def multiply(
    c, a, b, bias, m, n, k, b_down, b_across, pieces,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
    SPLIT: tl.constexpr, EVEN: tl.constexpr, EPILOGUE: tl.constexpr, INDEX: tl.constexpr,
    PERSISTENT: tl.constexpr,
):  # fmt: skip
    if PERSISTENT:
        for piece in tl.range(tl.program_id(0), pieces, tl.num_programs(0), flatten=True):
            piece_of_work(
                piece, c, a, b, bias, m, n, k, b_down, b_across,
                BM, BN, BK, GROUP, SPLIT, EVEN, EPILOGUE, INDEX,
            )  # fmt: skip
    else:
        piece_of_work(
            tl.program_id(0), c, a, b, bias, m, n, k, b_down, b_across,
            BM, BN, BK, GROUP, SPLIT, EVEN, EPILOGUE, INDEX,
        )  # fmt: skip


@triton.jit
def finish(
    c, parts, bias, size, n,
    SPLIT: tl.constexpr, EPILOGUE: tl.constexpr, INDEX: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    at = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    sums, place = tl.zeros((BLOCK,), tl.float32), parts + at
    for _ in tl.static_range(SPLIT):
        sums += tl.load(place, mask=at < size, other=0).to(tl.float32)
        place += size
    sums = finished(sums, bias, at % n, n, EPILOGUE)
    tl.store(c + at, sums.to(c.dtype.element_ty), mask=at < size)


def launch(c, a, b, bias, tb, epilogue, BM, BN, BK, GROUP, SPLIT, PER_UNIT, FUSED=True, **options):
    (m, n), k = c.shape, a.shape[1]
    b = b.T if tb else b
    parts = c if SPLIT == 1 else c.new_empty((SPLIT, m, n), dtype=torch.float32)
    pieces = triton.cdiv(m, BM) * triton.cdiv(n, BN) * SPLIT
    programs = min(pieces, PER_UNIT * units_of(c.device)) if PER_UNIT else pieces
    is_even = not (m % BM or n % BN or k % (BK * SPLIT))
    is_fused = FUSED and SPLIT == 1
    index = tl.int64 if max(a.numel(), b.numel(), parts.numel()) > 2**30 else tl.int32
    multiply[(programs,)](
        parts, a, b, bias, m, n, k, *b.stride(), pieces,
        BM, BN, BK, GROUP, SPLIT, is_even, epilogue if is_fused else 0, index, PER_UNIT > 0,
        **options,
    )  # fmt: skip
    if SPLIT > 1 or (epilogue and not is_fused):
        grid = (triton.cdiv(m * n, FINISH_BLOCK),)
        finish[grid](c, parts, bias, m * n, n, SPLIT, epilogue, index, FINISH_BLOCK)


def units_of(device):
    if device.type != "cuda":
        return UNITS_WITHOUT_A_GPU
    return torch.cuda.get_device_properties(device).multi_processor_count
