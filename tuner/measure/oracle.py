"""Makes a shape's check cases, and proves that wrong answers would fail them."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import permutations

import numpy as np

from tuner.core.errors import InputError
from tuner.core.problem import Argument, Problem
from tuner.core.trial import Refused
from tuner.core.types import real_type
from tuner.measure.gaps import NANS, UNCHANGED, ZEROS, Gap
from tuner.measure.outputs import compared, flat_parts
from tuner.measure.tolerance import EPSILONS, bounds_of, mismatches, nudged
from tuner.measure.values import Array, Arrays, CheckCase, joined, numeric

# A small output, such as a count or an index, can be zero or repeat itself by chance.
MAX_SPARE_CASES = 100
MAX_SPARE_S = 5.0


@dataclass
class CaseMaker:
    """`draw` gives new inputs, and `answer` the right outputs for any inputs."""

    problem: Problem
    draw: Callable[[], Arrays]
    answer: Callable[[Arrays], Arrays]

    def make(self, inputs: list[Arrays], gaps: list[Gap]) -> tuple[list[CheckCase], list[Gap]]:
        """A case for each of `inputs`, and those of the `gaps` that these cases leave open.

        While any is open it draws spare cases, and takes one in if that closes more of them.
        """
        return self.improve(self.bounded([CheckCase(i, self.answer(i)) for i in inputs]), gaps)

    def improve(self, cases: list[CheckCase], gaps: list[Gap]) -> tuple[list[CheckCase], list[Gap]]:
        first = cases[0].inputs
        left, deadline = self.open_gaps(gaps, cases, cases), time.monotonic() + MAX_SPARE_S
        for turn in range(MAX_SPARE_CASES):
            if not left or time.monotonic() > deadline:
                break
            if _same(drawn := self.draw(), first) and self._is_fixed(cases):
                break
            spare = CheckCase(drawn, self.answer(drawn))
            if len(cases) == 1:
                left = self.open_gaps(left, cases, [*cases, spare])
                continue
            at = turn % len(cases)
            tried = self.bounded([*cases[:at], spare, *cases[at + 1 :]])
            if len(still := self.open_gaps(gaps, tried, tried)) < len(left):
                cases, left = tried, still
        return cases, left

    def _is_fixed(self, cases: list[CheckCase]) -> bool:
        """Whether the task gives all of its inputs as data, so that there are no others."""
        inputs = (each for each in self.problem.arrays if each.is_input and each.size_bytes)
        given = all(each.data for each in inputs)
        return given and all(_same(case.inputs, cases[0].inputs) for case in cases[1:])

    def open_gaps(
        self, gaps: list[Gap], cases: list[CheckCase], others: list[CheckCase]
    ) -> list[Gap]:
        """Those that pass all `cases`. `others` supply the answers for other inputs."""
        outputs = {each.name: each for each in self.problem.arrays}

        def passes(name: str, answer: str) -> bool:
            output = outputs[name]
            if answer == NANS:
                right = (each for case in cases for each in flat_parts(output, case.expected[name]))
                return all(np.isnan(numeric(values, part.type)).all() for part, values in right)
            if answer == ZEROS:
                pairs = [(case, np.zeros_like(case.expected[name])) for case in cases]
            elif answer == UNCHANGED:
                pairs = [(case, case.inputs[name]) for case in cases]
            elif len(others) > 1 and self._is_fixed(others):
                return False
            else:
                pairs = [(a, b.expected[name]) for a, b in permutations(others, 2) if a.bounds]
            return not any(
                mismatches(got, want, part.type, case.bounds[part.name]).any()
                for case, wrong in pairs
                for (part, got), (_, want) in zip(
                    flat_parts(output, wrong), flat_parts(output, case.expected[name]), strict=True
                )
            )

        return [(name, answer) for name, answer in gaps if passes(name, answer)]

    def bounded(self, cases: list[CheckCase]) -> list[CheckCase]:
        """The cases, with the error that each element of each output may have."""
        problem = self.problem
        if problem.by_function == "check":
            return cases
        right = [compared(problem, case.expected) for case in cases]
        outputs = [output for output, _ in right[0]]
        if any(outputs != [output for output, _ in each] for each in right):
            return [
                self.bounded([case])[0] for case in cases
            ]  # A set's size depends on the inputs.
        types = (real_type(part.type) for each in problem.arrays for part in each.parts())
        step = 2 * max(EPSILONS.get(each, 0) for each in types)

        @cache
        def nearby() -> list[list[tuple[Argument, Array]]] | None:
            arrays = {each.name: each for each in problem.arrays}
            moved = ({k: _nudged(arrays[k], a, step) for k, a in c.inputs.items()} for c in cases)
            with suppress(InputError, Refused):  # It may insist on a property of its inputs.
                answers = [compared(problem, self.answer(each)) for each in moved] if step else []
                if answers and all(outputs == [output for output, _ in each] for each in answers):
                    return answers
            return None

        def sensitivity(at: int) -> list[Array] | None:
            if (answers := nearby()) is None:
                return None
            with np.errstate(all="ignore"):
                return [
                    (_numbers(*near[at]) - _numbers(*own[at])) / step
                    for near, own in zip(answers, right, strict=True)
                ]

        bounds = {
            output.name: bounds_of(
                [each[at][1] for each in right], output, partial(sensitivity, at)
            )
            for at, output in enumerate(outputs)
        }
        return [
            CheckCase(case.inputs, case.expected, {name: each[i] for name, each in bounds.items()})
            for i, case in enumerate(cases)
        ]


def _nudged(argument: Argument, array: Array, step: float) -> Array:
    moved = (nudged(v, p.type, step) if p.is_inexact else v for p, v in flat_parts(argument, array))
    return joined(argument, moved, array.size).reshape(array.shape)


def _numbers(argument: Argument, array: Array) -> Array:
    return numeric(array, argument.type).astype(complex if array.dtype.kind == "c" else float)


def _same(one: Mapping[str, Array], other: Mapping[str, Array]) -> bool:
    return all(one[name].tobytes() == other[name].tobytes() for name in one)
