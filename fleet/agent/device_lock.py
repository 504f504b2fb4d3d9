"""A file lock that allows one process for each physical device, whatever its box, field or user.

A lease cannot guarantee that: it expires while its agent is stopped, and other fields do not see
it. A file lock lasts exactly as long as its process.
"""

import fcntl
import json
import os
import shutil
import socket
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from fleet.core.errors import BoxTaken
from tuner.backends.base import Device
from tuner.core.backends import CPU
from tuner.core.config import digest_of
from tuner.core.errors import InputError
from tuner.core.home import home_folder
from tuner.core.locks import owner_at

SHARED_FOLDER = "/tmp/fleet-locks"


@dataclass(frozen=True)
class Occupant:
    """The process that holds a device.

    `serves` is "IDENTITY NAME" of the field whose tasks it runs, or empty if it will soon exit.
    `backends` are those that it can use, the preferred one first.
    """

    box: str
    selector: str
    serves: str = ""
    pid: int = 0
    backends: Sequence[str] = ()


class DeviceTaken(BoxTaken):
    """Another process holds the device."""

    def __init__(self, device: Device, occupant: Occupant) -> None:
        owner = owner_at(occupant.pid)
        remedy = (
            f"It is stopped. {owner.remedy}" if owner.stopped else "Stop it, or use another device."
        )
        super().__init__(
            f"{device.selector} is taken: box {occupant.box!r} holds {occupant.selector} on "
            f"{socket.gethostname()} (pid {occupant.pid}). {remedy}"
        )
        self.occupant = occupant


class DeviceLock:
    """Locks a device's hardware, or the lock files in `names`. Raises `DeviceTaken` if it is held.

    `id` is the same for each successive holder of the lock. `scratch` is the holder's own folder.
    """

    def __init__(
        self,
        device: Device,
        box: str = "",
        serves: str = "",
        names: Sequence[str] = (),
        backends: Sequence[str] = (),
    ) -> None:
        names = names or device.ids
        folder = Path(os.environ.get("FLEET_LOCK_DIR") or SHARED_FOLDER)
        occupant = Occupant(box or box_name(device), device.selector, serves, os.getpid(), backends)
        with ExitStack() as stack:
            try:
                with suppress(FileExistsError):
                    folder.mkdir(parents=True)
                    folder.chmod(0o1777)
                files = [_open(folder / name, stack) for name in names]
                ids = [_take(file, device, occupant) for file in files]
            except OSError as error:
                raise InputError(
                    f"{error.filename or folder}: cannot lock the device: {error.strerror}. Set "
                    "FLEET_LOCK_DIR to a folder that every agent of this machine can write to."
                ) from None
            self.id = digest_of(socket.gethostname(), ids)
            self.scratch = home_folder("scratch") / self.id
            # Any files there were left by a holder that was killed.
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()


def box_name(device: Device) -> str:
    """The box of a command that names none: the host, plus the device unless it is the CPU."""
    host = socket.gethostname()
    return host if device.selector == CPU else f"{host}/{device.selector}"


def _open(path: Path, stack: ExitStack) -> int:
    # In a sticky folder Linux refuses O_CREAT on another user's file, even a writable one.
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o666)
        os.close(created)
    file = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    stack.callback(os.close, file)
    return file


def _take(file: int, device: Device, occupant: Occupant) -> str:
    """Locks the file, writes the occupant into it, and returns the file's permanent random id."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise DeviceTaken(device, _read(file)[1]) from None
    name = _read(file)[0]
    os.ftruncate(file, os.pwrite(file, json.dumps([name, asdict(occupant)]).encode(), 0))
    return name


def _read(file: int) -> tuple[str, Occupant]:
    try:
        name, fields = json.loads(os.pread(file, 1 << 16, 0))
        known = {k: v for k, v in dict(fields).items() if k in Occupant.__dataclass_fields__}
        return name, Occupant(**known)
    except (ValueError, TypeError, KeyError):
        return uuid.uuid4().hex, Occupant("unknown", "it")
