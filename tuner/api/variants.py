"""Named Python variants of one operation. A call runs the fastest one that is correct."""

import json
import platform
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, Generic, ParamSpec, TypeVar

from tuner.api.copies import Arguments, Copies
from tuner.api.fingerprints import code_of, form_of, overlaps_of
from tuner.api.variant_check import VARIANT_CHECKS, VariantCheck
from tuner.api.variant_key import VariantKey
from tuner.backends.base import Sample
from tuner.backends.cpu import cpu_device
from tuner.core.config import digest_of
from tuner.core.errors import InputError, TuningError
from tuner.core.home import home_folder, write_private
from tuner.core.locks import file_lock
from tuner.core.trial import Oracle
from tuner.measure.gate import BASELINE, compare_contenders
from tuner.measure.timing import (
    LONG_CALL_S,
    MIN_CPU_SHARE,
    MIN_WINDOW_S,
    TOO_SLOW_RATIO,
    Sampler,
    outlast_slow_starts,
)
from tuner.measure.waits import thread_waited_s, without_waits

FORMAT = 1

P = ParamSpec("P")
R = TypeVar("R")
Variant = Callable[..., Any]


@dataclass(frozen=True)
class Choice:
    """The variant that a call ran, and whether that call `timed` anything.

    The other members date from when the variant was chosen. If `verdict` is "tied", none was proven
    faster than the first correct one. `oracle` is "baseline" if there is no reference. `contended`
    says that the variants were timed under load.
    """

    variant: str
    timed: bool
    verdict: str
    oracle: str
    times_ms: dict[str, float]
    rejected: dict[str, str]
    contended: bool = False


