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
    """The inverse of `stored`."""
    return (array.astype(np.uint32) << 16).view(np.float32) if type_name == "bfloat16" else array


def as_bytes(array: Array) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def fits(*shapes: tuple[int, ...]) -> bool:
    """Whether two shapes have one layout. Flattening and extra axes of 1 keep it."""
    one, other = ([n for n in shape if n != 1] for shape in shapes)
    return one == other or (math.prod(one) == math.prod(other) and 1 in (len(one), len(other)))


def mismatches(
    actual: Array, expected: Array, argument: Argument, scale: float
) -> NDArray[np.bool_]:
    """Where the error is over the tolerance times `scale`."""
    kind, bits = argument.type, f"u{expected.itemsize}"
    if (tolerance := argument.tolerance) is None:
        tolerance = DEFAULT_TOLERANCES.get(kind, 0)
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
    """Inputs with their correct outputs. They are saved, so that a new worker can load them."""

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
