"""Records of searches: their subjects, trials and progress."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import Field

from fleet.field.records.bounds import Cost, Count, Date, Share
from tuner.backends import PORTABLE
from tuner.core.config import Config, Shape
from tuner.core.trial import Trial
from tuner.search.hints import Hint


@dataclass(frozen=True)
class Subject:
    """What a search is about. `key` stands for all of it, and for the toolchain."""

    key: str
    task: str
    backend: str
    kernel: str
    shape: Shape
    device: str
    cores: int

    @property
    def where(self) -> str:
        return where_of(self.device, self.backend)


def where_of(device: str, backend: str) -> str:
    """The device, with the backend if that is one of several ways to it."""
    return f"{device} ({backend})" if backend in PORTABLE else device


@dataclass(frozen=True)
class Listing:
    """Lets a task's searches find each other. Stored by its key, under the kind `listing:TASK`."""

    KIND: ClassVar[str] = "listing"

    subject: Subject


IMPORTED = "imported"
"""The backend and the strategy of another tuner's results."""


@dataclass(frozen=True)
class History:
    """Another tuner's results for a task, shape and device. Stored by its subject's key.

    `files` has the digest of each file that they came from.
    """

    KIND: ClassVar[str] = "history"

    subject: Subject
    knobs: list[str]
    files: list[str]
    best: Trial | None


@dataclass(frozen=True)
class TrialRecord:
    """Stored in the log of its search, whose key is `search`."""

    KIND: ClassVar[str] = "trial"

    id: str
    search: str
    run: str
    box: str
    at: Date
    trial: Trial


class Fault(StrEnum):
    INPUT = "input"
    BASELINE = "baseline"
    DEVICE = "device"
    FIELD = "field"


@dataclass(frozen=True)
class Failure:
    fault: Fault
    detail: str
    mid_search: bool

    @property
    def exit_status(self) -> int:
        return {Fault.INPUT: 2, Fault.FIELD: 3}.get(self.fault, 1)


@dataclass(frozen=True)
class BasinSummary:
    basin: Config
    tried: Count
    best_cost: Cost | None


@dataclass(frozen=True)
class Yield:
    """One proposer's trials. `bests` were the best so far, and together gave the ratio `gain`."""

    tried: Count = 0
    failed: Count = 0
    bests: Count = 0
    gain: Cost = 1.0


@dataclass(frozen=True)
class Progress:
    """A search in brief, so that no view has to read its trials. Stored by its subject's key.

    `ending` or `failure` is set once it has stopped. `bans` are the rules that it obeyed, and
    `hints` those that it suggests. `late_gain` is the share that the later half of its trials took
    off the best cost. `curve` has the number and the cost of each trial that was the best so far.
    """

    KIND: ClassVar[str] = "progress"

    subject: Subject
    run: str
    toolchain: str = ""
    tried: Count = 0
    total: Count = 0
    failed: int = 0
    contended: int = 0
    elapsed_s: Annotated[float, Field(ge=0)] = 0.0
    best: Trial | None = None
    fastest_ms: Cost | None = None
    baseline_cost: Cost | None = None
    basins: list[BasinSummary] = field(default_factory=list)
    cut_short: list[Config] = field(default_factory=list)
    ending: str | None = None
    failure: Failure | None = None
    bans: list[str] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)
    late_gain: Share = 0.0
    curve: list[tuple[Count, Cost]] = field(default_factory=list)
    migrants: Count = 0
    last_migrant: Trial | None = None
    advised: dict[str, Yield] = field(default_factory=dict)

    @property
    def gain(self) -> float | None:
        """The best trial's speed-up over the baseline's, which no gate has confirmed."""
        cost = self.best and self.best.cost
        return self.baseline_cost / cost if cost and self.baseline_cost else None

    @property
    def stopped(self) -> bool:
        return self.result is not None

    @property
    def result(self) -> str | None:
        return "failed" if self.failure else "done" if self.ending else None
