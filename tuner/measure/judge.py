"""Runs a task's `reduce` and `check` on a kernel's raw outputs, and proves that they can fail."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tuner.core.config import at_shape
from tuner.core.errors import InputError
from tuner.core.problem import Argument, Problem
from tuner.core.trial import Refused, Rejection, Status
from tuner.measure.gaps import FILLED, UNCHANGED, ZEROS, Gap
from tuner.measure.oracle import CaseMaker
from tuner.measure.outputs import difference
from tuner.measure.poison import unknown_values
from tuner.measure.reference import TaskFunction, for_python, named_arrays, scalars_of
from tuner.measure.values import Array, Arrays, CheckCase

MAX_DETAIL = 300
BEFORE, EXPECTED = "_before", "expected"


class Judge:
    """`functions` has the file and name of each. They run within `limited`."""

    def __init__(
        self,
        folder: str,
        functions: Mapping[str, list[str]],
        place: str,
        limited: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._limited = limited
        self._functions = {
            key: TaskFunction(Path(folder), path, name, "function", f"{place}: {key}")
            for key, (path, name) in functions.items()
        }

    def judge(self, problem: Problem, case: CheckCase, outputs: Arrays) -> None:
        """Raises `Refused` if the outputs are wrong."""
        results = self.results(problem, case.inputs, outputs)
        if check := self._functions.get("check"):
            expected = {name: array.copy() for name, array in case.expected.items()}
            more = results | ({EXPECTED: expected} if expected else {})
            verdict = self._call("check", problem, case.inputs, outputs, more)
            if verdict is not None and np.asarray(verdict).dtype != bool:
                kind = type(verdict).__name__
                raise InputError(
                    f"{check.place} returned a {kind}. Return True or False, or assert."
                )
            if verdict is not None and not np.all(verdict):
                raise _wrong(problem, "fails the check", f"{check.name} returned false")
            return
        own = results.keys() - {each.name for each in problem.outputs}
        if not own <= case.expected.keys() <= results.keys():
            raise InputError(
                f"{self._functions['reduce'].place} gives {sorted(results)}, and the reference "
                f"returned {sorted(case.expected)}. Return the same names from both."
            )
        if detail := difference(problem, results, case.expected, case.bounds):
            raise _wrong(problem, "wrong values", f"after reduce, {detail}")

    def results(self, problem: Problem, inputs: Arrays, outputs: Arrays) -> Arrays:
        """What `reduce` returns, and the outputs that it does not take."""
        reduce = self._functions.get("reduce")
        rest = (a for a in problem.outputs if not (reduce and reduce.takes(a.name)))
        results = named_arrays({a.name: for_python(outputs[a.name], a) for a in rest}, "")
        if reduce:
            results |= named_arrays(
                self._call("reduce", problem, inputs, outputs, {}), reduce.place
            )
        return results

    def _call(
        self, key: str, problem: Problem, inputs: Arrays, outputs: Arrays, more: Mapping[str, Any]
    ) -> Any:
        function, arrays = self._functions[key], dict[str, tuple[Array, Argument]]()
        for each in problem.arguments:
            owner = each.same_as or each.name
            if owner in inputs:
                arrays[each.name + (BEFORE if owner in outputs else "")] = inputs[owner], each
            if owner in outputs:
                arrays[each.name] = outputs[owner], each
        copies = {k: for_python(*v) if function.takes(k) else None for k, v in arrays.items()}
        offered = problem.knobs | scalars_of(problem) | copies | dict(more)
        wanted = function.arguments(offered, list(offered))
        try:
            with self._limited(), np.errstate(all="ignore"):
                return function.function(**wanted)
        except (NameError, ImportError, SystemExit):  # No output of a kernel could cause these.
            with function.reporting_errors():
                raise
        except Exception as error:
            cause = "fails the check" if isinstance(error, AssertionError) else f"{key} fails"
            detail = " ".join(f"{function.name} raised {type(error).__name__}: {error}".split())
            detail = detail[:MAX_DETAIL].removesuffix(":") + function.line_of(error)
            raise _wrong(problem, cause, detail) from None


@dataclass
class FunctionProof(CaseMaker):
    """Spoils each raw output of a kernel that passes, which `run` gives, and has it judged."""

    judge: Judge
    run: Callable[[Arrays], Arrays]
    _runs: list[tuple[Arrays, Arrays]] = field(default_factory=list)

    def open_gaps(
        self, gaps: list[Gap], cases: list[CheckCase], others: list[CheckCase]
    ) -> list[Gap]:
        known = {id(inputs): outputs for inputs, outputs in self._runs}
        self._runs = [(c.inputs, known.get(id(c.inputs)) or self.run(c.inputs)) for c in others]
        right = {id(inputs): outputs for inputs, outputs in self._runs}
        arguments = {each.name: each for each in self.problem.outputs}

        def wrong_answers(case: CheckCase, name: str, answer: str) -> list[Array]:
            if answer == ZEROS:
                return [np.zeros_like(right[id(case.inputs)][name])]
            if answer == FILLED or (answer == UNCHANGED and name not in case.inputs):
                return [unknown_values(arguments[name], 0)]
            if answer == UNCHANGED:
                return [case.inputs[name]]
            return [right[id(other.inputs)][name] for other in others if other is not case]

        def passes(name: str, answer: str) -> bool:
            if answer not in (ZEROS, FILLED, UNCHANGED) and others[1:] and self._is_fixed(others):
                return False
            try:
                for case in cases:
                    for wrong in wrong_answers(case, name, answer):
                        self.judge.judge(self.problem, case, right[id(case.inputs)] | {name: wrong})
            except Refused:
                return False
            return True

        return [(name, answer) for name, answer in gaps if passes(name, answer)]


def _wrong(problem: Problem, cause: str, detail: str) -> Refused:
    return Refused(Rejection(Status.WRONG, cause, at_shape(problem.shape, detail)))
