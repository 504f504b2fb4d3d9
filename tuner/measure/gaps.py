"""The wrong answers that a check must reject, and the error for a check that does not."""

from collections.abc import Iterable, Sequence

from tuner.core.errors import InputError
from tuner.core.problem import Problem

NANS, ZEROS, UNCHANGED, OTHER = "nans", "zeros", "unchanged", "other"
# Only a task's own function can overlook NaNs.
FILLED = "filled"
AS_SCRATCH = 'give it the role "scratch"'
AS_INOUT = 'Give the role "inout" to an output that it reads or writes only in part'
_REASONS = {
    NANS: "the right {name} is all NaN",
    ZEROS: "a kernel that fills {name} with zeros would pass",
    FILLED: "a kernel that fills {name} with NaNs would pass",
    UNCHANGED: "a kernel that leaves {name} unchanged would pass",
    OTHER: "the {name} that is right for other inputs would pass",
}

Gap = tuple[str, str]
"""An output's name, and a wrong answer for it that has passed every case so far."""


def possible_gaps(problem: Problem) -> list[Gap]:
    """What has to be ruled out. An unwritten `out` array keeps its poison, which is no answer."""
    gaps = []
    for each in (each for each in problem.outputs if each.size_bytes):
        answers = [] if each.constant else [ZEROS, *([UNCHANGED] if each.is_input else []), OTHER]
        if not problem.by_function:
            answers.insert(0, NANS)
        elif any(part.is_inexact for part in each.parts()):
            answers.append(FILLED)
        elif not each.is_input:
            answers.append(UNCHANGED)
        gaps += [(each.name, answer) for answer in answers]
    return gaps


def refuse_function_gaps(gaps: Iterable[Sequence[str]], place: str, function: str) -> None:
    for name, answer in gaps:
        reason = _REASONS[answer].format(name=name)
        raise InputError(
            f"{place}: {function}: the check cannot fail: {reason}. Make the function tell that "
            f"from the right {name}. If {name} is only working space, {AS_SCRATCH}. "
            f'If it does not depend on the inputs, say so: constant = ["{name}"]'
        )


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
