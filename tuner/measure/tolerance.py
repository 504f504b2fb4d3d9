"""How far each element of an output may be from the reference, and which ones are too far."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tuner.core.problem import Argument
from tuner.core.types import COMPLEX, FLOAT8, kind_of, real_type
from tuner.measure.scales import scales_of
from tuner.measure.values import Array, numeric, stored

DEFAULT_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "float64": 1e-12}
EPSILONS = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}
# Small values underflow, or are flushed to zero. Integers are rounded.
_LEAST_ERRORS = {"float16": 2**-23, "bfloat16": 2**-126, "float32": 2**-126, "float64": 2**-1022}
# An 8-bit float's relative step, and its least value.
_FLOAT8_STEPS = {
    "float8_e4m3fn": (2**-3, 2**-9),
    "float8_e5m2": (2**-2, 2**-16),
    "float8_e4m3fnuz": (2**-3, 2**-10),
    "float8_e5m2fnuz": (2**-2, 2**-17),
}

Sensitivity = Callable[[], Sequence[Array] | None]
"""For each case, how much the output moves per relative change of the inputs. None if unknown."""


def default_tolerance(kind: str) -> float:
    return _FLOAT8_STEPS[kind][0] if kind in FLOAT8 else DEFAULT_TOLERANCES.get(real_type(kind), 0)


def bounds_of(
    expected: Sequence[Array], argument: Argument, sensitivity: Sensitivity = lambda: None
) -> list[Array]:
    """For each case, the error that each element may have, or one number for all of them.

    The sensitivity is asked for only if the elements differ in scale. It shows which small ones
    are the difference of large terms.
    """
    kind, atol = argument.type, argument.atol or 0
    if kind in FLOAT8 and argument.tolerance is None:
        # A share of the scale that allows one step would hide most errors in smaller elements.
        (step, least), wide = _FLOAT8_STEPS[kind], [numeric(each, kind) for each in expected]
        as_half = bounds_of(wide, replace(argument, type="float16"), sensitivity)
        steps = (np.maximum(step * _magnitudes([each], kind)[0], least) for each in wide)
        return [np.maximum(*pair) for pair in zip(as_half, steps, strict=True)]
    if (tolerance := argument.tolerance) is None:
        tolerance = default_tolerance(kind)
    if not tolerance:
        return [np.array(atol, float)] * len(expected)
    # Cases with fixed inputs are no further evidence.
    numbers = [numeric(each, kind) for each in expected]
    alike = all(np.array_equal(each, numbers[0], equal_nan=True) for each in numbers[1:])
    distinct = numbers[:1] if alike else numbers
    shape = len(distinct), *(argument.extents or [])
    magnitudes = _magnitudes(distinct, kind).reshape(shape)
    largest = magnitudes.max(initial=0)
    if (scales := scales_of(magnitudes)).ndim and (moves := sensitivity()) is not None:
        moved = _magnitudes(moves[: len(distinct)], kind).reshape(shape)
        scales = np.maximum(scales, scales_of(np.clip(moved, magnitudes, largest)))
    with np.errstate(all="ignore"):
        above_zero = float(np.finfo(_wide(kind)).smallest_subnormal)  # So that -0 matches 0.
        least = max(
            atol, above_zero, min(_LEAST_ERRORS.get(real_type(kind), 1), tolerance * float(largest))
        )
        bounds = np.maximum(tolerance * scales, least, dtype=_wide(kind))
    if not bounds.ndim:
        return [np.asarray(bounds)] * len(expected)
    return [bounds[case % len(distinct)].reshape(-1) for case in range(len(expected))]


def _wide(kind: str) -> type[np.floating]:
    return (
        np.float32 if real_type(kind) in ("float16", "bfloat16", "float32", *FLOAT8) else np.float64
    )


def _magnitudes(arrays: Sequence[Array], kind: str) -> Array:
    """Infinities and NaNs become 0: they match only themselves, and say nothing of a scale."""
    with np.errstate(all="ignore"):
        real = [np.abs(each) if each.dtype.kind == "c" else each for each in arrays]
        magnitudes = np.abs(np.array([each.reshape(-1) for each in real], _wide(kind)))
    magnitudes[~np.isfinite(magnitudes)] = 0
    return np.asarray(magnitudes)


def nudged(values: Array, kind: str, step: float) -> Array:
    """The values, each changed by the share `step`, up or down.

    Equal values stay equal. Whole numbers stay as they are, since they may be flags or indices.
    """
    if kind_of(kind) == COMPLEX:
        real = real_type(kind)
        return nudged(np.ascontiguousarray(values).view(real), real, step).view(kind)
    exact = numeric(values, kind).astype(float)
    with np.errstate(all="ignore"):
        signs = np.where(np.frexp(exact)[0] * 1e9 % 1 < 0.5, step, -step)
        return stored(np.where(exact == np.round(exact), exact, exact * (1 + signs)), kind)


def mismatches(actual: Array, expected: Array, kind: str, bound: Array) -> NDArray[np.bool_]:
    """Where the error is over the bound. With a bound of 0, the bits must be equal."""
    is_complex = kind_of(kind) == COMPLEX
    bits = f"u{expected.itemsize // (1 + is_complex)}"
    differ: NDArray[np.bool_] = actual.view(bits) != expected.view(bits)
    differ = differ[::2] | differ[1::2] if is_complex else differ
    if not differ.any():
        return differ
    got, want = numeric(actual, kind), numeric(expected, kind)
    with np.errstate(all="ignore"):
        if bound.ndim or bound:
            differ &= ~(
                np.abs(np.subtract(got, want, dtype=kind if is_complex else _wide(kind))) <= bound
            )
        return differ & ~(np.isnan(got) & np.isnan(want)) if differ.any() else differ


def worst_of(got: Array, want: Array, bound: Array, wrong: Array) -> tuple[int, float, float]:
    """Of the `wrong` positions, the one that is most times over its bound; its error and bound."""
    bounds = np.broadcast_to(bound, got.shape)[wrong].astype(float)
    with np.errstate(all="ignore"):
        errors = np.abs(got[wrong].astype(np.result_type(got, float)) - want[wrong])
        at = int(np.argmax(errors / bounds if bounds.all() else errors))  # A NaN comes first.
    return int(wrong[at]), float(errors[at]), float(bounds[at])
