"""The object that the worker process hosts. It alone runs candidates."""

import math
import os
import pkgutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tuner.backends.base import Kernel, Runtime, Sample, Source
from tuner.core.problem import Problem
from tuner.isolate.serve import Limit
from tuner.measure.checker import Checker
from tuner.measure.rotation import Rotation
from tuner.measure.timing import (
    COLD_AFTER_S,
    COLD_WARM_UP_S,
    KnownTimes,
    Sampler,
    take_window,
    warm_up,
)
from tuner.measure.values import CheckCase, load_cases, save_cases

# Each renewal of the run limit wakes the parent, which may share the kernel's core.
RENEWAL_S = 0.1


class Worker:
    """`problems[0]` is the tuned shape, and the rest are the check shapes.

    A first launch may take `load_limit_s` longer than others. With `slows_when_idle`, the
    device is warmed up again after each pause in timing.
    """

    def __init__(
        self,
        limit: Limit,
        runtime: str,
        source: dict[str, Any],
        problems: list[dict[str, Any]],
        cache_bytes: int,
        run_limit_s: float,
        load_limit_s: float,
        slows_when_idle: bool,
        scratch: str,
    ) -> None:
        os.chdir(source["folder"])
        self._limit = limit
        self._scratch = Path(scratch)
        self._run_limit_s = run_limit_s
        self._load_limit_s = load_limit_s
        self._launched: set[tuple[str, int]] = set()
        self._cache_bytes = cache_bytes
        self._runtime: Runtime = pkgutil.resolve_name(runtime)(Source(**source), Path(scratch))
        self._problems = [Problem.from_plain(problem) for problem in problems]
        self._cases = [load_cases(p, Path(scratch), i) for i, p in enumerate(self._problems)]
        self._oracles = [
            Checker(self._runtime, problem, place, self._cases[place])
            for place, problem in enumerate(self._problems)
        ]
        self._parents_stderr = os.dup(2)
        self._renewed_at = 0.0
        self._last_call_s = 0.0
        self._slows_when_idle = slows_when_idle
        self._timed_at = -math.inf

    def check(self, binary: str, problem: int, call: int) -> Sample:
        os.dup2(self._parents_stderr, 2)
        limited = partial(self._limited, self._allowance_s(binary, problem))
        sample = self._oracles[problem].check(binary, call, limited)
        if problem == 0:
            self._last_call_s = sample.seconds
        return sample

    def adopt(self, binary: str, problem: int) -> None:
        """Saves its outputs as the right ones, for later workers."""
        cases = []
        for call, case in enumerate(self._cases[problem]):
            limited = partial(self._limited, self._allowance_s(binary, problem))
            outputs = self._oracles[problem].run(binary, call, limited)[1]
            cases.append(
                CheckCase(case.inputs, {name: each.copy() for name, each in outputs.items()})
            )
        save_cases(cases, self._scratch, problem)

    def window(
        self, binary: str, queued: bool, sentinel: str | None, known: dict[str, float] | None
    ) -> dict[str, Any]:
        sample, other = self._sampler(binary), self._sampler(sentinel) if sentinel else None
        busy_s = time.process_time()
        window = take_window(
            sample, queued, other, KnownTimes(**known) if known else None, self._last_call_s
        )
        return {"window": window, "busy_s": time.process_time() - busy_s}

    def sample(self, binary: str, launches: int) -> Sample:
        return self._sampler(binary)(launches)

    @cached_property
    def _rotation(self) -> Rotation:
        return Rotation(self._runtime, self._problems[0], self._cases[0][0], self._cache_bytes)

    def _sampler(self, binary: str) -> Sampler:
        if self._load_limit_s and (binary, 0) not in self._launched:
            self._oracles[0].check(binary, 0, partial(self._limited, self._allowance_s(binary, 0)))
        os.dup2(1, 2)  # Output goes nowhere while timing: reading it would take the parent's time.
        self._renewed_at = 0.0
        sampler = self._rotation.sampler(binary, self._renewing)
        if self._slows_when_idle and time.monotonic() > self._timed_at + COLD_AFTER_S:
            warm_up(sampler, COLD_WARM_UP_S)
        return sampler

    def _allowance_s(self, binary: str, problem: int) -> float:
        first = (binary, problem) not in self._launched
        self._launched.add((binary, problem))
        return self._run_limit_s + self._load_limit_s * first

    @contextmanager
    def _limited(self, limit_s: float) -> Iterator[None]:
        self._limit(limit_s)
        yield
        self._limit(None)

    def _renewing(self, kernel: Kernel) -> Kernel:
        def launch(first: int, launches: int, copies: int) -> Sample:
            if (now := time.monotonic()) > self._renewed_at + RENEWAL_S:
                self._renewed_at = now
                self._limit(self._run_limit_s + 2 * RENEWAL_S)
            sample = kernel(first, launches, copies)
            self._timed_at = time.monotonic()
            return sample

        return launch
