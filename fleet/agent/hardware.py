"""What an agent measures on: the interface, and its implementation for a local device."""

import math
import os
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from functools import partial

from fleet.agent.device_lock import DeviceLock
from fleet.agent.probes import Load
from fleet.agent.probes.vendors import probe_for
from fleet.field.records import Submission
from tuner.backends.base import Device
from tuner.backends.devices import Routes, route_for, why_no_route
from tuner.core.backends import RECORDED, Needs
from tuner.core.config import Config, Shape, key_of
from tuner.core.errors import DeviceError
from tuner.core.home import home_folder
from tuner.isolate.child import Halt
from tuner.measure.inspection import KNOBS_LIMIT_S, inspect_task
from tuner.measure.instrument import Instrument
from tuner.measure.ladder import Ladder
from tuner.measure.peaks import can_measure_peaks, measure_peaks
from tuner.measure.toolkit import Toolkits
from tuner.measure.workspace import Workspace
from tuner.space.expression import Rule
from tuner.space.space import Space
from tuner.task.roofline import Peaks
from tuner.task.task import Task

# Every small shape of a workload may beat the peaks, and measuring them takes seconds.
REVIEW_EVERY_S = 3600


@dataclass(frozen=True)
class Setup:
    """What a search of one task and shape needs. `key` covers all that could change a result.

    `stop_processes` stops its processes until the instrument is used again. `inspect` is
    `inspect_task`, given the bans.
    """

    key: str
    toolchain: str
    space: Space
    instrument: Instrument
    stop_processes: Callable[[], None] = lambda: None
    close: Callable[[], None] = lambda: None
    measure_peaks: Callable[[Halt], Peaks] | None = None
    device_limits: dict[str, int] | None = None
    may_review_peaks: Callable[[], bool] = lambda: True
    inspect: Callable[[Sequence[Rule], Halt], None] = lambda bans, halt: None


class Hardware(ABC):
    """A device that the agent holds. `lock_id` is as in `Holder`.

    The defaults suit a recording: it has no load, and none of its configs can kill the agent.
    """

    device: Device
    lock_id: str

    @abstractmethod
    def route(self, submission: Submission) -> Device | str:
        """The device, with the backend that it would use for the task, or why it cannot run it."""

    @abstractmethod
    def set_up(self, task: Task, shape: Shape, device: Device, halt: Halt) -> Setup: ...

    def shapes(self, submission: Submission) -> list[tuple[Shape, float]]:
        """The shapes that it can run, with their calls. A sweep may lack some of its task's."""
        return submission.shapes_with_calls

    def space(self, task: Task, shape: Shape, device: Device) -> Space:
        """A shape's legal configs, without opening it. `set_up` may add the device's limits."""
        return task.space(device.backend, shape)

    def is_built(self, task_name: str, config: Config) -> bool:
        """Whether a trial of the config would need no compiler. It reads only memory."""
        return True

    def attempt(self, name: str) -> AbstractContextManager[int]:
        """See `Journal.attempt`."""
        return nullcontext(0)

    def load(self) -> Load:
        """The device's load since the last call."""
        return Load()

    def stop_processes(self) -> None:  # noqa: B027
        """Stops the processes that searches share. Stop each search's own first."""

    def keep_awake(self, wanted: bool) -> None:  # noqa: B027
        """Keeps the machine from sleeping, or lets it sleep again."""


class LocalHardware(Hardware):
    """A local device, locked until `close`. Raises `DeviceTaken`. `serves` is as in `Occupant`.

    `knobs_limit_s` is the most time that it spends on finding a task's idle knobs.
    """

    knobs_limit_s = KNOBS_LIMIT_S

    def __init__(self, routes: Routes, box: str, serves: str = "") -> None:
        self.device = routes[0]
        self._routes = routes
        self._probe = probe_for(self.device)
        backends = [each.backend for each in routes]
        self._lock = DeviceLock(self.device, box, serves, backends=backends)
        self._caffeinate: subprocess.Popen[bytes] | None = None
        self._toolkits = Toolkits(self._lock.scratch)
        self._reviewed_at: dict[str, float] = {}
        self._inspected: set[tuple[str, str]] = set()
        self.lock_id = self._lock.id

    def route(self, submission: Submission) -> Device | str:
        if RECORDED in submission.kernels:
            return "it is a recorded task"
        needs = Needs(submission.kernels, submission.commands_on, submission.packages)
        return route_for(needs, self._routes) or why_no_route(needs, self._routes)

    def set_up(self, task: Task, shape: Shape, device: Device, halt: Halt) -> Setup:
        space, shared = task.space(device.backend, shape), self._toolkits
        with ExitStack() as stack:
            workspace = stack.enter_context(closing(Workspace(task, shape, device, shared, halt)))
            toolchain, meters = workspace.toolchain, self._probe.meters()
            ladder = Ladder(workspace, meters)
            space = space.restricted(task.limit_rules(device.backend, toolchain.limits))
            stack.pop_all()
        peaks, contended = None, task.spec.timing.contended
        if can_measure_peaks(device.backend):
            peaks = partial(measure_peaks, device, shared, meters, contended=contended)
        stop, close = workspace.stop_processes, workspace.close
        about = workspace.key, toolchain.description, space, ladder
        review = partial(self._may_review_peaks, device.backend)
        inspect = partial(self._inspect_once, workspace)
        return Setup(*about, stop, close, peaks, toolchain.limits, review, inspect)

    def is_built(self, task_name: str, config: Config) -> bool:
        toolkit = self._toolkits.of(task_name)
        return toolkit is not None and key_of(config) in toolkit.built

    def stop_processes(self) -> None:
        self._toolkits.stop_processes()

    def _inspect_once(self, workspace: Workspace, bans: Sequence[Rule], halt: Halt) -> None:
        if (key := (workspace.task.version, workspace.device.backend)) not in self._inspected:
            inspect_task(workspace, halt, self.knobs_limit_s, bans)
            self._inspected.add(key)

    def _may_review_peaks(self, backend: str) -> bool:
        if due := time.monotonic() > self._reviewed_at.get(backend, -math.inf) + REVIEW_EVERY_S:
            self._reviewed_at[backend] = time.monotonic()
        return due

    @contextmanager
    def attempt(self, name: str) -> Iterator[int]:
        """The mark is a file with one byte for each attempt. It survives a crash of the machine."""
        note = home_folder("attempts") / name
        try:
            with note.open("ab", buffering=0) as file:
                deaths = file.tell()
                file.write(b"!")
                os.fsync(file.fileno())
            folder = os.open(note.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        except OSError as error:
            raise DeviceError(f"cannot write to {note.parent}: {error.strerror}.") from None
        left = deaths
        try:
            yield deaths
            left = 0
        finally:
            with suppress(OSError):
                os.truncate(note, left) if left else note.unlink()

    def load(self) -> Load:
        return self._probe.load()

    def keep_awake(self, wanted: bool) -> None:
        """Runs `caffeinate` on macOS. With `-w`, it ends when this process does."""
        if wanted and self._caffeinate is None and (program := shutil.which("caffeinate")):
            with suppress(OSError):
                self._caffeinate = subprocess.Popen([program, "-i", "-s", "-w", str(os.getpid())])
        elif not wanted and self._caffeinate:
            self._caffeinate.terminate()
            self._caffeinate.wait()
            self._caffeinate = None

    def close(self) -> None:
        self.keep_awake(False)
        self._toolkits.close()
        self._lock.close()
