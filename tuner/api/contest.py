"""Checks and times Python variants of one operation, on copies of one call's arguments."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from tuner.api.answers import Key, VariantOutput
from tuner.api.copies import Copies
from tuner.backends.base import Sample
from tuner.core.errors import InputError, TuningError
from tuner.measure.gate import BASELINE, judge
from tuner.measure.timing import HOPELESS_RATIO, WITNESS_S

Variant = Callable[..., Any]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class VariantResult:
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

    def run(self, arguments: Arguments) -> VariantResult:
        """What the reference raises is the caller's, as if they had called it."""
        try:
            copies = Copies(arguments)
        except (TypeError, copy.Error) as error:
            raise InputError(
                f"{self.name}: variants are tried on copies of the arguments, and one has none "
                f"({error}). Bind it with functools.partial instead."
            ) from None
        right = self._answer(self.reference or next(iter(self.variants.values())), copies)
        key = Key(right, arguments, self.tolerance)
        in_place = key.changes_arguments
        rejected, times_s = {}, {}
        for name, variant in self.variants.items():
            if flaw := self._check(variant, copies, key):
                rejected[name] = flaw
            else:
                times_s[name] = self._sample(variant, copies, 1).seconds
        if not times_s:
            causes = "; ".join(f"{name}: {flaw}" for name, flaw in rejected.items())
            raise TuningError(f"{self.name}: no variant is right. {causes}")
        most_s = max(HOPELESS_RATIO * min(times_s.values()), WITNESS_S)
        names = [name for name, seconds in times_s.items() if seconds <= most_s]
        own = None if in_place else copies()
        samplers = [partial(self._sample, self.variants[name], copies, kept=own) for name in names]
        chosen = BASELINE
        if len(names) > 1:
            found = judge(samplers, None, not in_place, Random(), time.monotonic)
            times_s |= dict(zip(names, found.times_s, strict=True))
            chosen = (found.proven or [BASELINE])[0]
        verdict = "tied" if names[chosen] == next(iter(times_s)) else "faster"
        return VariantResult(
            names[chosen], verdict, {k: 1e3 * s for k, s in times_s.items()}, rejected
        )

    def _answer(self, variant: Variant, copies: Copies[Arguments]) -> VariantOutput:
        args, keywords = own = copies()
        result = variant(*args, **keywords)
        self.wait()
        result = list(result) if isinstance(result, Iterator) else result
        return VariantOutput(copy.deepcopy(result), own)

    def _check(self, variant: Variant, copies: Copies[Arguments], key: Key) -> str | None:
        try:
            # Twice, since one may be right only at first, or compile itself then.
            return key.flaw(self._answer(variant, copies)) or key.flaw(
                self._answer(variant, copies)
            )
        except Exception as error:
            return f"it raised {type(error).__name__}: {error}"

    def _sample(
        self, variant: Variant, copies: Copies[Arguments], calls: int, kept: Arguments | None = None
    ) -> Sample:
        """Unless some are `kept`, each call gets new arguments, off the clock."""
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
