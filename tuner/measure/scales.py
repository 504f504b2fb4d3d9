"""The scale of each element of an output: the magnitude of the largest element that is like it.

An element's own magnitude would not do: a sum can be near zero by chance, while its error is not.
Nor would the output's largest, which may be a mask. So all elements count as alike, unless too
many are too small for that to be chance. The work is done on logarithms to base 2.

Small values that are differences of large terms get their scale from how far they move when the
inputs change in the last place. Fixed `expected` values cannot show that.
"""

import math
from collections.abc import Iterator

import numpy as np

from tuner.measure.values import Array

# Honest results are taken for two groups about once in 2**20.
CHANCE_BITS = 20
BINS_PER_BIT = 2
# A mask's values are all this close to the largest, even where scores were added to them.
MASK_SHARE = 0.99
# Neighbours in memory stand in for the rows of an array that is declared flat.
BLOCK = 32
# A prefix sum stays near zero for a while, with the error of the large values before.
SMALL_BLOCK_BITS = 12
MIN_LINE = 16
HEADROOM = 2
# `1 + erf(x)` and its like give tiny values that have the rounding error of a 1.
TAIL_SHARE = 0.1
# So far below the median, a value is the reference's own rounding of a zero.
NOISE_BITS = 40


def scales_of(magnitudes: Array) -> Array:
    """The scales, or one number if all elements are alike. None is above the largest magnitude.

    `magnitudes` are finite, and their first axis is that of the independent cases.
    """
    largest = magnitudes.max(initial=0)
    if not largest:
        return np.asarray(largest)
    known = (magnitudes > 0) & (magnitudes < MASK_SHARE * largest)
    if not known.any():  # What lies between masks is zero, or there is nothing between them.
        return np.asarray(
            largest if magnitudes.all() else np.where(magnitudes, largest, min(largest, 1))
        )
    masks = ~known & (magnitudes > 0)
    known.flat[magnitudes.argmax()] = True
    logs = np.log2(magnitudes, out=np.zeros(magnitudes.shape, np.float32), where=known)
    sample = logs[known]
    lower, median, upper = np.quantile(sample[:: sample.size // 4096 | 1], [0.25, 0.5, 0.75])
    if sample.size >= MIN_LINE and lower > median - NOISE_BITS / 2:
        known &= logs > median - NOISE_BITS
    effects, tops = _effects(logs, known), _group_tops(logs[known])
    if not effects.ndim and len(tops) == 1:
        return np.asarray(largest)
    fitted = effects + _top_for(logs - effects, known) if effects.ndim else -np.inf
    tail = math.log2(TAIL_SHARE / HEADROOM) + min(0, upper)
    plain = np.maximum(_top_for(logs, known), tail)
    if effects.ndim:
        plain = np.minimum(plain, _nearby_tops(logs, known))
    with np.errstate(over="ignore"):
        scales = HEADROOM * np.exp2(np.maximum(fitted, plain), dtype=magnitudes.dtype)
    return np.asarray(np.where(masks, largest, np.clip(scales, magnitudes, largest)))


def _group_tops(logs: Array) -> Array:
    """Splits the values into groups of like magnitude, and gives each group's upper end.

    If k of n values are below a, by cancellation, then their scale is about a * n / k. The ratio
    is squared, to allow for squares and products of such values.
    """
    low = math.floor(logs.min())
    counts = np.bincount(((logs - low) * BINS_PER_BIT).astype(np.intp))
    edges = low + (np.flatnonzero(counts) + 1) / BINS_PER_BIT
    counts, tops = counts[counts > 0], []
    while counts.size:
        end, before = counts.size, 0
        while end != before:
            below = counts[:end].cumsum()
            limits = edges[:end] + 2 * np.log2(2 * below[-1] / below) + CHANCE_BITS / below
            before, end = end, int(np.searchsorted(edges[:end], limits.min(), "right"))
        tops.append(edges[end - 1])
        counts, edges = counts[end:], edges[end:]
    return np.array(tops, np.float32)


def _top_for(logs: Array, known: Array) -> Array:
    """The upper end of each value's group. Zeros join the group of the lowest eighth."""
    sample = logs[known]
    tops = _group_tops(sample)
    if len(tops) == 1:
        return tops
    low = np.quantile(sample[:: sample.size // 4096 | 1], 1 / 8, method="lower")
    return tops[np.searchsorted(tops[:-1], np.where(known, logs, low))]


def _effects(logs: Array, known: Array) -> Array:
    """How much larger than usual the row, the column and the block of each element are.

    Only a difference that cannot be chance counts. The result is a plain 0 if there is none.
    """
    effects = np.zeros((), np.float32)
    rest = np.where(known, logs - logs.mean(where=known, dtype=float).astype(np.float32), 0)
    for axis in _axes(logs):
        count = np.maximum(_reduced(np.add, known, axis), 1)
        mean = _reduced(np.add, rest, axis) / count
        high = mean > 1 + 3 / np.sqrt(count)
        low = mean < -1.5 - 6 / np.sqrt(count) - CHANCE_BITS / count
        if axis is None and not (mean[low] < -SMALL_BLOCK_BITS).any():
            low[...] = False
        if (high | low).any():
            effect = _spread(np.where(high | low, mean, 0), axis, logs.shape)
            effects, rest = effects + effect, np.where(known, rest - effect, 0)
    return effects


def _nearby_tops(logs: Array, known: Array) -> Array:
    """The least of the largest values of an element's row, its column and its block."""
    tops, values = np.full(logs.shape, np.inf, np.float32), np.where(known, logs, -np.inf)
    for axis in _axes(logs):
        enough = _reduced(np.add, known, axis) >= MIN_LINE
        top = np.where(enough, _reduced(np.maximum, values, axis), np.inf)
        np.minimum(tops, _spread(top, axis, logs.shape), out=tops)
    return tops


def _axes(array: Array) -> Iterator[int | None]:
    """The axes, longest first, and then None, which stands for blocks."""
    long_first = sorted(range(array.ndim), key=lambda axis: -array.shape[axis])
    yield from (axis for axis in long_first if array.shape[axis] > 1)
    if array[0].size > BLOCK:
        yield None


def _reduced(operation: np.ufunc, array: Array, axis: int | None) -> Array:
    if axis is not None:
        return np.asarray(operation.reduce(array, axis, np.float32, keepdims=True))
    starts = np.arange(0, array[0].size, BLOCK)
    return operation.reduceat(array.reshape(len(array), -1), starts, 1, np.float32)


def _spread(reduced: Array, axis: int | None, shape: tuple[int, ...]) -> Array:
    if axis is not None:
        return reduced
    return reduced.repeat(BLOCK, 1)[:, : math.prod(shape[1:])].reshape(shape)
