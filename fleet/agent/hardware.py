"""The interface between an agent and what it measures on: a local device, or a recording."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from fleet.agent.probes import Load
from fleet.field.records import Submission
from tuner.backends.base import Device
from tuner.core.config import Shape
from tuner.isolate.child import Halt
from tuner.measure.instrument import Instrument
from tuner.space.space import Space
from tuner.task.roofline import Peaks
from tuner.task.task import Task


@dataclass(frozen=True)
class Setup:
    """What a search of one task and shape needs. `key` covers all that could change a result.

    `stop_processes` stops its processes until the instrument is used again.
    """

    key: str
    toolchain: str
    space: Space
    instrument: Instrument
    stop_processes: Callable[[], None] = lambda: None
    close: Callable[[], None] = lambda: None
    measure_peaks: Callable[[Halt], Peaks] | None = None


class Hardware(Protocol):
    """A device that the agent holds until `close`. `lock_id` is as in `Holder`."""

    device: Device
    lock_id: str

    def route(self, submission: Submission) -> Device | str:
        """The device, with the backend that it would use for the task, or why it cannot run it."""

    def set_up(self, task: Task, shape: Shape, device: Device, halt: Halt) -> Setup: ...

    def attempt(self, name: str) -> AbstractContextManager[int]:
        """See `Journal.attempt`."""

    def load(self) -> Load:
        """The device's load since the last call."""

    def keep_awake(self, wanted: bool) -> None: ...

    def close(self) -> None: ...
