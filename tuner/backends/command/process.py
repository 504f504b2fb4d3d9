"""Runs one of a task's commands. It is called in a child process, so the command dies with that."""

import os
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tuner.isolate.serve import Limit

TAIL_BYTES = 1 << 16
NOT_STARTED = 127


@dataclass(frozen=True)
class CommandResult:
    """`out` and `err` are the ends of what it printed. A negative `status` is a signal."""

    status: int
    seconds: float
    cpu_s: float
    out: str
    err: str

    @property
    def output(self) -> str:
        return f"{self.out}\n{self.err}".strip()

    @property
    def last_line(self) -> str:
        return self.output.rpartition("\n")[2].strip()[:200] or "no output"

    @property
    def how(self) -> str:
        names = {number.value: number.name for number in signal.Signals}
        return names.get(-self.status, f"status {self.status}")


def run(words: Sequence[str], folder: str | Path, variables: Mapping[str, str]) -> CommandResult:
    """Output goes to files: a pipe would stay open for as long as any daemon that it started."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        cpu_s, started = _children_s(), time.perf_counter()
        try:
            environment = {**os.environ, **variables, "PWD": str(folder)}
            status = subprocess.call(
                words or [""], stdout=out, stderr=err, cwd=folder, env=environment
            )
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            return CommandResult(NOT_STARTED, 0, 0, "", f"{(words or [''])[0]}: {reason}")
        seconds = time.perf_counter() - started
        return CommandResult(status, seconds, _children_s() - cpu_s, _tail(out), _tail(err))


class Command:
    """The object that a child hosts."""

    def __init__(self, limit: Limit, limit_s: float) -> None:
        self._limit = limit
        self._limit_s = limit_s

    def run(self, words: list[str], folder: str, variables: dict[str, str]) -> CommandResult:
        self._limit(self._limit_s)
        return run(words, folder, variables)


def _children_s() -> float:
    return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
    return file.read().decode(errors="replace")
