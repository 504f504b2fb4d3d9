"""Records of submitted tasks."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain, repeat
from typing import Any, ClassVar

from fleet.field.records.bounds import Cost, Count, Date
from fleet.field.records.dispatches import DispatchRequest
from fleet.field.records.searches import Subject
from tuner.core.config import Shape, Value
from tuner.task.files import File


class RunState(StrEnum):
    """Whether a person has paused or cancelled a run."""

    ACTIVE = "go"
    PAUSED = "paused"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class EarlierVersion:
    """An earlier version of a task that has the same code, and arguments for other shapes."""

    version: str
    shapes: list[Shape]
    kernels: dict[str, str]


@dataclass(frozen=True)
class Submission:
    """A task's current version, and the options of its current run. Stored by the task's name.

    `kernels` has each backend's digest, and `basins` the values of each basin knob. `settings` has,
    for each strategy, the settings that differ from its defaults. `fleet` is the submitter's Fleet
    version, and `commands_on` the kind of device that the task's commands use. The results of
    `earlier` versions with the same `code` are still valid.

    `calls` has the calls of each shape, or is empty if each is called once. Tasks that were
    submitted together have the same `workload`. They share `time_s`, and `total`: the trials for
    each device over all their shapes. `retry` has the statuses that this run measures again.
    `dispatches` has the latest request for each device since the run began.
    `packages` are those that its Python kernel needs.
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
    order: RunState = RunState.ACTIVE
    fleet: str = ""
    commands_on: str = "cpu"
    code: str = ""
    earlier: list[EarlierVersion] = field(default_factory=list)
    calls: list[Cost] = field(default_factory=list)
    total: int | None = None
    workload: str = ""
    retry: list[str] = field(default_factory=list)
    dispatches: list[DispatchRequest] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)

    @property
    def workload_id(self) -> str:
        return self.workload or self.run

    @property
    def shapes_with_calls(self) -> list[tuple[Shape, float]]:
        return list(zip(self.shapes, chain(self.calls, repeat(1.0)), strict=False))

    def version_for(self, subject: Subject) -> "Submission | None":
        """This submission at the search's version of the task. None if that version is outdated."""
        is_current = self.kernels.get(subject.backend) == subject.kernel
        if is_current and (not self.earlier or subject.shape in self.shapes):
            return self
        # The versions of a captured task have one kernel, and each its own calls.
        for each in reversed(self.earlier):
            if each.kernels.get(subject.backend) == subject.kernel and subject.shape in each.shapes:
                return replace(self, version=each.version, shapes=each.shapes, kernels=each.kernels)
        return self if is_current else None


@dataclass(frozen=True)
class Spending:
    """The trials and the seconds that a workload of these tasks has used on one device.

    Stored by a digest of the device, under the kind `spending:TASK` for the first of the tasks.
    """

    KIND: ClassVar[str] = "spending"

    workload: str
    tasks: list[str]
    trials: Count = 0
    elapsed_s: float = 0.0


@dataclass(frozen=True)
class Deletion:
    """Marks a task as deleted, so that no spool restores its older data. Stored by its name."""

    KIND: ClassVar[str] = "deletion"

    author: str
    at: Date


@dataclass(frozen=True)
class Bundle:
    """One version of a task with its files. Stored by the version."""

    KIND: ClassVar[str] = "bundle"

    spec: dict[str, Any]
    files: dict[str, File]
