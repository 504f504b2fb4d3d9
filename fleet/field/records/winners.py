"""Records of winners, their releases, and the peak rates of devices."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from pydantic import AfterValidator

from fleet.field.records.bounds import Date
from fleet.field.records.dispatches import DispatchRecord
from fleet.field.records.searches import Subject
from tuner.core.config import Shape, digest_of
from tuner.core.trial import Winner
from tuner.task.roofline import Peaks, Roof


def _timed(winner: Winner) -> Winner:
    if winner.time_ms <= 0:
        raise ValueError("a winner has a time")
    return winner


@dataclass(frozen=True)
class WinnerRecord:
    """A winner with its run, box and date. Stored by its subject's key."""

    KIND: ClassVar[str] = "winner"

    subject: Subject
    run: str
    box: str
    at: Date
    winner: Annotated[Winner, AfterValidator(_timed)]


@dataclass(frozen=True)
class PeaksRecord:
    """A device's peak rates, which differ by backend and number of cores. Stored by `id`."""

    KIND: ClassVar[str] = "peaks"

    device: str
    backend: str
    cores: int
    at: Date
    peaks: Peaks

    @property
    def id(self) -> str:
        return peaks_id(self.device, self.backend, self.cores)


def peaks_id(device: str, backend: str, cores: int) -> str:
    return digest_of(device, backend, cores)


@dataclass(frozen=True)
class ScopedBan:
    """A ban's rule, its device (None for all) and the sizes to which it is limited."""

    where: str
    device: str | None
    shape: Shape


@dataclass(frozen=True)
class Rules:
    """The expressions that decide whether a winner's config is legal at another shape.

    `variables` are the computed ones. `require` has the rules of the task and the backend, and the
    limits. `device_kind` is `cpu` or `gpu`, if the task's commands are for only one of them.
    """

    knobs: list[str]
    variables: dict[str, str]
    when: dict[str, str]
    require: list[str]
    bans: list[ScopedBan]
    device_kind: str | None = None


@dataclass(frozen=True)
class ReleasedWinner:
    """A winner in a release, with its task's version and its shape's flops.

    `defaults` has the default of each shape variable, and `knobs` are in the task's order.
    """

    record: WinnerRecord
    version: str
    flops: float | None
    roof: Roof | None = None
    toolchain: str = ""
    defaults: Shape = field(default_factory=dict)
    knobs: list[str] = field(default_factory=list)
    rules: Rules | None = None

    @property
    def subject(self) -> Subject:
        return self.record.subject

    @property
    def winner(self) -> Winner:
        return self.record.winner


@dataclass(frozen=True)
class Release:
    """The winners and dispatches of one moment. Stored by its version, and never changed."""

    KIND: ClassVar[str] = "release"

    version: int
    id: str
    author: str
    at: Date
    note: str
    winners: list[ReleasedWinner]
    dispatches: list[DispatchRecord] = field(default_factory=list)
