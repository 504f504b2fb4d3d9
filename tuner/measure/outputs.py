"""Compares outputs with the reference's: as they are, or through the task's `reduce` or `check`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tuner.core.problem import Argument, Problem
from tuner.core.types import real_type
from tuner.measure.tolerance import default_tolerance, mismatches, worst_of
from tuner.measure.values import Array, fits, numeric, parts, stored

ROUNDING_ERROR = 0.01


class Mismatch(NamedTuple):
    """The wrong values of an output. `how_many` and `worst` are phrases of the `detail`."""

    positions: Array
    how_many: str
    worst: str
    detail: str
    may_be_rounding: bool


def mismatch_of(
    argument: Argument, actual: Array, expected: Array, bound: Array
) -> Mismatch | None:
    """Compares flat arrays, as they are stored."""
    name, bad = argument.name, np.flatnonzero(mismatches(actual, expected, argument.type, bound))
    if not bad.size:
        return None
    got, want = numeric(actual, argument.type), numeric(expected, argument.type)
    if argument.type == "bool":  # Any byte but 0 and 1 is wrong, and would print as True.
        got, want = got.view(np.uint8), want.view(np.uint8)
    at, error, allowed = worst_of(got, want, bound, bad)
    index = [int(i) for i in np.unravel_index(at, argument.extents or [1])]
    count = f"{bad.size} of {actual.size} values of {name}"
    worst = f"{name}{index} is {got[at]!s}, not {want[at]!s}"
    detail = f"{count} are wrong. The worst: {worst} (off by {error:.2g}, {allowed:.2g} allowed)"
    small = argument.is_inexact and error < max(ROUNDING_ERROR * abs(want[at]), 10 * allowed)
    if small:
        detail += ". If that is only rounding, raise the tolerance or give an atol."
    return Mismatch(bad, count, worst, detail, small)


def compared(problem: Problem, answer: Mapping[str, Array]) -> list[tuple[Argument, Array]]:
    """An answer as flat arrays of numbers, each with its type, shape and tolerance."""
    if not problem.by_function:
        return [
            each for output in problem.outputs for each in flat_parts(output, answer[output.name])
        ]
    described = ((_described(problem, name, array), array) for name, array in _numbers(answer))
    return [(each, stored(array, each.type).reshape(-1)) for each, array in described]


def flat_parts(argument: Argument, array: Array) -> list[tuple[Argument, Array]]:
    return [(part, np.ascontiguousarray(v).reshape(-1)) for part, v in parts(argument, array)]


def difference(
    problem: Problem,
    results: Mapping[str, Array],
    expected: Mapping[str, Array],
    bounds: Mapping[str, Array],
) -> str:
    """How what `reduce` returned differs from the reference's answer, or "" if it does not."""
    own = dict(_numbers(results))
    for part, want in compared(problem, expected):
        got, extents = own.get(part.name), tuple(part.extents or ())
        if got is None or not fits(got.shape, extents):
            found = "is missing" if got is None else f"has the shape {got.shape}"
            return f"{part.name} {found}, and the reference's has the shape {extents}"
        if not np.can_cast(got.dtype, want.dtype, "same_kind") and got.dtype.kind in "fc":
            # It has fractions or imaginary parts, which the reference's type would drop.
            part = replace(part, type="complex128" if got.dtype.kind == "c" else "float64")
            got, want = got + 0, stored(want, part.type)  # The sum turns -0 into 0.
        if wrong := mismatch_of(part, stored(got, part.type).reshape(-1), want, bounds[part.name]):
            return wrong.detail
    return ""


def assert_allclose(
    results: Mapping[str, Array], expected: Mapping[str, Array], atol: float
) -> None:
    """Compares as Kernel Tuner does, with `numpy.allclose(answer, result, atol=atol)`."""
    own = dict(_numbers(results))
    for name, answer in _numbers(expected):
        got, want = own[name].reshape(-1), answer.reshape(-1)
        if (wrong := np.flatnonzero(~np.isclose(want, got, atol=atol, equal_nan=True))).size:
            raise AssertionError(
                f"{wrong.size} of {got.size} values of {name} are wrong with atol={atol}. "
                f"The first: {name}[{wrong[0]}] is {got[wrong[0]]!s}, not {want[wrong[0]]!s}"
            )


def _numbers(arrays: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    for name, array in arrays.items():
        if members := array.dtype.names:
            yield from _numbers({f"{name}.{each}": array[each] for each in members})
        else:
            yield name, array


def _described(problem: Problem, name: str, array: Array) -> Argument:
    """A result has the tolerance of the output of its name, or else the loosest that is reduced.

    Its type is a wide one, since a sum need not fit the type of its terms.
    """
    named = [part for each in problem.outputs for part in each.parts() if part.name == name]
    taken = {
        each.same_as or each.name for each in problem.arguments if each.name in problem.reduced
    }
    reduced = [each for each in problem.outputs if each.name in taken] or problem.outputs
    outputs = [part for each in reduced for part in each.parts()]
    floats = [each for each in named or outputs if each.is_inexact]
    if array.dtype.kind in "biu" and not (named and floats):
        tolerance = None if floats else (named or outputs)[0].tolerance
        return Argument(name, "int64", "out", list(array.shape), tolerance=tolerance)

    def tolerance_of(each: Argument) -> float:
        return default_tolerance(each.type) if each.tolerance is None else each.tolerance

    like = max(floats or [replace((named or outputs)[0], type="float64")], key=tolerance_of)
    bits = 64 if real_type(like.type) == "float64" else 32
    kind = f"complex{2 * bits}" if array.dtype.kind == "c" else f"float{bits}"
    extents = list(array.shape)
    return Argument(name, kind, "out", extents, tolerance=tolerance_of(like), atol=like.atol)
