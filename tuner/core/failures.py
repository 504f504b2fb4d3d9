"""Rejections grouped by cause."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tuner.core.config import Config
from tuner.core.trial import Status, Trial

MAX_SAMPLES = 3


@dataclass(frozen=True)
class FailureExample:
    """A rejected config with its diagnostic."""

    config: Config
    detail: str


@dataclass
class Cause:
    """One cause of rejections, with its count and a few examples."""

    status: Status
    cause: str
    count: int = 0
    samples: list[FailureExample] = field(default_factory=list)


def group_failures(trials: Iterable[Trial]) -> list[Cause]:
    """The causes, commonest first, each with its first few distinct diagnostics."""
    causes: dict[tuple[Status, str], Cause] = {}
    for trial in trials:
        if rejection := trial.rejection:
            key = (rejection.status, rejection.cause)
            cause = causes.setdefault(key, Cause(*key))
            cause.count += 1
            shown = [sample.detail for sample in cause.samples]
            if len(shown) < MAX_SAMPLES and rejection.detail not in shown:
                cause.samples.append(FailureExample(trial.config, rejection.detail))
    return sorted(causes.values(), key=lambda cause: -cause.count)
