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
from tuner.measure.gaps import NANS, UNCHANGED, ZEROS, Gap
from tuner.measure.tolerance import EPSILONS, bounds_of, mismatches, nudged
from tuner.measure.values import Array, CheckCase, numeric

# A small output, such as a count or an index, can be zero or repeat itself by chance.
MAX_SPARE_CASES = 100
MAX_SPARE_S = 5.0

Arrays = dict[str, Array]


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
        cases = self.bounded([CheckCase(each, self.answer(each)) for each in inputs])
        left, deadline = self.open_gaps(gaps, cases, cases), time.monotonic() + MAX_SPARE_S
        for turn in range(MAX_SPARE_CASES):
            if not left or time.monotonic() > deadline:
                break
            if _same(drawn := self.draw(), inputs[0]) and self._is_fixed(cases):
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
            kind = outputs[name].type
            if answer == NANS:
                return all(np.isnan(numeric(case.expected[name], kind)).all() for case in cases)
            if answer == ZEROS:
                pairs = [(case, np.zeros_like(case.expected[name])) for case in cases]
            elif answer == UNCHANGED:
                pairs = [(case, case.inputs[name]) for case in cases]
            elif len(others) > 1 and self._is_fixed(others):
                return False
            else:
                pairs = [(a, b.expected[name]) for a, b in permutations(others, 2) if a.bounds]
            return not any(
                mismatches(got.ravel(), case.expected[name].ravel(), kind, case.bounds[name]).any()
                for case, got in pairs
            )

        return [(name, answer) for name, answer in gaps if passes(name, answer)]

    def bounded(self, cases: list[CheckCase]) -> list[CheckCase]:
        """The cases, with the error that each element of each output may have."""
        step = 2 * max(EPSILONS.get(each.type, 0) for each in self.problem.arrays)

        @cache
        def nearby() -> list[Arrays] | None:
            types = {each.name: each.type for each in self.problem.arrays}
            moved = ({k: nudged(a, types[k], step) for k, a in c.inputs.items()} for c in cases)
            with suppress(InputError, Refused):  # It may insist on a property of its inputs.
                return list(map(self.answer, moved)) if step else None
            return None

        def sensitivity(output: Argument) -> list[Array] | None:
            if (answers := nearby()) is None:
                return None
            with np.errstate(all="ignore"):
                return [
                    (_numbers(near, output) - _numbers(case.expected, output)) / step
                    for near, case in zip(answers, cases, strict=True)
                ]

        bounds = {
            a.name: bounds_of([case.expected[a.name] for case in cases], a, partial(sensitivity, a))
            for a in self.problem.arrays
            if a.is_output
        }
        return [
            CheckCase(case.inputs, case.expected, {name: each[i] for name, each in bounds.items()})
            for i, case in enumerate(cases)
        ]


def _numbers(arrays: Arrays, argument: Argument) -> Array:
    return numeric(arrays[argument.name], argument.type).astype(float).reshape(-1)


def _same(one: Mapping[str, Array], other: Mapping[str, Array]) -> bool:
    return all(one[name].tobytes() == other[name].tobytes() for name in one)
