"""What the field holds. A field added to a record needs a default, so that old data opens."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, AllowInfNan, Field

from tuner.backends import PORTABLE
from tuner.core.config import Config, Shape, Value, digest_of
from tuner.core.trial import Trial, Winner
from tuner.search.hints import Hint
from tuner.task.files import File
from tuner.task.roofline import Peaks, Roof

# These bounds are checked on reading.
Cost = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
Date = Annotated[float, Field(ge=0, lt=1e11)]
Share = Annotated[float, Field(ge=0, le=1)]


def _timed(winner: Winner) -> Winner:
    if winner.time_ms <= 0:
        raise ValueError("a winner has a time")
    return winner


class Order(StrEnum):
    """What a person has told the agents to do about a run."""

    GO = "go"
    PAUSE = "paused"
    CANCEL = "cancelled"


@dataclass(frozen=True)
class Earlier:
    """An earlier version of a task, with the same code and the arguments for other shapes."""

    version: str
    shapes: list[Shape]
    kernels: dict[str, str]


@dataclass(frozen=True)
class Submission:
    """A task's current version, and the terms of its current run. Stored by the task's name.

    `kernels` gives each backend's digest, and `basins` the values of each basin knob.
    `settings` has, by strategy, those that differ from its defaults. `fleet` is the submitter's
    version, and `commands_on` the kind of device that its commands use. The results of `earlier`
    versions that had the same `code` still hold.
    """

    KIND: ClassVar[str] = "task"

    name: str
    version: str
    run: str
    shapes: list[Shape]
    kernels: dict[str, str]
    basins: dict[str, list[Value]]
    budget: int
    strategy: str
    seed: int
    time_s: float | None
    settings: dict[str, dict[str, Value]] = field(default_factory=dict)
    priority: int = 0
    order: Order = Order.GO
    fleet: str = ""
    commands_on: str = "cpu"
    code: str = ""
    earlier: list[Earlier] = field(default_factory=list)

    def behind(self, subject: "Subject") -> "Submission | None":
        """With the version that the search is of. None if its results no longer hold."""
        if self.kernels.get(subject.backend) == subject.kernel:
            return self
        for each in self.earlier:
            if each.kernels.get(subject.backend) == subject.kernel:
                return replace(self, version=each.version, shapes=each.shapes, kernels=each.kernels)
        return None


@dataclass(frozen=True)
class Deletion:
    """Stored by the task's name, so that no spool brings back what it has of earlier revisions."""

    KIND: ClassVar[str] = "deletion"

    author: str
    at: Date


@dataclass(frozen=True)
class Bundle:
    """One version of a task with its files. Stored by the version."""

    KIND: ClassVar[str] = "bundle"

    spec: dict[str, Any]
    files: dict[str, File]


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


@dataclass(frozen=True)
class WinnerRecord:
    """Stored by the key of its subject."""

    KIND: ClassVar[str] = "winner"

    subject: Subject
    run: str
    box: str
    at: Date
    winner: Annotated[Winner, AfterValidator(_timed)]


@dataclass(frozen=True)
class PeaksRecord:
    """Stored by `id`. What a backend can reach differs, so each has its own."""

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
class BanText:
    """A ban as a person writes it. `shape` may give only some of the sizes."""

    where: str
    task: str
    reason: str
    device: str | None = None
    shape: Shape | None = None


@dataclass(frozen=True)
class BanChange:
    text: BanText
    lifted: bool
    author: str
    at: Date


@dataclass(frozen=True)
class Ban:
    """Stored by its id, with every change that it has been through. It is never deleted."""

    KIND: ClassVar[str] = "ban"

    id: str
    changes: list[BanChange]

    def __post_init__(self) -> None:
        if not self.changes:
            raise ValueError("a ban begins with a change")

    @property
    def text(self) -> BanText:
        return self.changes[-1].text

    @property
    def lifted(self) -> bool:
        return self.changes[-1].lifted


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


LLM = "llm"
ADVISED = f"{LLM}:"
"""Before an advisor's name, it makes the strategy of the trials that it proposed."""

ITEM = "item"
"""What judges made of a task's proposals is stored under the kind `item:TASK`."""


@dataclass(frozen=True)
class Yield:
    """Of an advisor's trials. `bests` were the best so far, and together gave the ratio `gain`."""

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


@dataclass(frozen=True)
class Decision:
    """A place that an agent has weighed. Without a `basin`, it is a search that is not in hand.

    The terms are shares of the best time that a minute's work may take off. `switching` includes
    kappa, and `congestion` is infinite under a ban. `value` includes the factor `urgency`, which
    comes of the task's priority and of how long it has waited.
    """

    task: str
    shape: Shape
    basin: Config | None
    value: float
    congestion: Annotated[float, AllowInfNan()]
    switching: float
    urgency: float = 1.0

    @property
    def payoff(self) -> float:
        return self.value - self.congestion - self.switching


@dataclass(frozen=True)
class Presence:
    """What an agent says of itself at each tick.

    `occupancy` is from 0 to 1, and `foreign` is the part of it that is not the agent's. `choices`
    begins with where it is. `yields_to` is the id of the ticket that it has left the device to.
    `skips` gives, for tasks that it cannot run, the reason.
    """

    KIND: ClassVar[str] = "presence"

    box: str
    host: str
    pid: int
    device: str
    selector: str
    state: str = "idle"
    detail: str = ""
    task: str | None = None
    shape: Shape | None = None
    basin: Config | None = None
    strategy: str | None = None
    tried: Count = 0
    total: Count = 0
    occupancy: Share | None = None
    foreign: Share | None = None
    choices: list[Decision] = field(default_factory=list)
    yields_to: str | None = None
    fleet: str = ""
    config: Config | None = None
    left_s: Annotated[float, Field(ge=0)] | None = None
    memory: Share | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    clock_mhz: float | None = None
    throttled: bool | None = None
    skips: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class BoxOrder:
    """Stored by the box's name. It outlives the box's agent."""

    KIND: ClassVar[str] = "box"

    paused: bool
    author: str
    at: Date


@dataclass(frozen=True)
class Dismissal:
    """A person's word on a suggested ban. Stored by the region that it would close."""

    KIND: ClassVar[str] = "dismissal"

    region: str
    dismissed: bool
    author: str


@dataclass(frozen=True)
class Ticket:
    """A place in the queue for a resource. `program` has no arguments, which may be secret."""

    KIND: ClassVar[str] = "ticket"

    id: str
    resource: str
    author: str
    host: str
    pid: int
    program: str
    at: Date

    @property
    def owner(self) -> str:
        return f"{self.author} on {self.host} ({self.program}, pid {self.pid})"


@dataclass(frozen=True)
class Released:
    """A winner, with the version of its task and the work of its shape.

    `defaults` are those of the task's shape variables, and `knobs` are in the task's order.
    """

    record: WinnerRecord
    version: str
    flops: float | None
    roof: Roof | None = None
    toolchain: str = ""
    defaults: Shape = field(default_factory=dict)
    knobs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Release:
    """The winners of one moment. Stored by its version, and never changed."""

    KIND: ClassVar[str] = "release"

    version: int
    id: str
    author: str
    at: Date
    note: str
    winners: list[Released]
