"""The worker: the only process that loads and runs kernels, and the buffers that it times on."""

import math
import os
import pkgutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tuner.backends.base import (
    Buffer,
    CompilingRuntime,
    Kernel,
    Runtime,
    Sample,
    Source,
    problems_in,
)
from tuner.core.problem import Argument, Problem
from tuner.isolate.serve import Limit
from tuner.measure.checker import Checker
from tuner.measure.gaps import Gap
from tuner.measure.judge import FunctionProof, Judge
from tuner.measure.limits import BUILD, FIRST_LAUNCH, FUNCTION
from tuner.measure.oracle import CaseMaker
from tuner.measure.reference import Reference
from tuner.measure.timing import KnownTimes, Sampler, take_window, warm_up
from tuner.measure.values import Array, Arrays, CheckCase, laid_out, load_cases, save_cases
from tuner.measure.waits import without_waits

CACHES_TO_FILL = 2
MAX_STRETCH = 3
MAX_BYTES = 2**30
STAGGER_LINES = 5
MAX_WRITE_BYTES = 2**24
# Each renewal of the run limit wakes the parent, which may share the kernel's core.
RENEWAL_S = 0.1
# A GPU that has been idle may keep its idle clock for a while, which would look steady.
COLD_WARM_UP_S = 0.1
COLD_AFTER_S = 0.5
# Where arguments depend on knobs, each config has checkers of its own.
KEPT_CHECKERS = 2


def copies_to_outgrow(cache_bytes: int, problem: Problem, alignment_bytes: int) -> int:
    """How many copies of the arguments it takes for each to be evicted before its next turn.

    The inputs must do that alone, since a kernel's stores may bypass the cache.
    """
    sizes = {a.name: _padded(a.size_bytes, alignment_bytes) for a in problem.arrays}
    inputs = sum(sizes[a.name] for a in problem.arrays if a.is_input)
    counted = max(inputs, sum(sizes.values()) / MAX_STRETCH)
    copies = min(CACHES_TO_FILL * cache_bytes / counted, MAX_BYTES / sum(sizes.values()))
    return math.ceil(copies) or 1


def _padded(size_bytes: int, alignment_bytes: int) -> int:
    return max(1, math.ceil(size_bytes / alignment_bytes)) * alignment_bytes


@dataclass(frozen=True)
class _Copies:
    buffer: Buffer
    count: int
    data: Array | None


class Rotation:
    """Copies of a case's arrays, which launches use in turn so that their data is not cached.

    Configs share the copies of each array that is the same for them.
    """

    def __init__(self, runtime: Runtime, cache_bytes: int) -> None:
        self._runtime = runtime
        self._cache_bytes = cache_bytes
        self._next = 0
        self._arrays: dict[tuple[str, str], _Copies] = {}

    def sampler(
        self, binary: str, problem: Problem, case: CheckCase, guarded: Callable[[Kernel], Kernel]
    ) -> Callable[[int], Sample]:
        copies = copies_to_outgrow(self._cache_bytes, problem, self._runtime.alignment_bytes)
        own = {a.name: self._copies(problem, a, case, copies) for a in problem.arrays}
        in_place = [own[a.name] for a in problem.arrays if a.role == "inout"]
        buffers = problem.with_aliases({name: each.buffer for name, each in own.items()})
        kernel = guarded(self._runtime.bind(binary, 0, problem.arguments, buffers))

        def sample(launches: int) -> Sample:
            parts, left, started = [], launches, time.perf_counter()
            while left:
                # An in-place kernel must never be fed its own output: it would sort sorted data,
                # or decay into denormals. So a batch pauses when it has used every copy.
                count = min(left, copies) if in_place else left
                parts.append(kernel(self._next % copies, count, copies))
                for each in in_place:
                    _fill(each, self._next, count, copies)
                self._next += count
                left -= count
            seconds = sum(part.seconds for part in parts)
            wall_s, note = time.perf_counter() - started, parts[-1].note
            if cpu := [part.cpu_s for part in parts if part.cpu_s is not None]:
                gaps_s = wall_s if parts[1:] else None
                return Sample(seconds, launches, sum(cpu), wall_s=gaps_s, note=note)
            return Sample(seconds, launches, wall_s=wall_s, note=note)

        return sample

    def _copies(self, problem: Problem, array: Argument, case: CheckCase, count: int) -> _Copies:
        key, line = problem.identity_of(array), self._runtime.alignment_bytes
        if key not in self._arrays or self._arrays[key].count < count:
            # Arrays that all start on a page boundary would collide in the cache unusually often.
            offset = problem.arrays.index(array) * STAGGER_LINES * line
            stride = _padded(array.size_bytes, line)
            buffer = Buffer(self._runtime.allocate(offset + (count + 1) * stride), offset, stride)
            values = (case.inputs if problem.by_function else case.expected | case.inputs).get(
                array.name
            )
            data = None if values is None else laid_out(values, array)
            self._arrays[key] = _Copies(buffer, count, data)
            _fill(self._arrays[key], 0, count, count)
        return self._arrays[key]


