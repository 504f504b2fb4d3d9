"""Checks Python variants against a reference, and proves that wrong answers would fail."""

import copy
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from tuner.api.comparison import ReferenceOutput, VariantOutput, has_floats, poisoned
from tuner.api.copies import Arguments, Copies, Values, deep_copy
from tuner.api.guarded_call import read_outside
from tuner.backends.python.arrays import is_tensor, to_numpy
from tuner.core.errors import InputError
from tuner.core.trial import CHECKS
from tuner.isolate.child import PAUSES_BEFORE_RETRIES_S
from tuner.isolate.faults import may_be_the_machine
from tuner.measure.gaps import OTHER, refuse_gaps
from tuner.measure.oracle import MAX_SPARE_S
from tuner.measure.values import Array, case_count

VARIANT_CHECKS = CHECKS + 1
"""The version of these checks. It rises with the ladder's, and when these alone catch more."""
OTHER_INPUTS = 16


class VariantCheck:
    """The check for one call's arguments. Only `on_host` does it look for reads outside arrays."""

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        arguments: Arguments,
        tolerance: float | None,
        atol: float | None,
        wait: Callable[[], object],
        on_host: bool,
    ) -> None:
        self._name = name
        self._reference = partial(self._output, reference)
        self._tolerances = tolerance, atol
        self._wait = wait
        self._on_host = on_host
        try:
            # Once numpy has read a tensor it cannot be resized, so the caller's are not read.
            self.copies = Copies(Copies(arguments)() if "torch" in sys.modules else arguments)
        except (TypeError, RuntimeError, copy.Error) as error:
            raise InputError(
                f"{name}: variants are tried on copies of the arguments, and one cannot be "
                f"copied ({error}). Give a plain array, or bind it with functools.partial."
            ) from None
        self._own = ReferenceOutput(self.copies, self._reference, tolerance, atol)
        self._others: list[ReferenceOutput] = []
        self.changes_arguments = bool(self._own.written)

    def prove(self) -> None:
        """Raises `InputError` if zeros, no change or the answer for other inputs would pass.

        The caller's values may be special, such as the zeros of a warm-up call. Variants are then
        checked on other values too.
        """
        own, differs, compared = self._own, False, False
        gaps, written = own.open_gaps(), set(own.written)
        for other in self._other_cases():
            # An output array that holds the right answer already would not have to be written.
            stale, compared = other.written.keys() - written, True
            differs = differs or bool(stale or own.mismatch(other.correct, inputs_too=False))
            if gaps or stale:
                theirs = other.open_gaps()
                if (gaps - theirs or stale) and not other.fatal_gap(theirs):
                    self._others.append(other)
                    gaps, written = gaps & theirs, written | stale
            if differs and not gaps:
                return
        gap, result = own.fatal_gap(gaps), own.correct.result
        if not gap and compared and not differs and self._only_floats_are_read():
            gap = next(iter(own.written), "result"), OTHER
        # With no other inputs to try, an index or a count of 0 may well be chance.
        whole = isinstance(result, int | np.integer | np.bool_) or (
            is_tensor(result) and not (result.ndim or has_floats(result))
        )
        if gap and (compared or not whole):
            refuse_gaps([gap], self._name, "constant=True")

    def flaw_of(self, variant: Callable[..., Any]) -> str | None:
        """Why the variant is wrong, or None."""
        started, flaw = time.monotonic(), self._mismatch(variant)
        for pause_s in PAUSES_BEFORE_RETRIES_S:
            if flaw and may_be_the_machine(flaw):
                time.sleep(pause_s)
                flaw = self._mismatch(variant)
        if flaw or not self._on_host:
            return flaw
        return read_outside(variant, self.copies, time.monotonic() - started)

    def _mismatch(self, variant: Callable[..., Any]) -> str | None:
        # Twice, since a variant may be correct only on its first call, or compile itself then.
        calls: list[tuple[str, ReferenceOutput, Values]] = [("", self._own, {})] * 2
        calls += [("on other inputs, ", other, {}) for other in self._others]
        calls += [("with its output poisoned, ", self._own, values) for values in self._poisons]
        for when, expected, values in calls:
            try:
                with np.errstate(all="ignore" if values else None):
                    flaw = expected.mismatch(self._output(variant, expected.copies(values)))
            except Exception as error:
                flaw = f"it raised {type(error).__name__}: {error}"
            if flaw:
                return when + flaw
        return None

    def _output(self, variant: Callable[..., Any], arguments: Arguments) -> VariantOutput:
        result = variant(*arguments[0], **arguments[1])
        self._wait()
        result = list(result) if isinstance(result, Iterator) else result
        return VariantOutput(deep_copy(result, {}), arguments)

    def _other_cases(self) -> Iterator[ReferenceOutput]:
        """Cases with other floats. Integers stay: with other indices, native code might crash."""
        rng, deadline = np.random.default_rng(0), time.monotonic() + MAX_SPARE_S
        floats = list(filter(has_floats, self.copies.arrays))
        for turn in range(OTHER_INPUTS if floats else 0):
            try:
                with np.errstate(all="ignore"):
                    copies = Copies(self.copies({id(a): _other(a, turn, rng) for a in floats}))
                    other = ReferenceOutput(copies, self._reference, *self._tolerances)
            except Exception:  # The reference need not accept them.
                continue
            yield other
            if turn and time.monotonic() > deadline:
                return

    @cached_property
    def _poisons(self) -> list[Values]:
        """For each call, poison for the arguments of floats that the reference only writes.

        Harmless values come first: a reference that iterates in place might never end on a NaN.
        """
        own, rng, arrays = self._own, np.random.default_rng(0), set(map(id, self.copies.arrays))
        written = {name for case in (own, *self._others) for name in case.written}

        def is_ignored(values: Values) -> bool:
            with suppress(Exception), np.errstate(all="ignore"):
                return own.is_exactly(self._reference(self.copies(values)))
            return False

        outputs = [
            (old, new)
            for name, old, new in self._arguments()
            if name in written and id(old) in arrays and has_floats(old)
            if is_ignored({id(old): _other(old, 2, rng)})
        ]
        turns = range(case_count(0) if outputs else 0)
        poisons: list[Values] = [{id(old): poisoned(new, t) for old, new in outputs} for t in turns]
        return poisons if all(map(is_ignored, poisons)) else []

    def _only_floats_are_read(self) -> bool:
        """Whether the other cases changed everything that the answer could depend on."""
        floats = {id(each) for each in self.copies.arrays if has_floats(each)}
        given = {n: old for n, old, _ in self._arguments() if not (old is None or np.isscalar(old))}
        return set(map(id, given.values())) <= floats and bool(given.keys() - self._own.written)

    def _arguments(self) -> Iterator[tuple[str, Any, Any]]:
        """Each argument's name, with its value before and after the reference's call."""
        (args, keywords), after = self.copies.original, self._own.correct.arguments
        yield from ((f"args[{at}]", old, after[0][at]) for at, old in enumerate(args))
        yield from ((f"kwargs[{key!r}]", old, after[1][key]) for key, old in keywords.items())


def _other(original: Any, turn: int, rng: np.random.Generator) -> Array:
    array = to_numpy(original)
    if not turn:  # This keeps what a reference may rely on, such as order or symmetry.
        return np.asarray(array / 2)
    size = np.abs(array[np.isfinite(array)]).max(initial=0) or 1
    return np.asarray(size * rng.uniform(-(turn % 2 == 0), 1, array.shape))
