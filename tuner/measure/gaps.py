"""The wrong answers that a check must reject, and the error for a check that does not."""

from collections.abc import Iterable, Sequence

from tuner.core.errors import InputError
from tuner.core.problem import Problem

NANS, ZEROS, UNCHANGED, OTHER = "nans", "zeros", "unchanged", "other"
_REASONS = {
    NANS: "the right {name} is all NaN",
    ZEROS: "a kernel that fills {name} with zeros would pass",
    UNCHANGED: "a kernel that leaves {name} unchanged would pass",
    OTHER: "the {name} that is right for other inputs would pass",
}

Gap = tuple[str, str]
"""An output's name, and a wrong answer for it that has passed every case so far."""


def possible_gaps(problem: Problem) -> list[Gap]:
    """What has to be ruled out. An `out` array that stays unwritten keeps its poison, and fails."""
    return [
        (each.name, answer)
        for each in problem.arrays
        if each.is_output and each.size_bytes
        for answer in ([NANS] if each.constant else _REASONS)
        if answer != UNCHANGED or each.is_input
    ]


def refuse_gaps(gaps: Iterable[Sequence[str]], place: str, setting: str = "") -> None:
    """`setting` is how to declare a constant output, if not as in a task file."""
    for name, answer in gaps:
        remedy = "Give inputs on which it is defined."
        if answer != NANS:
            remedy = (
                "Lower the tolerance, or give inputs that change it more. If it really does not "
                "depend on the inputs, say so: "
            ) + (setting or f'constant = ["{name}"]')
        reason = _REASONS[answer].format(name=name)
        raise InputError(f"{place}: the check cannot fail: {reason}. {remedy}")
