"""The static rung, and whether an earlier trial is still valid under the current limits.

In C, a variable-length array leaves the stack's size unknown, which fails any limit that the task
sets on it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tuner.backends.base import Binary
from tuner.core.objective import WALL
from tuner.core.trial import FLOORS, Rejection, Status, Trial

BUILD = "build"
# A first launch may compile, so it has both limits.
FIRST_LAUNCH = "build+run"
# The task's `reduce` or `check` has both too.
FUNCTION = "run+build"


def build_timeout(limit_s: float) -> Rejection:
    detail = f"the build took over {limit_s:g} s. Raise limits.build to try it again."
    return Rejection(Status.BUILD_TIMEOUT, "over the build limit", detail, "", BUILD, limit_s)


def first_launch_timeout(limit_s: float) -> Rejection:
    detail = (
        f"its first launch, which may compile, took over {limit_s:g} s. Raise limits.run or "
        "limits.build to try it again."
    )
    return Rejection(Status.TIMEOUT, "over the run limit", detail, "", FIRST_LAUNCH, limit_s)


def function_timeout(limit_s: float) -> Rejection:
    detail = f"its reduce or check took over {limit_s:g} s. Raise limits.run to try it again."
    return Rejection(Status.TIMEOUT, "over the run limit", detail, "", FUNCTION, limit_s)


def timeout(limit_s: float, what: str = "a launch") -> Rejection:
    detail = f"{what} took over {limit_s:g} s. Raise limits.run to try it again."
    return Rejection(Status.TIMEOUT, "over the run limit", detail, limit="run", bound=limit_s)


@dataclass(frozen=True)
class Limits:
    """The time limits, and the task's and the device's limits on compiler statistics."""

    seconds: Mapping[str, float]
    task: Mapping[str, int]
    device: Mapping[str, int]

    def violation(self, statistics: Mapping[str, int]) -> Rejection | None:
        """The first exceeded limit. One on a statistic that is never reported has no effect."""
        for name, value in statistics.items():
            floor = name in FLOORS
            for owner, limits in ("task", self.task), ("device", self.device):
                if name in limits and (value < limits[name] if floor else value > limits[name]):
                    side, bound = "under" if floor else "over", limits[name]
                    detail = f"{name} is {value}, {side} the {owner}'s limit of {bound}"
                    if name == "spills" and not bound:
                        detail += ". Set limits.spills to allow some"
                    cause = f"{name} {side} the {owner}'s limit"
                    return Rejection(Status.STATIC_REJECT, cause, detail, limit=name, bound=bound)
        name = "local_bytes"
        if name in self.task and name not in statistics and "registers" in statistics:
            detail = f"the compiler gives no bound on {name}, which the task limits"
            return Rejection(Status.STATIC_REJECT, f"{name} is unbounded", detail, limit=name)
        return None

    def rejection_of(self, binary: Binary) -> Rejection | None:
        if (violation := self.violation(binary.statistics)) or not binary.launch_error:
            return violation
        return Rejection(Status.STATIC_REJECT, "cannot launch", binary.launch_error)

    def still_valid(self, trial: Trial) -> bool:
        """False if the trial might end differently now, so its config should be tried again."""
        rejection = trial.rejection
        # A command may print any time_ms. The run limit applies to its wall time.
        if min(trial.time_ms or 0, trial.figures.get(WALL, math.inf)) > 1e3 * self.seconds["run"]:
            return False
        if rejection is None or (rejection.status is Status.STATIC_REJECT and rejection.limit):
            return (self.violation(trial.statistics) is None) == (rejection is None)
        if rejection.limit and rejection.bound is not None:
            names = rejection.limit.split("+")
            return sum(self.seconds.get(name, 0) for name in names) <= rejection.bound
        return rejection.status is not Status.CONTENDED
