"""The buffers on which kernels are timed."""

import math
from collections.abc import Callable

from tuner.backends.base import Buffer, Kernel, Runtime, Sample
from tuner.measure.cases import Case
from tuner.measure.problem import Problem
from tuner.measure.values import as_bytes

CACHES_TO_FILL = 2
MAX_BYTES = 2**30
ALIGNMENT_BYTES = 64
STAGGER_BYTES = 5 * ALIGNMENT_BYTES


def _copies_to_outgrow(cache_bytes: int, problem: Problem) -> int:
    """How many copies of the arguments it takes for each to be evicted before its next turn."""
    per_copy = sum(_padded(argument.size_bytes) for argument in problem.arrays)
    return math.ceil(min(CACHES_TO_FILL * cache_bytes, MAX_BYTES) / per_copy) or 1


def _padded(size_bytes: int) -> int:
    return max(1, math.ceil(size_bytes / ALIGNMENT_BYTES)) * ALIGNMENT_BYTES


class Rotation:
    """Copies of a case's arrays, taken in turn by every launch of every kernel."""

    def __init__(self, runtime: Runtime, problem: Problem, case: Case, cache_bytes: int) -> None:
        self._runtime = runtime
        self._problem = problem
        self._copies = copies = _copies_to_outgrow(cache_bytes, problem)
        self._next = 0
        self._data = {name: as_bytes(a) for name, a in (case.expected | case.inputs).items()}
        self._in_place = [a.name for a in problem.arrays if a.role == "inout"]
        self._buffers = {}
        for index, argument in enumerate(problem.arrays):
            # Arrays that all start on a page would alias in the cache as few programs' do.
            offset, stride = index * STAGGER_BYTES, _padded(argument.size_bytes)
            memory = runtime.allocate(offset + (copies + 1) * stride)
            self._buffers[argument.name] = Buffer(memory, offset, stride)
        self._fill(list(self._buffers), 0, copies)

    def sampler(self, binary: str, guarded: Callable[[Kernel], Kernel]) -> Callable[[int], Sample]:
        kernel = guarded(self._runtime.bind(binary, self._problem.arguments, self._buffers))

        def sample(launches: int) -> Sample:
            parts, left = [], launches
            while left:
                # An in-place kernel must never be fed its own output: it would sort sorted data,
                # or decay into denormals. So a batch pauses when it has used every copy.
                count = min(left, self._copies) if self._in_place else left
                parts.append(kernel(self._next, count, self._copies))
                self._fill(self._in_place, self._next, count)
                self._next = (self._next + count) % self._copies
                left -= count
            cpu = [part.cpu_s for part in parts if part.cpu_s is not None]
            return Sample(sum(part.seconds for part in parts), launches, sum(cpu) if cpu else None)

        return sample

    def _fill(self, names: list[str], first: int, count: int) -> None:
        for name in names:
            buffer, data = self._buffers[name], self._data[name]
            for copy in range(first, first + count):
                buffer.memory.write(buffer.offset + copy % self._copies * buffer.stride, data)
