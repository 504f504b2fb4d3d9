"""Inputs with their right outputs, kept on disk so that a new worker need not ask again."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tuner.core.problem import Problem
from tuner.measure.values import Array


def case_count(problem_index: int) -> int:
    """The tuned shape is checked twice before timing and once after; a check shape, once."""
    return 1 if problem_index else 3


@dataclass(frozen=True)
class CheckCase:
    inputs: dict[str, Array]
    expected: dict[str, Array]


def save_cases(cases: list[CheckCase], scratch: Path, problem_index: int) -> None:
    for number, case in enumerate(cases):
        with (scratch / f"case-{problem_index}-{number}").open("wb") as file:
            for array in [*case.inputs.values(), *case.expected.values()]:
                np.save(file, array.reshape(-1), allow_pickle=False)


def load_cases(problem: Problem, scratch: Path, problem_index: int) -> list[CheckCase]:
    cases = []
    for number in range(case_count(problem_index)):
        with (scratch / f"case-{problem_index}-{number}").open("rb") as file:
            inputs = {a.name: np.load(file) for a in problem.arrays if a.is_input}
            expected = {a.name: np.load(file) for a in problem.arrays if a.is_output}
        cases.append(CheckCase(inputs, expected))
    return cases
