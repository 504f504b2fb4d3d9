"""Records of searches: their subjects, trials and progress."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import Field

from fleet.field.records.bounds import Cost, Count, Date, Share
from tuner.core.backends import PORTABLE
from tuner.core.config import Config, Shape
from tuner.core.trial import TOO_BUSY, Trial
from tuner.search.hints import Hint


@dataclass(frozen=True)
class Subject:
    """The task, shape and device of a search. `key` is a digest of them and of the toolchain."""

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
    """The device's name, followed by the backend if that is a portable one such as OpenCL."""
    return f"{device} ({backend})" if backend in PORTABLE else device


@dataclass(frozen=True)
class Listing:
    """An index entry by which a task's searches find each other.

    Stored by the subject's key, under the kind `listing:TASK`. It is stored again after each trial,
    so the revisions tell which logs have grown.
    """

    KIND: ClassVar[str] = "listing"

    subject: Subject


IMPORTED = "imported"
"""The backend and strategy name that marks another tuner's results."""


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
    """A trial with its run, box and date. Stored in the log whose key is `search`."""

    KIND: ClassVar[str] = "trial"

    id: str
    search: str
    run: str
    box: str
    at: Date
    trial: Trial


class Fault(StrEnum):
    """What made a search fail."""

    INPUT = "input"
    BASELINE = "baseline"
    DEVICE = "device"
    FIELD = "field"


@dataclass(frozen=True)
class Failure:
    """Why a search failed, and whether it had started by then."""

    fault: Fault
    detail: str
    mid_search: bool

    @property
    def exit_status(self) -> int:
        return {Fault.INPUT: 2, Fault.FIELD: 3}.get(self.fault, 1)


@dataclass(frozen=True)
class BasinSummary:
    """How many configs of a basin were tried, and the best cost among them."""

    basin: Config
    tried: Count
    best_cost: Cost | None


@dataclass(frozen=True)
class Yield:
    """Counts of one proposer's trials.

    `bests` of them were the best so far, and `gain` is their combined speed-up.
    """

    tried: Count = 0
    failed: Count = 0
    bests: Count = 0
    gain: Cost = 1.0


@dataclass(frozen=True)
class Progress:
    """A summary of a search, so that no view has to read its trials. Stored by its subject's key.

    `ending` or `failure` is set once it has stopped. `bans` are the rules that it obeyed, and
    `hints` the bans that it suggests. `late_gain` is the fraction by which the second half of its
    trials lowered the best cost. `curve` has the number and cost of each trial that was the best so
    far. `expected_gain` is the share of its best cost that more trials are expected to take off.
    `contended` counts configs, and `refusals` the contended trials of the box that wrote it.
    `bests` has the date and cost of each trial that was the best so far, banned or not. The date
    is 0 for an earlier run's.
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
    expected_gain: Share | None = None
    device_limits: dict[str, int] = field(default_factory=dict)
    refusals: Count = 0
    bests: list[tuple[Date, Cost]] = field(default_factory=list)

    @property
    def gain(self) -> float | None:
        """The best trial's speed-up over the baseline. The gate has not confirmed it."""
        cost = self.best and self.best.cost
        return self.baseline_cost / cost if cost and self.baseline_cost else None

    @property
    def stopped(self) -> bool:
        return self.result is not None

    @property
    def result(self) -> str | None:
        if self.failure or not self.ending:
            return "failed" if self.failure else None
        too_busy = self.ending == TOO_BUSY or (self.contended and self.best is None)
        return "contended" if too_busy else "done"
