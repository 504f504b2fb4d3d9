"""Checks a kernel's outputs against the reference, and that it touches nothing else."""

import mmap
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tuner.backends.base import Buffer, Buffers, GuardingRuntime, Runtime, Sample, round_up
from tuner.core.config import label_of
from tuner.core.problem import Argument, Problem
from tuner.core.trial import Refused, Rejection, Status
from tuner.measure.tolerance import mismatches, worst_of
from tuner.measure.values import Array, CheckCase, as_bytes, numeric, stored

CANARY_BYTES = max(16384, mmap.PAGESIZE)
ROUNDING_ERROR = 0.01
Limited = AbstractContextManager[None]


class Checker:
    """Holds one shape's buffers, each between canary bytes, and rewrites them for each call.

    Each call has different inputs at the same addresses. So a kernel fails if it caches an answer,
    or relies on what an earlier call left behind. Where the runtime has guard pages, each array
    starts right after one.
    """

    def __init__(
        self, runtime: Runtime, problem: Problem, index: int, cases: list[CheckCase]
    ) -> None:
        self._index = index
        self._runtime = runtime
        self._guards = runtime if isinstance(runtime, GuardingRuntime) else None
        self._problem = problem
        self._cases = cases
        self._rng = np.random.default_rng()
        self._buffers = {
            a.name: Buffer(runtime.allocate(a.size_bytes + 2 * CANARY_BYTES), CANARY_BYTES, 0)
            for a in problem.arrays
        }
        self._before = [
            {a.name: _initial_values(a, case, turn) for a in problem.arrays}
            for turn, case in enumerate(cases)
        ]

    def check(self, binary: str, call: int, limited: Limited) -> Sample:
        """Makes the kernel's call number `call`, from 0. Raises `Refused` if it is wrong."""
        sample, outputs, touched = self._run(binary, self._before[call], limited)
        self._check_reads(touched)
        for argument in (each for each in self._problem.arrays if each.is_output):
            self._check_output(argument, outputs[argument.name], call)
        return sample

    def answer(self, binary: str, inputs: dict[str, Array], limited: Limited) -> dict[str, Array]:
        """The kernel's outputs for any inputs."""
        _, outputs, touched = self._run(binary, self._before[0] | inputs, limited)
        self._check_reads(touched)
        return {name: each.copy() for name, each in outputs.items()}

    def check_ends(self, binary: str, unaligned: Collection[str], limited: Limited) -> None:
        """Calls the kernel with each array moved up to the guard page after it.

        The `unaligned` ones end right at that page. The others stay aligned, and may end a few
        bytes short of it. The outputs are not judged: a kernel may rely on the alignment.
        """
        buffers = {}
        for array in self._problem.arrays:
            step = 1 if array.name in unaligned else self._runtime.alignment_bytes
            offset = CANARY_BYTES + -round_up(array.size_bytes, step) % mmap.PAGESIZE
            buffers[array.name] = buffer = replace(self._buffers[array.name], offset=offset)
            buffer.memory.write(offset, as_bytes(self._before[0][array.name]))
        self._check_reads(self._launch(binary, buffers, limited)[1])

    def _launch(self, binary: str, buffers: Buffers, limited: Limited) -> tuple[Sample, list[str]]:
        problem, guards = self._problem, self._guards
        with limited:  # Binding runs a library's constructors, which may hang as well.
            bound = problem.with_aliases(buffers)
            kernel = self._runtime.bind(binary, self._index, problem.arguments, bound)
            with guards.guarding(problem.arrays, buffers) if guards else nullcontext([]) as touched:
                return kernel(0, 1, 1), touched

    def _run(
        self, binary: str, before: dict[str, Array], limited: Limited
    ) -> tuple[Sample, dict[str, Array], list[str]]:
        """Checks the canaries and the inputs. The outputs stay valid until the next call."""
        # Random, since `y[n] = 2 * x[n]` would copy a fixed NaN from one canary to the next.
        canaries = {name: self._noise() for name in self._buffers}
        for name, buffer in self._buffers.items():
            data = as_bytes(before[name])
            buffer.memory.write(0, canaries[name])
            buffer.memory.write(CANARY_BYTES, data)
            buffer.memory.write(CANARY_BYTES + data.size, canaries[name])
        sample, touched = self._launch(binary, self._buffers, limited)
        for argument in self._problem.arrays:
            self._check_canaries(argument, canaries[argument.name])
        outputs = {}
        for argument in self._problem.arrays:
            name = argument.name
            raw = self._buffers[name].memory.read(CANARY_BYTES, argument.size_bytes)
            if argument.is_output:
                outputs[name] = raw.view(before[name].dtype)
            elif argument.role == "in" and not np.array_equal(raw, as_bytes(before[name])):
                detail = f'{name} was changed; give it the role "inout" if that is meant'
                raise self._wrong("damages an input", detail)
        return sample, outputs, touched

    def _check_reads(self, touched: list[str]) -> None:
        for place in touched:
            raise self._wrong("reads outside a buffer", f"read {place}")

    def _noise(self) -> Array:
        return np.frombuffer(self._rng.bytes(CANARY_BYTES), np.uint8)

    def _check_canaries(self, argument: Argument, canary: Array) -> None:
        memory, name = self._buffers[argument.name].memory, argument.name
        before = np.flatnonzero(memory.read(0, CANARY_BYTES) != canary)
        end = CANARY_BYTES + argument.size_bytes
        after = np.flatnonzero(memory.read(end, CANARY_BYTES) != canary)
        if after.size:
            detail = f"wrote up to {after[-1] + 1} bytes past the end of {name}"
            raise self._wrong("writes outside a buffer", detail)
        if before.size:
            detail = f"wrote up to {CANARY_BYTES - before[0]} bytes before the start of {name}"
            raise self._wrong("writes outside a buffer", detail)

    def _check_output(self, argument: Argument, actual: Array, call: int) -> None:
        name, case = argument.name, self._cases[call]
        if not (found := mismatch_of(argument, actual, case.expected[name], case.bounds[name])):
            return
        cause, detail, bad = "wrong values", found.detail, found.positions
        before = self._before[call][name]
        if argument.role == "out" and actual[bad].tobytes() == before[bad].tobytes():
            cause = "leaves output unwritten"
            detail = f"{found.how_many} were not written: {found.worst}"
            detail += f'. If it adds to {name} or writes only a part, give it the role "inout".'
        elif call and not found.may_be_rounding:
            cause, detail = "right only at first", f"right on its first call, but later {detail}"
        raise self._wrong(cause, detail)

    def _wrong(self, cause: str, detail: str) -> Refused:
        detail = f"at {label_of(self._problem.shape)}: {detail}"
        return Refused(Rejection(Status.WRONG, cause, detail))


