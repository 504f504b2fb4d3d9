"""Decides whether a kernel is right, one call at a time."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from tuner.backends.base import Buffer, Runtime, Sample
from tuner.core.config import label_of
from tuner.core.problem import Argument, Problem
from tuner.core.trial import Refused, Rejection, Status
from tuner.measure.values import (
    Array,
    CheckCase,
    as_bytes,
    mismatches,
    numeric,
    poison,
    scale_of,
    stored,
)

CANARY_BYTES = 16384
ROUNDING_ERROR = 0.01


class Checker:
    """Holds one shape's buffers, each between canaries, and rewrites all of them for each call.

    Each call has a case of its own, on the same addresses, so a kernel that remembers an answer, or
    that counts on what an earlier call left behind, is wrong on a later one.
    """

    def __init__(
        self, runtime: Runtime, problem: Problem, place: int, cases: list[CheckCase]
    ) -> None:
        self._place = place
        self._runtime = runtime
        self._problem = problem
        self._cases = cases
        self._rng = np.random.default_rng()
        self._buffers = {
            a.name: Buffer(runtime.allocate(a.size_bytes + 2 * CANARY_BYTES), CANARY_BYTES, 0)
            for a in problem.arrays
        }
        self._before = [
            {a.name: _before(a, case, turn) for a in problem.arrays}
            for turn, case in enumerate(cases)
        ]
        # Over all the cases: a lone sum can come out near zero by chance, its error no smaller.
        self._scales = {
            a.name: max(scale_of(numeric(case.expected[a.name], a.type)) for case in cases)
            for a in problem.arrays
            if a.is_output
        }

    def check(
        self, binary: str, call: int, limited: Callable[[], AbstractContextManager[None]]
    ) -> Sample:
        """Makes the kernel's call number `call`, from 0. Raises `Refused` if it is wrong."""
        sample, outputs = self.run(binary, call, limited)
        for argument in (each for each in self._problem.arrays if each.is_output):
            self._check_output(argument, outputs[argument.name], call)
        return sample

    def run(
        self, binary: str, call: int, limited: Callable[[], AbstractContextManager[None]]
    ) -> tuple[Sample, dict[str, Array]]:
        """With all else checked, the outputs, which last until the next call."""
        before = self._before[call]
        # Random, since `y[n] = 2 * x[n]` would copy a fixed NaN from one canary to the next.
        canaries = {name: self._noise() for name in self._buffers}
        for name, buffer in self._buffers.items():
            data = as_bytes(before[name])
            buffer.memory.write(0, canaries[name])
            buffer.memory.write(CANARY_BYTES, data)
            buffer.memory.write(CANARY_BYTES + data.size, canaries[name])
        with limited():  # Binding runs a library's constructors, which may hang as well.
            kernel = self._runtime.bind(binary, self._place, self._problem.arguments, self._buffers)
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
        ahead = np.flatnonzero(memory.read(0, CANARY_BYTES) != canary)
        behind = np.flatnonzero(
            memory.read(CANARY_BYTES + argument.size_bytes, CANARY_BYTES) != canary
        )
        if behind.size:
            detail = f"wrote up to {behind[-1] + 1} bytes past the end of {name}"
            raise self._wrong("writes outside a buffer", detail)
        if ahead.size:
            detail = f"wrote up to {CANARY_BYTES - ahead[0]} bytes before the start of {name}"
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
        return Refused(
            Rejection(Status.WRONG, cause, f"at {label_of(self._problem.shape)}: {detail}")
        )


def _before(argument: Argument, case: CheckCase, turn: int) -> Array:
    if argument.is_input:
        return case.inputs[argument.name]
    if argument.is_output:
        return poison(case.expected[argument.name], argument, turn)
    return poison(
        stored(np.zeros(argument.extents or []).reshape(-1), argument.type), argument, turn
    )
