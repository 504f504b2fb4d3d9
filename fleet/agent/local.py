"""The `Hardware` of a device in this machine."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from fleet.agent.device_lock import DeviceLock
from fleet.agent.hardware import Setup
from fleet.agent.probes import Load
from fleet.agent.probes.choice import probe_for
from fleet.field.records import Submission
from tuner.backends.base import Device
from tuner.backends.devices import Routes, route_for, why_no_route
from tuner.core.backends import RECORDED, Needs
from tuner.core.config import Shape
from tuner.core.errors import DeviceError
from tuner.core.home import home_folder
from tuner.isolate.child import Halt
from tuner.measure.ladder import Ladder
from tuner.measure.peaks import can_measure_peaks, measure_peaks
from tuner.measure.workspace import Workspace
from tuner.task.task import Task


class LocalHardware:
    """Locks the device, or raises `DeviceTaken`. `serves` is as in `Occupant`."""

    def __init__(self, routes: Routes, box: str, serves: str = "") -> None:
        self.device = routes[0]
        self._routes = routes
        self._probe = probe_for(self.device)
        self._lock = DeviceLock(
            self.device, box, serves, backends=[each.backend for each in routes]
        )
        self._caffeinate: subprocess.Popen[bytes] | None = None
        self.lock_id = self._lock.id

    def route(self, submission: Submission) -> Device | str:
        if RECORDED in submission.kernels:
            return "it is a recorded task"
        needs = Needs(submission.kernels, submission.commands_on)
        return route_for(needs, self._routes) or why_no_route(needs, self._routes)

    def set_up(self, task: Task, shape: Shape, device: Device, halt: Halt) -> Setup:
        space = task.space(device.backend, shape)
        with ExitStack() as stack:
            workspace = stack.enter_context(
                closing(Workspace(task, shape, device, self._lock.scratch, halt))
            )
            ladder = Ladder(workspace, meters := self._probe.meters())
            space = space.restricted(task.limit_rules(device.backend, workspace.toolchain.limits))
            stack.pop_all()
        peaks = partial(
            measure_peaks, device, self._lock.scratch, meters, contended=task.spec.timing.contended
        )
        parts = (
            workspace.key,
            workspace.toolchain.description,
            space,
            ladder,
            workspace.stop_processes,
            workspace.close,
        )
        return Setup(*parts, peaks if can_measure_peaks(device.backend) else None)

    def attempt(self, name: str) -> AbstractContextManager[int]:
        return attempt(home_folder("attempts") / name)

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
        self._lock.close()


@contextmanager
def attempt(note: Path) -> Iterator[int]:
    """Marks on disk that a config is about to run. The mark survives a crash of the machine.

    Yields the number of earlier attempts that never returned. The file has one byte for each.
    """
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
