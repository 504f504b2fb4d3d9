"""Arrays of a task's types: how they are stored, drawn, poisoned and compared."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.measure.problem import Argument

Array = NDArray[Any]

DEFAULT_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "float64": 1e-12}
INTEGER_REACH = 1000


def stored(values: Array, type_name: str) -> Array:
    """The values as the kernel sees them. numpy has no bfloat16, so its bits go in a uint16."""
    if type_name != "bfloat16":
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(values, type_name)
    single = np.ascontiguousarray(values, np.float32)
    bits = single.view(np.uint32)
    nearest_even = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    return np.where(np.isnan(single), 0x7FC0, nearest_even).astype(np.uint16)


def numeric(array: Array, type_name: str) -> Array:
    """The numbers that a stored array stands for."""
    return (array.astype(np.uint32) << 16).view(np.float32) if type_name == "bfloat16" else array


def as_bytes(array: Array) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def draw(argument: Argument, rng: np.random.Generator) -> Array:
    extents = argument.extents or []
    if "float" in argument.type:
        low, high = argument.bounds or (-1, 1)
        return stored(rng.uniform(low, high, extents), argument.type)
    least, most = argument.integer_range
    low, high = argument.bounds or (max(least, -INTEGER_REACH), min(most, INTEGER_REACH))
    whole = rng.integers(int(low), int(high), extents, np.dtype(argument.type), endpoint=True)
    return stored(whole, argument.type)


def poison(expected: Array, type_name: str) -> Array:
    """Values that are wrong in every place, whatever the right ones are."""
    if "float" in type_name:
        return stored(np.where(np.isnan(numeric(expected, type_name)), 1, np.nan), type_name)
    unsigned = expected.view(f"u{expected.itemsize}")
    half_a_range_away: Array = unsigned ^ unsigned.dtype.type(1 << (8 * expected.itemsize - 1))
    return half_a_range_away.view(expected.dtype)


def mismatches(
    actual: Array, expected: Array, type_name: str, tolerance: float | None
) -> NDArray[np.bool_]:
    """Where the error is over `tolerance` times the largest finite value of the reference."""
    if tolerance is None:
        tolerance = DEFAULT_TOLERANCES.get(type_name, 0)
    bits = f"u{expected.itemsize}"
    differ: NDArray[np.bool_] = actual.view(bits) != expected.view(bits)
    if not differ.any():
        return differ
    got, want = numeric(actual, type_name), numeric(expected, type_name)
    with np.errstate(all="ignore"):
        if tolerance:
            wide = np.float32 if "float" in type_name and want.itemsize <= 4 else np.float64
            differ &= ~(np.abs(np.subtract(got, want, dtype=wide)) <= tolerance * scale_of(want))
        return differ & ~(np.isnan(got) & np.isnan(want)) if differ.any() else differ


def scale_of(values: Array) -> float:
    finite = np.isfinite(values)
    kept = values if finite.all() else values[finite]
    return max(-float(kept.min(initial=0)), float(kept.max(initial=0)))
