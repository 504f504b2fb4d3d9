"""Remembers finished runs of C tasks, so that repeating one needs no agent and no builder.

The key of a search includes the toolchain, and a builder process takes about 0.5 s to identify
that. A note in `FLEET_HOME/finished` instead says that the run finished, and what the compiler, the
headers and the field were like then. If any of them differs, the agent runs as usual, and may
still find every result in the field. Deleting a note therefore costs only time.
"""

import hashlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

import msgpack

from fleet.control.peaks import peaks_of
from fleet.core.version import VERSION
from fleet.field.base import Field
from fleet.field.codec import decode_all, encode, read_log
from fleet.field.records import Ban, BoxPause, Progress, WinnerRecord
from tuner.backends.base import Device
from tuner.backends.c.compiler import NATIVE, CompilerState, find_compiler
from tuner.backends.source_table import CTable
from tuner.backends.toolchain import stat_digest, system_file_paths
from tuner.core.config import digest_of
from tuner.core.errors import InputError
from tuner.core.home import home_folder, replacing
from tuner.core.trial import CHECKS
from tuner.task.files import unpack
from tuner.task.task import Task

MAX_NOTES = 256
COMPILER_LIMIT_S = 2


class FinishedRun:
    """The note for one task, budget and device. Make it before the search starts.

    Raises `OSError` or `SubprocessError` if the compiler does not answer.
    """

    def __init__(self, field: Field, task: Task, budget: int, device: Device) -> None:
        self._field = field
        self._task = task
        self._device = device
        self._table = cast(CTable, task.spec.kernel["c"])
        compiler, self._folders = _describe_compiler(task, self._table)
        orders = [field.revisions(kind.KIND) for kind in (Ban, BoxPause)]
        where = field.identity, device.name, device.size
        self._name = digest_of(VERSION, CHECKS, task.version, budget, where, compiler, orders)
        self._paths: list[str] = []
        self._files = ""

    def read(self) -> list[Progress]:
        """The searches of the run, if it finished and nothing has changed since. Else none."""
        with suppress(OSError, InputError, ValueError, TypeError):
            note = (home_folder("finished") / self._name).read_bytes()
            paths, files, results, bodies = msgpack.unpackb(note)
            searches = decode_all(Progress, bodies)
            if files == stat_digest(paths) and results == self._results_digest(searches):
                return searches
        # Taken before the search, so that a header that is edited during it voids the note.
        headers = self._task.sources("c").system_headers
        flags = [*(self._table.flags or []), "-lm"]
        self._paths = sorted(set(map(str, system_file_paths(headers, self._folders, flags))))
        self._files = stat_digest(self._paths)
        return []

    def write(self, searches: Sequence[Progress]) -> None:
        """Call it after `read` found nothing, and the run then finished."""
        results, bodies = self._results_digest(searches), list(map(encode, searches))
        with suppress(OSError, InputError, UnicodeError):
            folder = home_folder("finished")
            with replacing(folder / self._name) as file:
                file.write(msgpack.packb([self._paths, self._files, results, bodies]))
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-MAX_NOTES]:
                old.unlink()

    def _results_digest(self, searches: Sequence[Progress]) -> str:
        field, device = self._field, self._device
        peaks = peaks_of(field, device.name, device.backend, device.size)
        digest = hashlib.sha256(repr(peaks).encode())
        for key in (search.subject.key for search in searches):
            winner = field.get(WinnerRecord.KIND, key)
            digest.update(winner.body if winner else b"")
            for page in read_log(field, key):
                digest.update(b"".join(page))
        return digest.hexdigest()


def _describe_compiler(task: Task, kernel: CTable) -> tuple[str, list[Path]]:
    """A digest of the compiler's version, macros and environment, and its include folders.

    The compiler is asked each time, since `CC` may be a script that picks another one.
    """
    compiler = find_compiler(kernel.is_cpp)
    flags = ["-O3", NATIVE] if kernel.flags is None else list(kernel.flags)
    flags += ["-fopenmp"] if kernel.openmp else []
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
        unpack({path: task.files[path] for path in task.sources("c").paths}, Path(folder))
        state = CompilerState.ask(
            lambda words: _run([*compiler, *words], folder), flags, kernel.is_cpp
        )
    return digest_of(compiler, repr(state)), state.folders


def _run(command: list[str], folder: str) -> subprocess.CompletedProcess[str]:
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        cwd=folder,
        env=os.environ | {"LC_ALL": "C"},
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=COMPILER_LIMIT_S)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return subprocess.CompletedProcess(command, 0, *output)
