"""Checks and times Python variants of one operation, on copies of one call's arguments."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np

from tuner.backends.base import Sample
from tuner.errors import InputError, TuningError
from tuner.measure.gate import BASELINE, judge
from tuner.measure.problem import Argument
from tuner.measure.timing import HOPELESS_RATIO, WITNESS_S
from tuner.measure.values import Array, mismatches, scale_of, stored

_RESULT, _ARGUMENTS = "its result", "its arguments"

Variant = Callable[..., Any]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Outcome:
    variant: str
    verdict: str
    times_ms: dict[str, float]
    rejected: dict[str, str]


@dataclass(frozen=True)
class Contest:
    """Without a `reference`, the first variant's answer is taken as right."""

    name: str
    variants: Mapping[str, Variant]
    reference: Variant | None
    tolerance: float | None
    wait: Callable[[], object]

    def run(self, arguments: Arguments) -> Outcome:
        """What the reference raises is the caller's, as if they had called it."""
        try:
            own = copy.deepcopy(arguments)
        except (TypeError, copy.Error) as error:
            raise InputError(
                f"{self.name}: variants are tried on copies of the arguments, and one has none "
                f"({error}). Bind it with functools.partial instead."
            ) from None
        wanted = self._answer(self.reference or next(iter(self.variants.values())), arguments)
        in_place = _flaw(wanted[_ARGUMENTS], arguments, 0, "") is not None
        rejected, times_s = {}, {}
        for name, variant in self.variants.items():
            if flaw := self._check(variant, arguments, wanted):
                rejected[name] = flaw
            else:
                times_s[name] = self._sample(variant, arguments, True, 1).seconds
        if not times_s:
            causes = "; ".join(f"{name}: {flaw}" for name, flaw in rejected.items())
            raise TuningError(f"{self.name}: no variant is right. {causes}")
        most_s = max(HOPELESS_RATIO * min(times_s.values()), WITNESS_S)
        names = [name for name, seconds in times_s.items() if seconds <= most_s]
        samplers = [partial(self._sample, self.variants[name], own, in_place) for name in names]
        chosen = BASELINE
        if len(names) > 1:
            found = judge(samplers, None, not in_place, Random(), time.monotonic)
            times_s |= dict(zip(names, found.times_s, strict=True))
            chosen = (found.proven or [BASELINE])[0]
        verdict = "tied" if names[chosen] == next(iter(times_s)) else "faster"
        return Outcome(names[chosen], verdict, {k: 1e3 * s for k, s in times_s.items()}, rejected)

    def _answer(self, variant: Variant, arguments: Arguments) -> dict[str, Any]:
        """What it does to its arguments is a part of its answer."""
        args, keywords = own = copy.deepcopy(arguments)
        result = variant(*args, **keywords)
        self.wait()
        result = list(result) if isinstance(result, Iterator) else result
        return {_RESULT: copy.deepcopy(result), _ARGUMENTS: own}

    def _check(self, variant: Variant, arguments: Arguments, wanted: dict[str, Any]) -> str | None:
        try:
            # Twice, since one may be right only at first, or compile itself then.
            for answer in (self._answer(variant, arguments) for _ in range(2)):
                for part, each in answer.items():
                    if flaw := _flaw(each, wanted[part], self.tolerance, part):
                        return flaw
        except Exception as error:
            return f"it raised {type(error).__name__}: {error}"
        return None

    def _sample(self, variant: Variant, arguments: Arguments, fresh: bool, calls: int) -> Sample:
        """One that changes its arguments gets new ones for each call, off the clock."""
        seconds = 0.0
        for _ in range(calls if fresh else 1):
            args, keywords = copy.deepcopy(arguments) if fresh else arguments
            self.wait()
            started = time.perf_counter()
            for _ in range(1 if fresh else calls):
                if isinstance(result := variant(*args, **keywords), Iterator):
                    list(result)
            self.wait()
            seconds += time.perf_counter() - started
        return Sample(seconds, calls)


def _flaw(got: Any, want: Any, tolerance: float | None, what: str) -> str | None:
    if isinstance(want, Mapping) and isinstance(got, Mapping) and got.keys() == want.keys():
        got, want = [got[key] for key in want], list(want.values())
    if isinstance(want, list | tuple) and isinstance(got, list | tuple):
        if len(got) != len(want):
            return f"{what} has {len(got)} items, not {len(want)}"
        kinds = set(map(type, want)) | set(map(type, got))
        if kinds <= {int, str} and list(got) == list(want):
            return None
        if kinds != {float}:
            flaws = (_flaw(a, b, tolerance, what) for a, b in zip(got, want, strict=True))
            return next(filter(None, flaws), None)
    ours, theirs = _array(got), _array(want)
    if ours is not None and theirs is not None:
        return _array_flaw(ours, theirs, tolerance, what)
    if type(got) is type(want) and not any("__eq__" in vars(k) for k in type(want).__mro__[:-1]):
        # It equals only itself. An argument of this kind may be a whole model, and is passed over.
        members = [getattr(each, "__dict__", {}) for each in (got, want)]
        return _flaw(members[0], members[1], tolerance, what) if what == _RESULT else None
    return None if np.all(got == want) else f"{what} is {got!r:.60}, not {want!r:.60}"


def _array(value: Any) -> Array | None:
    """Also of PyTorch's and CuPy's, which may be on a GPU."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    elif hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        value = value.get()
    if not (hasattr(value, "__array__") or isinstance(value, float | complex | list | tuple | int)):
        return None
    array = np.asarray(value)
    return array if array.dtype.kind in "biufc" else None


def _array_flaw(got: Array, want: Array, tolerance: float | None, what: str) -> str | None:
    if got.shape != want.shape:
        return f"{what} has the shape {got.shape}, not {want.shape}"
    if got.ndim and got.dtype != want.dtype and "f" not in got.dtype.kind + want.dtype.kind:
        return f"{what} is of {got.dtype}, not {want.dtype}"
    if "c" in got.dtype.kind + want.dtype.kind:
        got, want = (np.stack([each.real, each.imag]) for each in (got, want))
    floats = [each.dtype for each in (got, want) if each.dtype.kind == "f"]
    if floats:  # A reference may work in a wider type than the variants do.
        kind = f"float{min(64, 8 * min(each.itemsize for each in floats))}"
        got, want = (stored(each, kind).reshape(-1) + 0 for each in (got, want))
        argument = Argument(what, kind, "out", tolerance=tolerance)
        wrong = mismatches(got, want, argument, scale_of(want))
    else:
        got, want = got.reshape(-1), want.reshape(-1)
        wrong = got != want
    if not wrong.any():
        return None
    first = int(np.argmax(wrong))
    return (
        f"{wrong.sum()} of {wrong.size} values of {what} are wrong: {got[first]}, not {want[first]}"
    )
