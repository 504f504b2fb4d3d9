"""The values that an output has before a call, so that what the kernel leaves unwritten shows."""

import math
from dataclasses import replace

import numpy as np

from tuner.backends.dtypes import dtype_of
from tuner.core.problem import Argument
from tuner.core.types import COMPLEX, FLOAT, real_type
from tuner.measure.outputs import flat_parts
from tuner.measure.values import Array, joined, numeric, stored

_LARGE = {"float16": 6e4, "float8_e4m3fn": 448, "float8_e4m3fnuz": 240}
_LARGE |= dict.fromkeys(["float8_e5m2", "float8_e5m2fnuz"], 57344)


def poison(expected: Array, argument: Argument, turn: int, is_known: bool = True) -> Array:
    """Values that all differ from the flat `expected`, for an output before call number `turn`.

    One poison is not enough: `max` and `min` ignore a NaN, and one extreme each. So later calls
    get the two extremes alternating, first in one order and then in the other.
    """
    kind = argument.type
    if argument.members:
        own = (poison(each, part, turn, is_known) for part, each in flat_parts(argument, expected))
        return joined(argument, own, expected.size)
    if argument.kind == COMPLEX or kind == "bool":
        plain = replace(argument, type="uint8" if kind == "bool" else real_type(kind))
        return poison(expected.view(plain.type), plain, turn, is_known).view(kind)
    extremes: tuple[float, float]
    if is_float := argument.kind == FLOAT:
        wrong = stored(np.where(np.isnan(numeric(expected, kind)), 1, np.nan), kind)
        extremes = -_LARGE.get(kind, 1e38), _LARGE.get(kind, 1e38)
    else:
        unsigned = expected.view(f"u{expected.itemsize}")
        wrong = (unsigned ^ unsigned.dtype.type(1 << 8 * expected.itemsize - 1)).view(
            expected.dtype
        )
        extremes = argument.integer_range
    if turn == 0:
        return wrong
    pair = stored(np.array(extremes, float if is_float else kind), kind)
    extreme = pair[(np.arange(expected.size) + turn) % 2]
    return np.where(extreme == expected, wrong, extreme) if is_known else extreme


def unknown_values(argument: Argument, turn: int, count: int | None = None) -> Array:
    """The poison for an array whose right values are not known, or for `count` elements of it."""
    count = math.prod(argument.extents or []) if count is None else count
    return poison(np.zeros(count, dtype_of(argument)), argument, turn, is_known=False)
