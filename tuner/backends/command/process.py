"""Runs a task's commands to build, check and measure a config, and reads their figures."""

import hashlib
import json
import math
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tuner.backends.base import Binary, Plans, ProgramRun, Source, Toolchain
from tuner.backends.toolchain import build_error, check_disk_space
from tuner.core.config import Config, Shape, at_shape, digest_of, flags_of, macro_of
from tuner.core.errors import InputError
from tuner.core.objective import TIME, WALL
from tuner.core.trial import Refused, Rejection, Status
from tuner.isolate.descendants import end_children
from tuner.isolate.faults import killed_by

TAIL_BYTES = 1 << 16
NOT_STARTED = 127
PROVIDED = "FLEET_FLAGS", "FLEET_CONFIG", "FLEET_DEVICE", "FLEET_PYTHON"

_NAME = re.compile(r"(?<!\$)\{(\w+)\}")
_WORDS = re.compile(r"\{\*(\w+)\}")
MAX_FIGURES = 32
MAX_NAME = 64
MAX_DIAGNOSTIC = 4000


@dataclass(frozen=True)
class CommandResult:
    """A finished command, with the ends of its outputs. A negative `status` is a signal."""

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
    """Runs a command, and ends what it leaves running, which would disturb the next timing."""
    done = _run_leaving_daemons(words, folder, variables)
    end_children()
    return done


def _run_leaving_daemons(
    words: Sequence[str], folder: str | Path, variables: Mapping[str, str]
) -> CommandResult:
    """A build server lasts as long as its builder. It could keep a pipe open, so files are used."""
    words = words or [""]
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        cpu_s, started = _children_s(), time.perf_counter()
        try:
            environment = {**os.environ, **variables, "PWD": str(folder)}
            status = subprocess.call(words, stdout=out, stderr=err, cwd=folder, env=environment)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            return CommandResult(NOT_STARTED, 0, 0, "", f"{words[0]}: {reason}")
        seconds = time.perf_counter() - started
        return CommandResult(status, seconds, _children_s() - cpu_s, _tail(out), _tail(err))


def commands_of(table: Mapping[str, Any]) -> dict[str, list[str]]:
    steps = "build", "check", "measure", "version"
    return {step: table[step] for step in steps if isinstance(table[step], list)}


def placeholders(words: Iterable[str]) -> list[str]:
    return [name for word in words for name in _NAME.findall(word) + _WORDS.findall(word)]


def variables_of(config: Config, fixed: Mapping[str, str]) -> dict[str, str]:
    """`fixed` has the shape, the device, and an empty value for each knob that is inactive."""
    provided = {
        "FLEET_FLAGS": shlex.join(flags_of(config)),
        "FLEET_CONFIG": json.dumps(config),
        "FLEET_PYTHON": sys.executable,
    }
    return {**fixed, **{name: macro_of(value) for name, value in config.items()}, **provided}


