"""The static rung, and whether an earlier trial still stands under today's limits."""

from collections.abc import Mapping
from dataclasses import dataclass

from tuner.trial import Rejection, Status, Trial


def timeout(limit_s: float) -> Rejection:
    detail = f"a launch took over {limit_s:g} s. Raise limits.run to try it again."
    return Rejection(Status.TIMEOUT, "over the run limit", detail, limit="run", bound=limit_s)


@dataclass(frozen=True)
class Limits:
    seconds: Mapping[str, float]
    task: Mapping[str, int]
    device: Mapping[str, int]

    def breach(self, statistics: Mapping[str, int]) -> Rejection | None:
        for name in sorted(self.task.keys() - statistics.keys()):
            detail = f"the compiler gives no bound on {name}, which the task limits"
            return Rejection(Status.STATIC_REJECT, f"{name} is unbounded", detail, limit=name)
        for name, value in statistics.items():
            if value > (bound := self._bound(name)):
                owner = "task" if self.task.get(name) == bound else "device"
                detail = f"{name} is {value}, over the {owner}'s limit of {bound:.0f}"
                cause = f"{name} over the {owner}'s limit"
                return Rejection(Status.STATIC_REJECT, cause, detail, limit=name, bound=bound)
        return None

    def uphold(self, trial: Trial) -> bool:
        """False if the trial might end otherwise now, so that its config should be tried again."""
        rejection = trial.rejection
        if trial.time_ms and trial.time_ms > 1e3 * self.seconds["run"]:
            return False
        if rejection is None or rejection.status is Status.STATIC_REJECT:
            return (self.breach(trial.statistics) is None) == (rejection is None)
        if rejection.limit and rejection.bound is not None:
            return self.seconds.get(rejection.limit, 0) <= rejection.bound
        return rejection.status is not Status.CONTENDED

    def _bound(self, name: str) -> float:
        return min(self.task.get(name, float("inf")), self.device.get(name, float("inf")))
