"""The worker: the only process that loads and runs kernels, and the buffers that it times on."""

import math
import os
import pkgutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tuner.backends.base import Buffer, CompilingRuntime, Kernel, Runtime, Sample, Source
from tuner.core.problem import Problem
from tuner.isolate.serve import Limit
from tuner.measure.checker import Checker
from tuner.measure.gaps import Gap
from tuner.measure.limits import BUILD, FIRST_LAUNCH
from tuner.measure.oracle import Arrays, CaseMaker
from tuner.measure.reference import Reference
from tuner.measure.timing import KnownTimes, Sampler, take_window, warm_up
from tuner.measure.values import CheckCase, as_bytes, load_cases, save_cases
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


class Rotation:
    """Copies of a case's arrays, which launches use in turn so that their data is not cached."""

    def __init__(
        self, runtime: Runtime, problem: Problem, case: CheckCase, cache_bytes: int
    ) -> None:
        self._runtime = runtime
        self._problem = problem
        line = runtime.alignment_bytes
        self._copies = copies = copies_to_outgrow(cache_bytes, problem, line)
        self._next = 0
        self._data = {name: as_bytes(a) for name, a in (case.expected | case.inputs).items()}
        self._in_place = [
            name
            for name in (a.name for a in problem.arrays if a.role == "inout")
            if not np.array_equal(self._data[name], as_bytes(case.expected[name]))
        ]
        self._buffers = {}
        for index, argument in enumerate(problem.arrays):
            # Arrays that all start on a page boundary would collide in the cache unusually often.
            offset, stride = index * STAGGER_LINES * line, _padded(argument.size_bytes, line)
            memory = runtime.allocate(offset + (copies + 1) * stride)
            self._buffers[argument.name] = Buffer(memory, offset, stride)
        self._fill(list(self._data), 0, copies)

    def sampler(self, binary: str, guarded: Callable[[Kernel], Kernel]) -> Callable[[int], Sample]:
        buffers = self._problem.with_aliases(self._buffers)
        kernel = guarded(self._runtime.bind(binary, 0, self._problem.arguments, buffers))

        def sample(launches: int) -> Sample:
            parts, left, started = [], launches, time.perf_counter()
            while left:
                # An in-place kernel must never be fed its own output: it would sort sorted data,
                # or decay into denormals. So a batch pauses when it has used every copy.
                count = min(left, self._copies) if self._in_place else left
                parts.append(kernel(self._next, count, self._copies))
                self._fill(self._in_place, self._next, count)
                self._next = (self._next + count) % self._copies
                left -= count
            seconds = sum(part.seconds for part in parts)
            wall_s, note = time.perf_counter() - started, parts[-1].note
            if cpu := [part.cpu_s for part in parts if part.cpu_s is not None]:
                gaps_s = wall_s if parts[1:] else None
                return Sample(seconds, launches, sum(cpu), wall_s=gaps_s, note=note)
            return Sample(seconds, launches, wall_s=wall_s, note=note)

        return sample

    def _fill(self, names: list[str], first: int, count: int) -> None:
        """Restores copies of the arrays, many at once: each write to a GPU is a round trip."""
        for name in names:
            buffer, data = self._buffers[name], self._data[name]
            most = max(1, min(count, MAX_WRITE_BYTES // buffer.stride))
            block = data
            if most > 1:
                block = np.tile(np.pad(data, (0, buffer.stride - data.size)), most)
            at, left = first % self._copies, count
            while left:
                run = min(most, left, self._copies - at)
                offset = buffer.offset + at * buffer.stride
                buffer.memory.write(offset, block[: run * buffer.stride])
                at, left = (at + run) % self._copies, left - run


@dataclass
class Worker:
    """Checks and times binaries. `problems[0]` is the tuned shape, and the rest are check shapes.

    A first launch may take `load_limit_s` longer than later ones. With `slows_when_idle`, the
    device is warmed up again after each pause in timing.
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

    def __post_init__(self) -> None:
        os.chdir(self.source["folder"])
        source, scratch = Source(**self.source), Path(self.scratch)
        self._runtime: Runtime = pkgutil.resolve_name(self.runtime)(source, scratch)
        if isinstance(self._runtime, CompilingRuntime):
            self._runtime.watch_compiles(self._limit_compiling)
        self._launched: set[tuple[str, int]] = set()
        self._problems = [Problem.from_plain(problem) for problem in self.problems]
        self._cases = [load_cases(p, scratch, i) for i, p in enumerate(self._problems)]
        self._checkers = [
            Checker(self._runtime, problem, index, self._cases[index])
            for index, problem in enumerate(self._problems)
        ]
        self._parents_stderr = os.dup(2)
        self._renewed_at = 0.0
        self._last_call_s = 0.0
        self._timed_at = -math.inf

    def check(self, binary: str, problem: int, call: int) -> Sample:
        os.dup2(self._parents_stderr, 2)
        sample = self._checkers[problem].check(binary, call, self._limited(binary, problem))
        if problem == 0:
            self._last_call_s = sample.seconds
        return sample

    def check_ends(self, binary: str, problem: int, unaligned: list[str]) -> None:
        self._checkers[problem].check_ends(binary, unaligned, self._limited(binary, problem))

    def adopt(
        self, binary: str, problem: int, gaps: list[Gap], reference: dict[str, Any]
    ) -> list[Gap]:
        """Saves the binary's outputs as the reference, for later workers. Returns the open gaps.

        `reference` has the options of a `Reference`, which draws any more inputs that are needed.
        """

        def answer(inputs: Arrays) -> Arrays:
            return self._checkers[problem].answer(binary, inputs, self._limited(binary, problem))

        own, rng = self._problems[problem], np.random.default_rng(0)
        maker = CaseMaker(own, partial(Reference(**reference).inputs, own, rng), answer)
        cases, gaps = maker.make([case.inputs for case in self._cases[problem]], gaps)
        save_cases(cases, Path(self.scratch), problem)
        return gaps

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

    @cached_property
    def _rotation(self) -> Rotation:
        return Rotation(self._runtime, self._problems[0], self._cases[0][0], self.cache_bytes)

    def _sampler(self, binary: str) -> Sampler:
        if self.load_limit_s and (binary, 0) not in self._launched:
            self._checkers[0].check(binary, 0, self._limited(binary, 0))
        os.dup2(1, 2)  # Discard stderr while timing: the parent would use the CPU to read it.
        self._renewed_at = 0.0
        sampler = without_waits(self._rotation.sampler(binary, self._renewing))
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