def expand(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Fills in placeholders. `{*NAME}` becomes several words, and an empty `{NAME}` none."""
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


class CommandCompiler:
    """Gives each config a copy of the task's folder, and runs the build command in it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._commands = commands_of(source.table)

    def set_up(self, scratch: Path) -> Toolchain:
        """Identifies the toolchain by the `version` command, or else by the programs' contents."""
        commands, variables = self._commands, variables_of({}, self._source.variables)
        programs = {}
        for step, words in commands.items():
            name = (expand(words[:1], variables) or [""])[0]
            of_config = set(placeholders(words[:1])) - {"FLEET_PYTHON"}
            if not of_config and ("/" not in name or name.startswith("/")):
                if (path := shutil.which(name)) is None:
                    hint = f"write ./{name}" if name in self._source.files else "install it"
                    hint = "give each word in quotes of its own" if " " in name else hint
                    problem = f"{name!r} is not on PATH here: {hint}."
                    raise InputError(f"kernel.command.{step}: {problem}")
                programs[Path(name).name] = path
        if "version" not in commands:
            digests = list(map(_digest, programs.values()))
            return Toolchain(", ".join(programs) or "its own commands", digest_of(digests), {})
        words = expand(commands["version"], variables)
        done = _run_leaving_daemons(words, self._source.folder, variables)
        if done.status:
            problem = f"it ended with {done.how} ({done.last_line})"
            raise InputError(f"kernel.command.version: {problem}. Fix it.")
        return Toolchain(done.output.partition("\n")[0][:200], digest_of(done.output), {})

    def identify(self, config: Config) -> str:
        return digest_of(config)

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        shutil.rmtree(folder / "task", ignore_errors=True)  # A killed build may have left it.
        own = shutil.copytree(self._source.folder, folder / "task")
        if "build" in self._commands:
            variables = variables_of(config, self._source.variables)
            done = _run_leaving_daemons(self.command(config), own, variables)
            if done.status:
                check_disk_space(done.output)
                output = done.output or f"the build ended with {done.how}"
                raise Refused(build_error(output, done.status))
        return Binary(str(own), digest_of(config), {})

    def command(self, config: Config) -> list[str]:
        words = self._commands.get("build", [])
        return expand(words, variables_of(config, self._source.variables))


def _digest(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # A program may be executable and not readable.
        return path


class CommandProgram:
    def __init__(self, source: Source) -> None:
        self._source = source

    def check(self, binary: str, config: Config, shape: Shape) -> None:
        self._run("check", binary, config, shape)

    def measure(self, binary: str, config: Config, figure: str | None) -> ProgramRun:
        done, pattern = self._run("measure", binary, config, {}), self._source.table["pattern"]
        printed = figures_of(done, pattern, figure or TIME)
        if pattern is not None and not printed:
            raise _no_figure(f"the pattern found no number ({done.last_line})", done)
        if figure and figure not in printed:
            given = f"only {', '.join(printed)}" if printed else done.last_line
            remedy = "Print it as JSON, or give a pattern"
            if figure == TIME:
                remedy += f'; or time the whole command with [objective] figure = "{WALL}"'
            raise _no_figure(f"measure printed no {figure} ({given}). {remedy}.", done)
        if printed.get(TIME, 1) <= 0:
            raise _no_figure(f"measure printed a {TIME} of {printed[TIME]:g}", done)
        return ProgramRun(done.seconds, done.cpu_s, printed)

    def _run(self, step: str, folder: str, config: Config, shape: Shape) -> CommandResult:
        sizes = {name: str(size) for name, size in shape.items()}
        variables = variables_of(config, self._source.variables | sizes)
        done = run(expand(self._source.table[step], variables), folder, variables)
        if done.status:
            judged = step == "check" and done.status > 0 and not killed_by(done.status)
            status = Status.WRONG if judged else Status.CRASH
            cause = f"{step} ended with {done.how}"
            detail = f"{cause}: {done.last_line}"
            detail = at_shape(shape, detail)
            raise Refused(Rejection(status, cause, detail, done.output[-MAX_DIAGNOSTIC:]))
        return done


def _no_figure(detail: str, done: CommandResult) -> Refused:
    return Refused(Rejection(Status.CRASH, "no figure", detail, done.output[-MAX_DIAGNOSTIC:]))


def figures_of(done: CommandResult, pattern: str | None, objective: str) -> dict[str, float]:
    """The finite numbers that a command printed. One without a name is the objective."""
    named = _json(done.out, objective) if pattern is None else _matches(pattern, done, objective)
    figures = {}
    for name in sorted(named, key=lambda name: name != objective):
        with suppress(TypeError, ValueError, OverflowError):
            value = named[name]
            is_number = not isinstance(value, bool) and math.isfinite(float(value))
            if is_number and len(name) <= MAX_NAME:
                figures[name.encode(errors="replace").decode()] = float(value)
    return dict(list(figures.items())[:MAX_FIGURES])


def _json(out: str, objective: str) -> dict[str, Any]:
    """The last object that starts a line, on one line or many; or a last line that is a number."""
    decoder = json.JSONDecoder()
    for start in reversed([found.start() for found in re.finditer(r"^\{", out, re.M)]):
        with suppress(ValueError, RecursionError):
            return dict(decoder.raw_decode(out, start)[0])
    return {objective: out.strip().rpartition("\n")[2]}


def _matches(pattern: str, done: CommandResult, objective: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for found in re.finditer(pattern, f"{done.err}\n{done.out}", re.M):
        groups = found.groupdict() or {objective: found[1]}
        named |= {name: text for name, text in groups.items() if text is not None}
    return named