class Variants(Generic[P, R]):
    """A function that runs its fastest correct variant. `last` describes the last call.

    The first call for a device and a form of the arguments checks and times all variants, on
    copies. Without a `reference`, the first variant serves as one. Work on a GPU needs its model as
    `device`, and a `wait` that returns once it is idle. `key` names the arguments whose sizes or
    values call for a choice of their own, or is a function of the arguments that returns those.
    """

    def __init__(
        self,
        name: str,
        variants: Mapping[str, Callable[P, R]],
        *,
        reference: Callable[P, Any] | None = None,
        tolerance: float | None = None,
        device: str | None = None,
        wait: Callable[[], object] | None = None,
        atol: float | None = None,
        constant: bool = False,
        key: Sequence[str] | Callable[P, object] | None = None,
    ) -> None:
        named = isinstance(variants, Mapping) and all(isinstance(each, str) for each in variants)
        if not (named and variants and all(map(callable, variants.values()))):
            raise InputError(f'{name}: variants should be like {{"plain": f, "blocked": g}}.')
        for option, value in ("tolerance", tolerance), ("atol", atol):
            if value is not None and not value >= 0:
                raise InputError(f"{name}: {option} should be 0 or more, not {value!r}.")
        self.last: Choice | None = None
        self._variants = dict(variants)
        self._name = name
        self._reference = reference
        self._tolerance = tolerance
        self._atol = atol
        self._constant = constant
        self._on_host = device is None and wait is None
        self._wait = wait or (lambda: None)
        self._device = device
        self._knows_its_gpu = device is not None and wait is not None
        functions = *self._variants.values(), reference
        self._key = None if key is None else VariantKey(name, key, functions)
        self._chosen: dict[Hashable, Choice] = {}

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R:
        if self._key:
            form = self._key.form(args, keywords)
        else:
            named = ((k, form_of(keywords[k])) for k in sorted(keywords))
            form = (*map(form_of, args), *named, *overlaps_of((*args, *keywords.values())))
        if (choice := self._chosen.get(form)) is None:
            choice = self._choose(form, (args, keywords))
            self._chosen[form] = replace(choice, timed=False)
        self.last = choice
        return self._variants[choice.variant](*args, **keywords)

    def forget(self) -> None:
        """Drops its choices, also those on disk, so that the next calls time again."""
        self._chosen.clear()
        for file in self._folder().glob("*.json"):
            file.unlink(missing_ok=True)

    def _choose(self, form: Hashable, arguments: Arguments) -> Choice:
        self._check_device(arguments)
        cpu = cpu_device()
        code = [(name, code_of(each)) for name, each in self._variants.items()]
        code += [("", code_of(self._reference))]
        place = self._device, cpu.name, cpu.size, platform.python_version()
        key = digest_of(
            FORMAT, code, self._tolerance, place, repr(form), *filter(None, [self._atol])
        )
        file = self._folder() / f"{key}.json"
        choice, checks = self._read(file)
        if choice and checks >= VARIANT_CHECKS:
            return choice
        # If processes start together, one times the variants and the others read its result.
        with file_lock(file.with_suffix(".lock"), f"The choice of {self._name}", pass_stopped=True):
            choice, checks = self._read(file)
            if choice and checks >= VARIANT_CHECKS:
                return choice
            check = self._check_for(arguments)
            choice = (choice and self._checked_again(choice, check)) or self._select(check)
            about = {
                "format": FORMAT,
                "checks": VARIANT_CHECKS,
                "name": self._name,
                "arguments": repr(form),
            }
            write_private(file, json.dumps(about | {"choice": asdict(choice)}, indent=1))
        return choice

    def _check_for(self, arguments: Arguments) -> VariantCheck:
        """An exception from the reference reaches the caller."""
        reference = self._reference or next(iter(self._variants.values()))
        check = VariantCheck(
            self._name, reference, arguments, self._tolerance, self._atol, self._wait, self._on_host
        )
        if not self._constant:
            check.prove()
        return check

    def _checked_again(self, choice: Choice, check: VariantCheck) -> Choice | None:
        """A choice that an older check passed, or else the fastest variant that passes this one."""
        times_ms, rejected = dict(choice.times_ms), dict(choice.rejected)
        for name in sorted(times_ms, key=lambda name: (name != choice.variant, times_ms[name])):
            if reason := check.flaw_of(self._variants[name]):
                rejected[name] = reason
                del times_ms[name]
            else:
                verdict = "tied" if name == next(iter(times_ms)) else "faster"
                return replace(
                    choice, variant=name, verdict=verdict, times_ms=times_ms, rejected=rejected
                )
        return None

    def _select(self, check: VariantCheck) -> Choice:
        """Checks and times the variants."""
        copies, in_place = check.copies, check.changes_arguments
        rejected, times_s = {}, {}
        for name, variant in self._variants.items():
            if reason := check.flaw_of(variant):
                rejected[name] = reason
            else:
                times_s[name] = self._sample(variant, copies, 1).seconds
        if not times_s:
            causes = "; ".join(f"{name}: {reason}" for name, reason in rejected.items())
            raise TuningError(f"{self._name}: no variant is right. {causes}")
        own = None if in_place else copies()
        started, waited_s = time.monotonic(), thread_waited_s()

        def in_the_running(long_s: float) -> tuple[list[str], list[Sampler]]:
            most_s = max(TOO_SLOW_RATIO * min(times_s.values()), long_s)
            names = [name for name, seconds in times_s.items() if seconds <= most_s]
            timed = (partial(self._sample, self._variants[n], copies, kept=own) for n in names)
            return names, list(map(without_waits, timed))

        names, samplers = in_the_running(LONG_CALL_S)
        if len(names) > 1:
            warm_s = outlast_slow_starts(samplers, [None] * len(names), not in_place)
            times_s |= dict(zip(names, warm_s, strict=True))
        names, samplers = in_the_running(MIN_WINDOW_S)
        chosen = BASELINE
        if len(names) > 1:
            found = compare_contenders(samplers, None, not in_place, Random(), time.monotonic)
            times_s |= dict(zip(names, found.times_s, strict=True))
            chosen = (found.proven or [BASELINE])[0]
        verdict = "tied" if names[chosen] == next(iter(times_s)) else "faster"
        oracle = Oracle.REFERENCE if self._reference else Oracle.BASELINE
        times_ms = {name: 1e3 * seconds for name, seconds in times_s.items()}
        busy = thread_waited_s() - waited_s > (1 - MIN_CPU_SHARE) * (time.monotonic() - started)
        return Choice(names[chosen], True, verdict, oracle.value, times_ms, rejected, busy)

    def _sample(
        self, variant: Variant, copies: Copies, calls: int, kept: Arguments | None = None
    ) -> Sample:
        """Times the calls. Without `kept` arguments, each gets new copies, which are not timed."""
        seconds, cpu_s, begun = 0.0, 0.0, time.perf_counter()
        for _ in range(1 if kept else calls):
            args, keywords = kept or copies()
            self._wait()
            cpu_s -= time.process_time()
            started = time.perf_counter()
            for _ in range(calls if kept else 1):
                if isinstance(result := variant(*args, **keywords), Iterator):
                    list(result)
            self._wait()
            seconds += time.perf_counter() - started
            cpu_s += time.process_time()
        on_host = self._device is None
        return Sample(
            seconds, calls, cpu_s if on_host else None, wall_s=time.perf_counter() - begun
        )

    def _read(self, file: Path) -> tuple[Choice | None, int]:
        """The stored choice, and the version of the checks that it passed."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(file.read_bytes())
            choice = Choice(**stored["choice"] | {"timed": False})
            if {choice.variant, *choice.times_ms} <= self._variants.keys():
                return choice, int(stored.get("checks", 0))
        return None, 0

    def _folder(self) -> Path:
        return home_folder("variants", digest_of(self._name))

    def _check_device(self, arguments: Arguments) -> None:
        for value in () if self._knows_its_gpu else (*arguments[0], *arguments[1].values()):
            place = str(getattr(value, "device", "cpu"))
            if hasattr(value, "shape") and "cpu" not in place.lower():
                raise InputError(
                    f"{self._name}: an argument is on {place}, where a call returns "
                    "before its work is done. Give the GPU's model as `device`, and a function "
                    "that waits for it as `wait`."
                )
