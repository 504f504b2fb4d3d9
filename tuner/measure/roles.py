"""Finds out what a captured call does with each of its arrays. It runs in a child process."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tuner.backends.base import Buffer, Source
from tuner.backends.python.arrays import to_numpy
from tuner.backends.python.results import type_of
from tuner.backends.python.runtime import PythonRuntime
from tuner.core.errors import InputError
from tuner.core.problem import UNKNOWN_ROLE, Argument, Problem
from tuner.core.trial import Refused
from tuner.isolate.serve import Limit
from tuner.measure.checker import CANARY_BYTES
from tuner.measure.poison import poison
from tuner.measure.reference import Reference
from tuner.measure.tolerance import bounds_of, mismatches
from tuner.measure.values import Arrays, as_bytes


@dataclass
class RoleFinder:
    """`reference` has the options of the `Reference` that makes inputs.

    `answer` is the task's own reference as a binary, if it has one.
    """

    limit: Limit
    source: dict[str, Any]
    reference: dict[str, Any]
    answer: str
    tolerances: dict[str, float | None]
    constant: bool | list[str] | None
    limit_s: float

    def __post_init__(self) -> None:
        os.chdir(self.source["folder"])
        self._runtime = runtime = PythonRuntime(Source(**self.source), Path())
        self._problem = Problem.from_plain(self.source["problems"][0])
        self._buffers = {
            a.name: Buffer(runtime.allocate(a.size_bytes + 2 * CANARY_BYTES), CANARY_BYTES, 0)
            for a in self._problem.arrays
        }

    def find(self, binary: str) -> list[Argument]:
        """The call's buffers with their roles, and then the arrays that it returns.

        An output is `constant` if other inputs change the others but not it, as with a lock.
        """
        arguments, rng = self._problem.arguments, np.random.default_rng(0)
        filled = replace(self._problem, arguments=[replace(a, role="in") for a in arguments])
        inputs, others = (Reference(**self.reference).inputs(filled, rng) for _ in range(2))
        after, other = self._run(binary, inputs), self._run(binary, others)
        written = _differing(inputs, after) | _differing(others, other)
        results, found = self._runtime.results, []
        if self.answer:
            written |= self._answered(inputs, written)
        for each in arguments:
            if (role := each.role) == UNKNOWN_ROLE:
                role = "inout" if each.name in written else "in"
                # An output with saved values may have held its answer already.
                may_be_out = each.name in written or (each.data and not (written or results))
                # Other values in an integer array could be a bad index, or a lock that is held.
                if (
                    may_be_out
                    and "float" in each.type
                    and self._ignores(binary, each, inputs, after)
                ):
                    role = "out"
            found.append(replace(each, role=role))
        for name, value in results.items():
            own = self.tolerances if "float" in type_of(value) else {}
            found.append(Argument(name, type_of(value), "out", list(value.shape), **own))  # type: ignore[arg-type]
        if not any(each.is_output for each in found):
            raise InputError(
                f"{self.reference['place']}: the call changes no array and returns none, so "
                'nothing can be checked. If it does write one, say so: roles={"y": "out"}'
            )
        varying = _differing(after, other) & {each.name for each in found if each.is_output}
        named = {each.name for each in found} if self.constant is True else self.constant or []
        return [
            replace(each, constant=each.name in named or bool(varying and each.name not in varying))
            for each in found
        ]

    def _answered(self, inputs: Arrays, written: set[str]) -> set[str]:
        """The buffers that the reference gives values for. They must include the written ones."""
        place = f"{self.reference['place']}: reference"
        try:
            self._run(self.answer, inputs)
        except Refused as refusal:
            raise InputError(f"{place}: {refusal.rejection.detail.rstrip('.')}. Fix it.") from None
        checked = (each.name for each in self._problem.arrays if each.role != "scratch")
        for name in written.intersection(checked) - self._runtime.answered:
            raise InputError(
                f"{place}: the kernel writes {name}, and the reference gives no values for it. "
                f'Return {{"{name}": ...}}, or leave it unchecked: roles={{"{name}": "scratch"}}'
            )
        return self._runtime.answered

    def _ignores(self, binary: str, output: Argument, inputs: Arrays, after: Arrays) -> bool:
        """Whether the call writes all of the output, and nothing depends on its earlier values."""
        for turn in range(2):
            poisoned = poison(after[output.name], output, turn)
            try:
                again = self._run(binary, inputs | {output.name: poisoned})
            except Refused:
                return False
            for each in (each for each in self._problem.arrays if each.role != "scratch"):
                got, want = again[each.name], after[each.name]
                if got.tobytes() == want.tobytes():
                    continue
                if mismatches(got, want, each.type, bounds_of([want], each)[0]).any():
                    return False
        return True

    def _run(self, binary: str, before: Arrays) -> Arrays:
        """The buffers after one call, and what it returned."""
        arrays = self._problem.arrays
        for name, buffer in self._buffers.items():
            buffer.memory.write(CANARY_BYTES, as_bytes(before[name]))
        self.limit(self.limit_s)
        self._runtime.bind(binary, 0, arrays, self._buffers)(0, 1, 1)
        self.limit(None)
        raw = {
            a.name: self._buffers[a.name].memory.read(CANARY_BYTES, a.size_bytes) for a in arrays
        }
        after = {name: each.view(before[name].dtype).copy() for name, each in raw.items()}
        return after | {name: to_numpy(each).copy() for name, each in self._runtime.results.items()}


def _differing(one: Arrays, other: Arrays) -> set[str]:
    return {name for name in one if one[name].tobytes() != other[name].tobytes()}
