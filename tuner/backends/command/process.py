"""Runs a task's commands, with the config in place of `{NAME}` and in their environment."""

import json
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tuner.core.config import Config, flags_of, macro_of

TAIL_BYTES = 1 << 16
NOT_STARTED = 127
PROVIDED = "FLEET_FLAGS", "FLEET_CONFIG", "FLEET_DEVICE", "FLEET_PYTHON"

_NAME = re.compile(r"(?<!\$)\{(\w+)\}")
_WORDS = re.compile(r"\{\*(\w+)\}")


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


class CommandHost:
    """Hosted by a child process, so that a command dies with that."""

    def __init__(self, limit: Callable[[float], None], limit_s: float) -> None:
        self._limit = limit
        self._limit_s = limit_s

    def run(self, words: list[str], folder: str, variables: dict[str, str]) -> CommandResult:
        self._limit(self._limit_s)
        return run(words, folder, variables)


def commands_of(table: Mapping[str, Any]) -> dict[str, list[str]]:
    steps = "build", "check", "measure", "version"
    return {step: table[step] for step in steps if isinstance(table[step], list)}


def placeholders(words: Iterable[str]) -> list[str]:
    return [name for word in words for name in _NAME.findall(word) + _WORDS.findall(word)]


def variables_of(config: Config, standing: Mapping[str, str]) -> dict[str, str]:
    """`standing` has the shape, the device, and an empty value for each knob that is inactive."""
    provided = {
        "FLEET_FLAGS": shlex.join(flags_of(config)),
        "FLEET_CONFIG": json.dumps(config),
        "FLEET_PYTHON": sys.executable,
    }
    return {**standing, **{name: macro_of(value) for name, value in config.items()}, **provided}


def expand(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """`{*NAME}` becomes as many words as its value has. A lone `{NAME}` that is empty goes."""
    expanded = []
    for word in words:
        if (several := _WORDS.fullmatch(word)) and several[1] in variables:
            expanded += _split(variables[several[1]])
        elif (text := _NAME.sub(lambda found: variables.get(found[1], found[0]), word)) or not word:
            expanded.append(text)
    return expanded


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # A lone quote is only a character.
        return text.split()


def _children_s() -> float:
    return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
    return file.read().decode(errors="replace")
