"""Test data: how arrays of a task's types are generated, stored, poisoned and compared."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.problem import Argument, Problem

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


def fits(*shapes: tuple[int, ...]) -> bool:
    """Flat or with extra axes of 1 is the same layout; transposed is not."""
    one, other = ([n for n in shape if n != 1] for shape in shapes)
    return one == other or (math.prod(one) == math.prod(other) and 1 in (len(one), len(other)))


def poison(expected: Array, argument: Argument, turn: int) -> Array:
    """Values that are wrong in every place, whatever the right ones are.

    No one poison will do: `max` and `min` pass over a NaN, and over one extreme each. So after
    the first turn come both extremes, side by side, and then the other way round.
    """
    kind = argument.type
    extremes: tuple[float, float]
    if "float" in kind:
        wrong = stored(np.where(np.isnan(numeric(expected, kind)), 1, np.nan), kind)
        extremes = (-6e4, 6e4) if kind == "float16" else (-1e38, 1e38)
    else:
        unsigned = expected.view(f"u{expected.itemsize}")
        wrong = (unsigned ^ unsigned.dtype.type(1 << argument.bits - 1)).view(expected.dtype)
        extremes = argument.integer_range
    if turn == 0:
        return wrong
    pair = stored(np.array(extremes, float if "float" in kind else kind), kind)
    extreme = pair[(np.arange(expected.size) + turn) % 2]
    return np.where(extreme == expected, wrong, extreme)


def mismatches(
    actual: Array, expected: Array, argument: Argument, scale: float
) -> NDArray[np.bool_]:
    """Where the error is over the tolerance times `scale`."""
    kind, bits = argument.type, f"u{expected.itemsize}"
    tolerance = (
        DEFAULT_TOLERANCES.get(kind, 0) if argument.tolerance is None else argument.tolerance
    )
    differ: NDArray[np.bool_] = actual.view(bits) != expected.view(bits)
    if not differ.any():
        return differ
    got, want = numeric(actual, kind), numeric(expected, kind)
    with np.errstate(all="ignore"):
        if tolerance:
            wide = np.float32 if "float" in kind and want.itemsize <= 4 else np.float64
            differ &= ~(np.abs(np.subtract(got, want, dtype=wide)) <= tolerance * scale)
        return differ & ~(np.isnan(got) & np.isnan(want)) if differ.any() else differ


def scale_of(values: Array) -> float:
    finite = np.isfinite(values)
    kept = values if finite.all() else values[finite]
    return max(-float(kept.min(initial=0)), float(kept.max(initial=0)))


def case_count(problem_index: int) -> int:
    """The tuned shape is checked twice before timing and once after; a check shape, once."""
    return 1 if problem_index else 3


@dataclass(frozen=True)
class CheckCase:
    inputs: dict[str, Array]
    expected: dict[str, Array]


def save_cases(cases: list[CheckCase], scratch: Path, problem_index: int) -> None:
    for number, case in enumerate(cases):
        with (scratch / f"case-{problem_index}-{number}").open("wb") as file:
            for array in [*case.inputs.values(), *case.expected.values()]:
                np.save(file, array.reshape(-1), allow_pickle=False)


def load_cases(problem: Problem, scratch: Path, problem_index: int) -> list[CheckCase]:
    cases = []
    for number in range(case_count(problem_index)):
        with (scratch / f"case-{problem_index}-{number}").open("rb") as file:
            inputs = {a.name: np.load(file) for a in problem.arrays if a.is_input}
            expected = {a.name: np.load(file) for a in problem.arrays if a.is_output}
        cases.append(CheckCase(inputs, expected))
    return cases
