"""Checks a kernel's outputs against the reference, and that it writes nowhere else."""

from contextlib import AbstractContextManager

import numpy as np

from tuner.backends.base import Buffer, Runtime, Sample
from tuner.core.config import label_of
from tuner.core.problem import Argument, Problem
from tuner.core.trial import Refused, Rejection, Status
from tuner.measure.values import Array, CheckCase, as_bytes, mismatches, numeric, scale_of, stored

CANARY_BYTES = 16384
ROUNDING_ERROR = 0.01


class Checker:
    """Holds one shape's buffers, each between canary bytes, and rewrites them for each call.

    Each call has different inputs at the same addresses. So a kernel fails if it caches an answer,
    or relies on what an earlier call left behind.
    """

    def __init__(
        self, runtime: Runtime, problem: Problem, index: int, cases: list[CheckCase]
    ) -> None:
        self._index = index
        self._runtime = runtime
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
        # Taken over all cases: one sum can be near zero by chance, while its error is not.
        self._scales = {
            a.name: max(scale_of(numeric(case.expected[a.name], a.type)) for case in cases)
            for a in problem.arrays
            if a.is_output
        }

    def check(self, binary: str, call: int, limited: AbstractContextManager[None]) -> Sample:
        """Makes the kernel's call number `call`, from 0. Raises `Refused` if it is wrong."""
        sample, outputs = self.run(binary, call, limited)
        for argument in (each for each in self._problem.arrays if each.is_output):
            self._check_output(argument, outputs[argument.name], call)
        return sample

    def run(
        self, binary: str, call: int, limited: AbstractContextManager[None]
    ) -> tuple[Sample, dict[str, Array]]:
        """Checks the canaries and the inputs. The outputs stay valid until the next call."""
        before = self._before[call]
        # Random, since `y[n] = 2 * x[n]` would copy a fixed NaN from one canary to the next.
        canaries = {name: self._noise() for name in self._buffers}
        for name, buffer in self._buffers.items():
            data = as_bytes(before[name])
            buffer.memory.write(0, canaries[name])
            buffer.memory.write(CANARY_BYTES, data)
            buffer.memory.write(CANARY_BYTES + data.size, canaries[name])
        with limited:  # Binding runs a library's constructors, which may hang as well.
            kernel = self._runtime.bind(binary, self._index, self._problem.arguments, self._buffers)
            sample = kernel(0, 1, 1)
        for argument in self._problem.arrays:
            self._check_canaries(argument, canaries[argument.name])
        outputs = {}
        for argument in self._problem.arrays:
            name = argument.name
            raw = self._buffers[name].memory.read(CANARY_BYTES, argument.size_bytes)
            if argument.is_output:
                outputs[name] = raw.view(before[name].dtype)
            elif argument.is_input and not np.array_equal(raw, as_bytes(before[name])):
                detail = f'{name} was changed; give it the role "inout" if that is meant'
                raise self._wrong("damages an input", detail)
        return sample, outputs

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
        name, scale = argument.name, self._scales[argument.name]
        expected, before = self._cases[call].expected[name], self._before[call][name]
        bad = np.flatnonzero(mismatches(actual, expected, argument, scale))
        if not bad.size:
            return
        got, want = numeric(actual, argument.type), numeric(expected, argument.type)
        index = [int(i) for i in np.unravel_index(bad[0], argument.extents or [1])]
        count = f"{bad.size} of {actual.size} values of {name}"
        first = f"{name}{index} is {got[bad[0]]!s}, not {want[bad[0]]!s}"
        with np.errstate(all="ignore"):
            error = np.abs(got[bad].astype(float) - want[bad]).max() / scale
        cause, detail = "wrong values", f"{count} are wrong (error {error:.2g}): {first}"
        if argument.role == "out" and actual[bad].tobytes() == before[bad].tobytes():
            cause, detail = "leaves output unwritten", f"{count} were not written: {first}"
            detail += f'. If it adds to {name} or writes only a part, give it the role "inout".'
        elif error < ROUNDING_ERROR and "float" in argument.type:
            detail += ". If that is only rounding, raise the tolerance."
        elif call:
            cause, detail = "right only at first", f"right on its first call, but later {detail}"
        raise self._wrong(cause, detail)

    def _wrong(self, cause: str, detail: str) -> Refused:
        detail = f"at {label_of(self._problem.shape)}: {detail}"
        return Refused(Rejection(Status.WRONG, cause, detail))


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
