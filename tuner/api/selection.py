"""Selects among Python variants: checks and times them on copies of one call's arguments."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np

from tuner.api.comparison import ReferenceOutput, VariantOutput
from tuner.backends.base import Sample
from tuner.core.errors import InputError, TuningError
from tuner.measure.gate import BASELINE, compare_contenders
from tuner.measure.timing import MIN_WINDOW_S, TOO_SLOW_RATIO
from tuner.measure.values import Array

ALIGNMENT = 64

Variant = Callable[..., Any]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Copies:
    """Makes copies of a call's arguments, laid out in memory as the originals are.

    `deepcopy` alone would make a strided array contiguous, and separate arrays that share memory.
    A variant that is wrong only for such arrays would then pass.
    """

    def __init__(self, original: Arguments) -> None:
        self._original = original
        memo: dict[int, Any] = {}
        copy.deepcopy(original, memo)
        copied = memo.get(id(memo), [])  # `deepcopy` lists the originals there.
        arrays = (each for each in copied if type(each) is np.ndarray)
        self._arrays = [each for each in arrays if each.size and not each.dtype.hasobject]

    def __call__(self) -> Arguments:
        memo: dict[int, Any] = {}
        for low, high, group in _overlapping(self._arrays):
            # Pages in the gaps between the values are never touched, and so cost nothing.
            block = np.zeros(high - low + ALIGNMENT, np.uint8)
            shift = (low - block.ctypes.data) % ALIGNMENT - low
            for each in group:
                duplicate = np.ndarray(
                    each.shape, each.dtype, block, each.ctypes.data + shift, each.strides
                )
                duplicate[...] = each
                duplicate.flags.writeable = each.flags.writeable
                memo[id(each)] = duplicate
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


@dataclass(frozen=True)
class VariantResult:
    variant: str
    verdict: str
    times_ms: dict[str, float]
    rejected: dict[str, str]


@dataclass(frozen=True)
class VariantSelector:
    """Finds the fastest correct variant. Without a `reference`, the first one serves as that."""

    name: str
    variants: Mapping[str, Variant]
    reference: Variant | None
    tolerance: float | None
    wait: Callable[[], object]

    def run(self, arguments: Arguments) -> VariantResult:
        """An exception from the reference reaches the caller unchanged."""
        try:
            copies = _Copies(arguments)
        except (TypeError, copy.Error) as error:
            raise InputError(
                f"{self.name}: variants are tried on copies of the arguments, and one cannot be "
                f"copied ({error}). Bind it with functools.partial instead."
            ) from None
        correct = self._output(self.reference or next(iter(self.variants.values())), copies)
        expected = ReferenceOutput(correct, arguments, self.tolerance)
        in_place = expected.changes_arguments
        rejected, times_s = {}, {}
        for name, variant in self.variants.items():
            if reason := self._check(variant, copies, expected):
                rejected[name] = reason
            else:
                times_s[name] = self._sample(variant, copies, 1).seconds
        if not times_s:
            causes = "; ".join(f"{name}: {reason}" for name, reason in rejected.items())
            raise TuningError(f"{self.name}: no variant is right. {causes}")
        most_s = max(TOO_SLOW_RATIO * min(times_s.values()), MIN_WINDOW_S)
        names = [name for name, seconds in times_s.items() if seconds <= most_s]
        own = None if in_place else copies()
        samplers = [partial(self._sample, self.variants[name], copies, kept=own) for name in names]
        chosen = BASELINE
        if len(names) > 1:
            found = compare_contenders(samplers, None, not in_place, Random(), time.monotonic)
            times_s |= dict(zip(names, found.times_s, strict=True))
            chosen = (found.proven or [BASELINE])[0]
        verdict = "tied" if names[chosen] == next(iter(times_s)) else "faster"
        return VariantResult(
            names[chosen], verdict, {k: 1e3 * s for k, s in times_s.items()}, rejected
        )

    def _output(self, variant: Variant, copies: _Copies) -> VariantOutput:
        args, keywords = own = copies()
        result = variant(*args, **keywords)
        self.wait()
        result = list(result) if isinstance(result, Iterator) else result
        return VariantOutput(copy.deepcopy(result), own)

    def _check(self, variant: Variant, copies: _Copies, expected: ReferenceOutput) -> str | None:
        try:
            # Twice, since a variant may be correct only on its first call, or compile itself then.
            mismatches = (expected.mismatch(self._output(variant, copies)) for _ in range(2))
            return next(filter(None, mismatches), None)
        except Exception as error:
            return f"it raised {type(error).__name__}: {error}"

    def _sample(
        self, variant: Variant, copies: _Copies, calls: int, kept: Arguments | None = None
    ) -> Sample:
        """Times the calls. Without `kept` arguments, each gets new copies, which are not timed."""
        seconds = 0.0
        for _ in range(1 if kept else calls):
            args, keywords = kept or copies()
            self.wait()
            started = time.perf_counter()
            for _ in range(calls if kept else 1):
                if isinstance(result := variant(*args, **keywords), Iterator):
                    list(result)
            self.wait()
            seconds += time.perf_counter() - started
        return Sample(seconds, calls)
