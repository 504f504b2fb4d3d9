"""A device of this machine."""

import os
import shutil
import subprocess
from contextlib import AbstractContextManager, suppress

from fleet.agent.attempts import attempt
from fleet.agent.device_lock import DeviceLock
from fleet.agent.hardware import Setup
from fleet.field.records import Submission
from fleet.home import home_folder
from fleet.probes import Load
from fleet.probes.cpu import CpuProbe, CpuWatch
from tuner.backends.base import Device
from tuner.config import Shape
from tuner.measure.child import Halt
from tuner.measure.ladder import Ladder
from tuner.measure.rig import Rig
from tuner.task.task import Task


class LocalHardware:
    """Raises `DeviceTaken` if another process holds the device. `serves` is as in `Occupant`."""

    def __init__(self, device: Device, box: str, serves: str = "") -> None:
        self.device = device
        self._watch = CpuWatch(device.cores)
        self._lock = DeviceLock(device, box, serves)
        self._caffeinate: subprocess.Popen[bytes] | None = None
        self.seat = self._lock.seat

    def can_run(self, submission: Submission) -> bool:
        return self.device.backend in submission.kernels

    def set_up(self, task: Task, shape: Shape, halt: Halt) -> Setup:
        space = task.space(self.device.backend, shape)
        rig = Rig(task, shape, self.device, self._lock.scratch, halt)
        ladder = Ladder(rig, CpuProbe(self.device.cores))
        return Setup(rig.key, rig.toolchain.description, space, ladder, rig.rest, rig.close)

    def attempt(self, name: str) -> AbstractContextManager[int]:
        return attempt(home_folder("attempts") / name)

    def load(self) -> Load:
        return self._watch.load()

    def keep_awake(self, wanted: bool) -> None:
        """macOS has `caffeinate`, which with `-w` ends when this process does."""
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