def _fill(array: _Copies, first: int, count: int, copies: int) -> None:
    """Restores copies of an array, many at once: each write to a GPU is a round trip."""
    if (block := array.data) is None:
        return
    buffer = array.buffer
    most = max(1, min(count, MAX_WRITE_BYTES // buffer.stride))
    if most > 1:
        block = np.tile(np.pad(block, (0, buffer.stride - block.size)), most)
    at, left = first % copies, count
    while left:
        run = min(most, left, copies - at)
        buffer.memory.write(buffer.offset + at * buffer.stride, block[: run * buffer.stride])
        at, left = (at + run) % copies, left - run


@dataclass
class Worker:
    """Checks and times binaries. `problems[0]` is the tuned shape, and the rest are check shapes.

    A first launch may take `load_limit_s` longer than later ones. With `slows_when_idle`, the
    device is warmed up again after each pause in timing. `functions` has the task's `reduce` and
    `check`, which may take `function_limit_s`.
    """

    limit: Limit
    runtime: str
    source: dict[str, Any]
    problems: list[dict[str, Any]]
    cache_bytes: int
    run_limit_s: float
    load_limit_s: float
    slows_when_idle: bool
    scratch: str
    place: str
    functions: dict[str, list[str]]
    function_limit_s: float

    def __post_init__(self) -> None:
        os.chdir(self.source["folder"])
        source, scratch = Source(**self.source), Path(self.scratch)
        self._runtime: Runtime = pkgutil.resolve_name(self.runtime)(source, scratch)
        if isinstance(self._runtime, CompilingRuntime):
            self._runtime.watch_compiles(self._limit_compiling)
        self._launched: set[tuple[str, int]] = set()
        self._problems = [Problem.from_plain(problem) for problem in self.problems]
        self._problems_of = cache(self._load_problems)
        self._cases: dict[tuple[str, int], list[CheckCase]] = {}
        self._checkers = lru_cache(KEPT_CHECKERS + len(self.problems))(self._new_checker)
        self._allocate = cache(lambda index, name, size_bytes: self._runtime.allocate(size_bytes))
        self._rotation = Rotation(self._runtime, self.cache_bytes)
        judged = source.folder, self.functions, self.place, self._in_function
        self._judge = Judge(*judged) if self.functions else None
        self._parents_stderr = os.dup(2)
        self._renewed_at = 0.0
        self._last_call_s = 0.0
        self._timed_at = -math.inf

    def check(self, binary: str, problem: int, call: int) -> Sample:
        os.dup2(self._parents_stderr, 2)
        sample = self._checker(binary, problem).check(binary, call, self._limited(binary, problem))
        if problem == 0:
            self._last_call_s = sample.seconds
        return sample

    def check_ends(self, binary: str, problem: int, unaligned: list[str]) -> None:
        self._checker(binary, problem).check_ends(binary, unaligned, self._limited(binary, problem))

    def adopt(
        self, binary: str, problem: int, gaps: list[Gap], reference: dict[str, Any]
    ) -> list[Gap]:
        """Saves the binary's outputs as the reference, for later workers. Returns the open gaps.

        `reference` has the options of a `Reference`, which draws any more inputs that are needed.
        """
        own, run, draw = self._tools(binary, problem, reference)
        maker = CaseMaker(own, draw, partial(self._own_answer, own, run))
        inputs = [case.inputs for case in self._cases_of(own, problem)]
        cases, gaps = maker.make(inputs, gaps)
        save_cases(cases, own, Path(self.scratch), problem)
        return gaps

    def prove(
        self, binary: str, problem: int, gaps: list[Gap], reference: dict[str, Any], trusts: bool
    ) -> tuple[list[Gap], bool]:
        """The gaps that the task's functions leave open, and whether it saved other cases.

        The binary has passed. With `trusts`, its outputs for more inputs count as right.
        """
        own, run, draw = self._tools(binary, problem, reference)
        answer = (
            partial(self._own_answer, own, run)
            if trusts
            else partial(Reference(**reference).answer, own)
        )
        assert self._judge
        before = self._cases_of(own, problem)
        cases, gaps = FunctionProof(own, draw, answer, self._judge, run).improve(before, gaps)
        if cases is not before:
            save_cases(cases, own, Path(self.scratch), problem)
        return gaps, cases is not before

    def window(
        self, binary: str, queued: bool, sentinel: str | None, known: dict[str, float] | None
    ) -> dict[str, Any]:
        sample, other = self._sampler(binary), self._sampler(sentinel) if sentinel else None
        times, started = KnownTimes(**known) if known else None, time.process_time()
        waited_s = _waited_for_cores_s()
        window = take_window(sample, queued, other, times, self._last_call_s)
        usage = time.process_time() - started, max(0, _waited_for_cores_s() - waited_s)
        return {"window": window, "usage": usage}

    def sample(self, binary: str, launches: int) -> Sample:
        return self._sampler(binary)(launches)

    def _tools(
        self, binary: str, problem: int, reference: dict[str, Any]
    ) -> tuple[Problem, Callable[[Arrays], Arrays], Callable[[], Arrays]]:
        """The problem, a function that runs the binary on any inputs, and one that draws some."""

        def run(inputs: Arrays) -> Arrays:
            limited = self._limited(binary, problem)
            return self._checker(binary, problem).answer(binary, inputs, limited)

        own = self._problems_of(binary)[problem]
        return own, run, partial(Reference(**reference).inputs, own, np.random.default_rng(0))

    def _own_answer(
        self, problem: Problem, run: Callable[[Arrays], Arrays], inputs: Arrays
    ) -> Arrays:
        return self._judge.results(problem, inputs, run(inputs)) if self._judge else run(inputs)

    def _load_problems(self, binary: str) -> list[Problem]:
        own = problems_in(Path(binary).parent) if self._problems[0].knobs else None
        return own or self._problems

    def _cases_of(self, problem: Problem, index: int) -> list[CheckCase]:
        if (problem.cases, index) not in self._cases:
            self._cases[problem.cases, index] = load_cases(problem, Path(self.scratch), index)
        return self._cases[problem.cases, index]

    def _checker(self, binary: str, index: int) -> Checker:
        return self._checkers(binary if self._problems[0].knobs else "", index)

    def _new_checker(self, binary: str, index: int) -> Checker:
        own, allocate = self._problems_of(binary)[index], partial(self._allocate, index)
        return Checker(self._runtime, own, index, self._cases_of(own, index), allocate, self._judge)

    @contextmanager
    def _in_function(self) -> Iterator[None]:
        self.limit(self.function_limit_s, FUNCTION)
        try:
            yield
        finally:
            self.limit(None)

    def _sampler(self, binary: str) -> Sampler:
        if self.load_limit_s and (binary, 0) not in self._launched:
            self._checker(binary, 0).check(binary, 0, self._limited(binary, 0))
        os.dup2(1, 2)  # Discard stderr while timing: the parent would use the CPU to read it.
        self._renewed_at = 0.0
        case = self._cases_of(problem := self._problems_of(binary)[0], 0)[0]
        sampler = without_waits(self._rotation.sampler(binary, problem, case, self._renewing))
        if self.slows_when_idle and time.monotonic() > self._timed_at + COLD_AFTER_S:
            warm_up(sampler, COLD_WARM_UP_S)
        return sampler

    @contextmanager
    def _limited(self, binary: str, problem: int) -> Iterator[None]:
        extra_s = 0 if (binary, problem) in self._launched else self.load_limit_s
        self._launched.add((binary, problem))
        self.limit(self.run_limit_s + extra_s, FIRST_LAUNCH if extra_s else "")
        yield
        self.limit(None)

    def _limit_compiling(self, compiling: bool) -> None:
        self.limit(*((self.load_limit_s, BUILD) if compiling else (self.run_limit_s, "")))

    def _renewing(self, kernel: Kernel) -> Kernel:
        def launch(first: int, launches: int, copies: int) -> Sample:
            if (now := time.monotonic()) > self._renewed_at + RENEWAL_S:
                self._renewed_at = now
                self.limit(self.run_limit_s + 2 * RENEWAL_S)
            sample = kernel(first, launches, copies)
            self._timed_at = time.monotonic()
            return sample

        return launch


def _waited_for_cores_s() -> float:
    """How long this process's threads have been ready to run without a core. Linux reports it."""
    with suppress(OSError):
        files = Path("/proc/self/task").glob("*/schedstat")
        return sum(int(file.read_text().split()[1]) for file in files) / 1e9
    return 0
