"""A local copy of the field's winners and dispatches, so that an autotuned hit needs no network.

A child process updates the copy once in each run of a program. It runs this module.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from fleet.field import open_field
from fleet.field.address import address_for
from tuner.core.backends import PYTHON
from tuner.core.config import Config, Shape, digest_of
from tuner.core.errors import InputError
from tuner.core.home import home_folder, home_path, write_private
from tuner.interop.look_up import dispatch_in
from tuner.task.task import Task

FORMAT = 1
MAX_WAIT_S = 10.0


@dataclass(frozen=True)
class KnownWinner:
    """`terms` are those of its captured call, and `toolchain` names the packages' versions."""

    config: Config
    terms: str
    toolchain: str


Copy = dict[str, list[KnownWinner]]


def address(task: str, code: str, shape: Shape, device: str) -> str:
    return digest_of(task, code, shape, device)


class LocalWinners:
    """`on_change` is called, from another thread, if the update changes a winner."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._file, is_remote = _file_for(os.environ.get("FLEET_URL"))
        self._copy, stamp = _read(self._file)
        self._on_change = on_change
        self._dispatches = _dispatches_beside(self._file)
        self._updated = threading.Event()
        self._deadline = time.monotonic() + MAX_WAIT_S
        self.failure = ""
        if not is_remote and stamp == _embedded_stamp():
            self._updated.set()
            return
        command = [sys.executable, "-P", "-m", __name__]
        quiet = subprocess.DEVNULL
        update = subprocess.Popen(
            command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, start_new_session=True
        )
        self.failure = f"it did not answer in {MAX_WAIT_S:g} s"
        threading.Thread(target=self._take_update, args=[update], daemon=True).start()
        if not is_remote:
            self._wait()

    def find(self, key: str) -> list[KnownWinner]:
        """The newest first. If the copy has none, it waits for the update, once in a run."""
        if key not in self._copy:
            self._wait()
        return self._copy.get(key, [])

    def dispatched(self, task: Task, shape: Shape, device: str) -> list[KnownWinner]:
        """The choices of the task's dispatch. For a far shape they have no terms, as if old."""
        with suppress(InputError):  # There is no copy yet.
            found = dispatch_in(self._dispatches, task.name, device, PYTHON)
            if found and found.code == task.code_digest:
                about = "" if found.chooser.is_far(shape) else found.terms, found.toolchain
                return [KnownWinner(config, *about) for config in found.chooser.configs(shape)]
        return []

    def add(self, key: str, winner: KnownWinner) -> None:
        self._copy[key] = [winner, *self._copy.get(key, [])]
        stored = _read(self._file)[0]
        _write(self._file, stored | {key: [winner, *stored.get(key, [])]}, "")

    def is_reachable(self) -> bool:
        self._wait()
        return not self.failure

    def _wait(self) -> None:
        self._updated.wait(max(0, self._deadline - time.monotonic()))

    def _take_update(self, update: subprocess.Popen[bytes]) -> None:
        said = update.communicate()[0].decode(errors="replace").strip()
        self.failure = (said or "it cannot be read") if update.returncode else ""
        before, self._copy = self._copy, _read(self._file)[0]
        self._updated.set()
        if before != self._copy:
            self._on_change()


def _file_for(url: str | None) -> tuple[Path, bool]:
    remote = address_for(url)
    name = digest_of(remote.name) if remote else "embedded"
    return home_folder("autotune") / f"{name}.json", remote is not None


def _dispatches_beside(file: Path) -> Path:
    return file.with_suffix(".dispatches.json")


def _embedded_stamp() -> str:
    """Changes when the embedded field is written. It is empty if there is none yet."""
    found = []
    for name in "field.sqlite", "field.sqlite-wal":
        with suppress(FileNotFoundError):
            if (status := (home_path() / name).stat()).st_size:
                found.append(f"{status.st_ino} {status.st_size} {status.st_mtime_ns}")
    return " ".join(found)


def _read(file: Path) -> tuple[Copy, str]:
    """A copy that is damaged or of another format counts as empty, and is written again."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        if (stored := json.loads(file.read_bytes()))["format"] == FORMAT:
            listed = stored["winners"].items()
            return {k: [KnownWinner(**each) for each in v] for k, v in listed}, stored["stamp"]
    return {}, ""


def _write(file: Path, copy: Copy, stamp: str) -> None:
    document = {"format": FORMAT, "stamp": stamp, "winners": copy}
    write_private(file, json.dumps(document, default=asdict))


def update() -> None:
    from fleet.control.dispatches import dispatches_of
    from fleet.control.reader import FieldReader
    from fleet.field.records import Ban, Progress
    from fleet.results.exports.dispatch.summary import as_json

    url, stamp, copy = os.environ.get("FLEET_URL"), _embedded_stamp(), Copy()
    with closing(open_field(url)) as field:
        reader = FieldReader(field)
        with reader.at_one_moment():
            toolchains = {each.subject.key: each.toolchain for each in reader.records(Progress)}
            in_python = {name: each for name, each in reader.submissions().items() if each.packages}
            for view in reversed(reader.every_winner(in_python)):
                subject, task = view.subject, reader.task_for(view.subject)
                if task.has_call(subject.shape):
                    key = address(task.name, task.code_digest, subject.shape, subject.device)
                    about = task.call(subject.shape).terms, toolchains.get(subject.key, "")
                    copy.setdefault(key, []).append(KnownWinner(view.winner.config, *about))
            bans = reader.records(Ban)
            dispatches = [each for name in in_python for each in dispatches_of(field, name, bans)]
    write_private(_dispatches_beside(file := _file_for(url)[0]), as_json(dispatches))
    _write(file, copy, stamp)


if __name__ == "__main__":
    try:
        update()
    except Exception as error:
        print(error)
        sys.exit(1)
