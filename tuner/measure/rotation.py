"""The buffers on which kernels are timed."""

import math
import time
from collections.abc import Callable

import numpy as np

from tuner.backends.base import Buffer, Kernel, Runtime, Sample
from tuner.core.problem import Problem
from tuner.measure.values import CheckCase, as_bytes

CACHES_TO_FILL = 2
MAX_STRETCH = 3
MAX_BYTES = 2**30
STAGGER_LINES = 5
MAX_WRITE_BYTES = 2**24


def copies_to_outgrow(cache_bytes: int, problem: Problem, alignment_bytes: int) -> int:
    """How many copies of the arguments it takes for each to be evicted before its next turn.

    The inputs must do that alone, since a kernel's stores may bypass the cache.
    """
    sizes = {a.name: _padded(a.size_bytes, alignment_bytes) for a in problem.arrays}
    inputs = sum(sizes[a.name] for a in problem.arrays if a.is_input)
    counted = max(inputs, sum(sizes.values()) / MAX_STRETCH)
    return (
        math.ceil(min(CACHES_TO_FILL * cache_bytes / counted, MAX_BYTES / sum(sizes.values()))) or 1
    )


def _padded(size_bytes: int, alignment_bytes: int) -> int:
    return max(1, math.ceil(size_bytes / alignment_bytes)) * alignment_bytes


class Rotation:
    """Copies of a case's arrays, taken in turn by every launch of every kernel."""

    def __init__(
        self, runtime: Runtime, problem: Problem, case: CheckCase, cache_bytes: int
    ) -> None:
        self._runtime = runtime
        self._problem = problem
        line = runtime.alignment_bytes
        self._copies = copies = copies_to_outgrow(cache_bytes, problem, line)
        self._next = 0
        self._data = {name: as_bytes(a) for name, a in (case.expected | case.inputs).items()}
        self._in_place = [a.name for a in problem.arrays if a.role == "inout"]
        self._buffers = {}
        for index, argument in enumerate(problem.arrays):
            # Arrays that all start on a page would alias in the cache as few programs' do.
            offset, stride = index * STAGGER_LINES * line, _padded(argument.size_bytes, line)
            memory = runtime.allocate(offset + (copies + 1) * stride)
            self._buffers[argument.name] = Buffer(memory, offset, stride)
        self._fill(list(self._data), 0, copies)

    def sampler(self, binary: str, guarded: Callable[[Kernel], Kernel]) -> Callable[[int], Sample]:
        kernel = guarded(self._runtime.bind(binary, 0, self._problem.arguments, self._buffers))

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
            if cpu := [part.cpu_s for part in parts if part.cpu_s is not None]:
                return Sample(seconds, launches, sum(cpu))
            wall_s = time.perf_counter() - started
            return Sample(seconds, launches, wall_s=wall_s, note=parts[-1].note)

        return sample

    def _fill(self, names: list[str], first: int, count: int) -> None:
        """Many copies at a time, since each write to a GPU takes a round trip."""
        for name in names:
            buffer, data = self._buffers[name], self._data[name]
            most = max(1, min(count, MAX_WRITE_BYTES // buffer.stride))
            block = (
                data if most == 1 else np.tile(np.pad(data, (0, buffer.stride - data.size)), most)
            )
            at, left = first % self._copies, count
            while left:
                run = min(most, left, self._copies - at)
                buffer.memory.write(
                    buffer.offset + at * buffer.stride, block[: run * buffer.stride]
                )
                at, left = (at + run) % self._copies, left - run
