"""Records of submitted tasks."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, ClassVar

from fleet.field.records.bounds import Date
from fleet.field.records.searches import Subject
from tuner.core.config import Shape, Value
from tuner.task.files import File


class RunState(StrEnum):
    """What a person has told the agents to do about a run."""

    ACTIVE = "go"
    PAUSED = "paused"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class EarlierVersion:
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
    order: RunState = RunState.ACTIVE
    fleet: str = ""
    commands_on: str = "cpu"
    code: str = ""
    earlier: list[EarlierVersion] = field(default_factory=list)

    def version_for(self, subject: "Subject") -> "Submission | None":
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
