"""Copies of a call's arguments, laid out in memory as the originals are."""

import copy
from typing import Any, Generic, TypeVar

import numpy as np

from tuner.measure.values import Array

ALIGNMENT = 64

T = TypeVar("T")


class Copies(Generic[T]):
    """`deepcopy` alone would pack a strided array, and part two that share memory. A variant that
    is wrong for just those would pass."""

    def __init__(self, original: T) -> None:
        self._original = original
        memo: dict[int, Any] = {}
        copy.deepcopy(original, memo)
        met = memo.get(id(memo), [])  # Where it keeps all that it has copied.
        arrays = (each for each in met if type(each) is np.ndarray)
        self._arrays = [each for each in arrays if each.size and not each.dtype.hasobject]

    def __call__(self) -> T:
        memo: dict[int, Any] = {}
        for low, high, group in _overlapping(self._arrays):
            # Pages in the gaps between the values are never touched, and so cost nothing.
            block = np.zeros(high - low + ALIGNMENT, np.uint8)
            shift = (low - block.ctypes.data) % ALIGNMENT - low
            for each in group:
                twin = np.ndarray(
                    each.shape, each.dtype, block, each.ctypes.data + shift, each.strides
                )
                twin[...] = each
                twin.flags.writeable = each.flags.writeable
                memo[id(each)] = twin
        return copy.deepcopy(self._original, memo)


def _overlapping(arrays: list[Array]) -> list[tuple[int, int, list[Array]]]:
    groups: list[tuple[int, int, list[Array]]] = []
    for array in sorted(arrays, key=_span):
        low, high = _span(array)
        if groups and low < groups[-1][1]:
            first, last, earlier = groups.pop()
            groups.append((first, max(last, high), [*earlier, array]))
        else:
            groups.append((low, high, [array]))
    return groups


def _span(array: Array) -> tuple[int, int]:
    steps = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data
    low, high = (start + sum(pick(step, 0) for step in steps) for pick in (min, max))
    return low, high + array.itemsize
