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
from tuner.isolate.serve import Limit
from tuner.measure.checker import CANARY_BYTES, poison
from tuner.measure.oracle import Arrays
from tuner.measure.reference import Reference
from tuner.measure.tolerance import bounds_of, mismatches
from tuner.measure.values import as_bytes


@dataclass
class RoleFinder:
    """`reference` has the options of the `Reference` that makes inputs."""

    limit: Limit
    source: dict[str, Any]
    reference: dict[str, Any]
    tolerances: dict[str, float | None]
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

        An output is `constant` if other inputs leave it the same, as they do a lock or a count.
        """
        arguments, rng = self._problem.arguments, np.random.default_rng(0)
        filled = replace(self._problem, arguments=[replace(a, role="in") for a in arguments])
        inputs, others = (Reference(**self.reference).inputs(filled, rng) for _ in range(2))
        after, other = self._run(binary, inputs), self._run(binary, others)
        found = []
        for each in arguments:
            name, role = each.name, each.role
            if role == UNKNOWN_ROLE:
                pairs = (inputs[name], after[name]), (others[name], other[name])
                written = any(old.tobytes() != new.tobytes() for old, new in pairs)
                role = "inout" if written else "in"
                # Other values in an integer array could be a bad index, or a lock that is held.
                if written and "float" in each.type and self._ignores(binary, each, inputs, after):
                    role = "out"
            found.append(replace(each, role=role))
        for name, value in self._runtime.results.items():
            own = self.tolerances if "float" in type_of(value) else {}
            found.append(Argument(name, type_of(value), "out", list(value.shape), **own))  # type: ignore[arg-type]
        if not any(each.is_output for each in found):
            raise InputError(
                f"{self.reference['place']}: the call changes no array and returns none, so "
                'nothing can be checked. If it does write one, say so: roles={"y": "out"}'
            )
        same = {name for name in after if after[name].tobytes() == other[name].tobytes()}
        return [replace(each, constant=each.name in same) for each in found]

    def _ignores(self, binary: str, output: Argument, inputs: Arrays, after: Arrays) -> bool:
        """Whether the call writes all of the output, and nothing depends on its earlier values."""
        for turn in range(2):
            poisoned = poison(after[output.name], output, turn)
            again = self._run(binary, inputs | {output.name: poisoned})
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