class Mismatch(NamedTuple):
    """The wrong values of an output. `how_many` and `worst` are phrases of the `detail`."""

    positions: Array
    how_many: str
    worst: str
    detail: str
    may_be_rounding: bool


def mismatch_of(
    argument: Argument, actual: Array, expected: Array, bound: Array
) -> Mismatch | None:
    """Compares flat arrays, as they are stored."""
    name, bad = argument.name, np.flatnonzero(mismatches(actual, expected, argument.type, bound))
    if not bad.size:
        return None
    got, want = numeric(actual, argument.type), numeric(expected, argument.type)
    at, error, allowed = worst_of(got, want, bound, bad)
    index = [int(i) for i in np.unravel_index(at, argument.extents or [1])]
    count = f"{bad.size} of {actual.size} values of {name}"
    worst = f"{name}{index} is {got[at]!s}, not {want[at]!s}"
    detail = f"{count} are wrong. The worst: {worst} (off by {error:.2g}, {allowed:.2g} allowed)"
    small = "float" in argument.type and error < max(ROUNDING_ERROR * abs(want[at]), 10 * allowed)
    if small:
        detail += ". If that is only rounding, raise the tolerance or give an atol."
    return Mismatch(bad, count, worst, detail, small)


def _initial_values(argument: Argument, case: CheckCase, turn: int) -> Array:
    if argument.is_input:
        return case.inputs[argument.name]
    if argument.is_output:
        return poison(case.expected[argument.name], argument, turn)
    zeros = stored(np.zeros(argument.extents or []).reshape(-1), argument.type)
    return poison(zeros, argument, turn)


def poison(expected: Array, argument: Argument, turn: int) -> Array:
    """Values that all differ from `expected`, to fill an output before call number `turn`.

    One poison is not enough: `max` and `min` ignore a NaN, and one extreme each. So later calls
    get the two extremes alternating, first in one order and then in the other.
    """
    kind = argument.type
    extremes: tuple[float, float]
    if "float" in kind:
        wrong = stored(np.where(np.isnan(numeric(expected, kind)), 1, np.nan), kind)
        extremes = (-6e4, 6e4) if kind == "float16" else (-1e38, 1e38)
    else:
        unsigned = expected.view(f"u{expected.itemsize}")
        wrong = (unsigned ^ unsigned.dtype.type(1 << argument.bits - 1)).view(expected.dtype)
        extremes = argument.integer_range
    if turn == 0:
        return wrong
    pair = stored(np.array(extremes, float if "float" in kind else kind), kind)
    extreme = pair[(np.arange(expected.size) + turn) % 2]
    return np.where(extreme == expected, wrong, extreme)
