"""Records of dispatches: what a person asks for, and what an agent makes of it."""

from dataclasses import dataclass, field
from typing import ClassVar

from fleet.field.records.bounds import Cost, Count, Date
from fleet.field.records.searches import where_of
from tuner.backends.base import Device
from tuner.core.config import Shape, digest_of
from tuner.interop.dispatch.rule import Goal, Rule, Scores


@dataclass(frozen=True)
class TunedShape:
    """A shape with its calls, and the version of the task that has its arguments."""

    shape: Shape
    version: str
    calls: Cost = 1.0


@dataclass(frozen=True)
class DispatchTarget:
    """A task on a device."""

    task: str
    device: str
    backend: str
    cores: int

    @property
    def where(self) -> str:
        return where_of(self.device, self.backend)

    @property
    def title(self) -> str:
        return f"{self.task} on {self.where}"

    def is_on(self, device: Device) -> bool:
        return (self.device, self.backend, self.cores) == (device.name, device.backend, device.size)

    @property
    def id(self) -> str:
        return digest_of(self.where)


@dataclass(frozen=True)
class DispatchRequest:
    """Work for the agents of one device. `inputs` digests all that it depends on but the bans."""

    id: str
    inputs: str
    target: DispatchTarget
    goal: Goal
    shapes: list[TunedShape]


@dataclass(frozen=True)
class Checked:
    """Where a config was checked, besides the check shapes. It had this `cost` at `tuned`."""

    tuned: TunedShape
    cost: Cost
    samples: list[Shape]


@dataclass(frozen=True)
class DispatchRecord:
    """A dispatch. Stored by its target's id, under the kind `dispatch:TASK`.

    `checks` has an entry for each config, unless it is of a sweep. `bans` digests those that it
    obeys. `cells` counts the trials that were made for dispatches, and `notes` are warnings.
    Of a captured task, `code` digests the kernel and `terms` the decorator's configs and checks.
    """

    KIND: ClassVar[str] = "dispatch"

    target: DispatchTarget
    goal: Goal
    rule: Rule
    scores: Scores
    checks: list[Checked] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    oracle: str = ""
    toolchain: str = ""
    version: str = ""
    code: str = ""
    terms: str = ""
    inputs: str = ""
    bans: str = ""
    cells: Count = 0
    at: Date = 0.0


@dataclass(frozen=True)
class DispatchFailure:
    """Why a request gave no dispatch. Stored by its target's id, under `dispatch-failure:TASK`."""

    KIND: ClassVar[str] = "dispatch-failure"

    request: str
    bans: str
    box: str
    detail: str
