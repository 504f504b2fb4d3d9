"""The seam between an agent and what it measures on: a device here, or a recording."""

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
    """What one task and shape is searched with. `key` stands for all that could change a result.

    After `rest`, nothing of it runs until the instrument is used again.
    """

    key: str
    toolchain: str
    space: Space
    instrument: Instrument
    rest: Callable[[], None] = lambda: None
    close: Callable[[], None] = lambda: None
    measure_peaks: Callable[[Halt], Peaks] | None = None


class Hardware(Protocol):
    """Held from its making until `close`. `seat` is as in `Holder`."""

    device: Device
    seat: str

    def route(self, submission: Submission) -> Device | str:
        """The device by the backend that it would use for the task; or why there is none."""

    def set_up(self, task: Task, shape: Shape, device: Device, halt: Halt) -> Setup: ...

    def attempt(self, name: str) -> AbstractContextManager[int]:
        """See `Journal.attempt`."""

    def load(self) -> Load:
        """Since the last reading."""

    def keep_awake(self, wanted: bool) -> None: ...

    def close(self) -> None: ...
