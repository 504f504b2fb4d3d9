"""Builds, checks and measures a config with the task's own commands."""

import hashlib
import json
import math
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuner.backends.base import Binary, Plans, ProgramRun, Source, Toolchain
from tuner.backends.command.process import (
    CommandResult,
    commands_of,
    expand,
    placeholders,
    run,
    variables_of,
)
from tuner.backends.toolchain import build_error, check_disk_space
from tuner.core.config import Config, Shape, digest_of, label_of
from tuner.core.errors import InputError
from tuner.core.objective import TIME, WALL
from tuner.core.trial import Refused, Rejection, Status

MAX_FIGURES = 32
MAX_NAME = 64
MAX_DIAGNOSTIC = 4000


class CommandCompiler:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._commands = commands_of(source.table)

    def set_up(self, scratch: Path) -> Toolchain:
        """What the `version` command prints stands for the toolchain; or else the programs do."""
        commands, variables = self._commands, variables_of({}, self._source.variables)
        programs = {}
        for step, words in commands.items():
            name = (expand(words[:1], variables) or [""])[0]
            of_config = set(placeholders(words[:1])) - {"FLEET_PYTHON"}
            if not of_config and ("/" not in name or name.startswith("/")):
                if (path := shutil.which(name)) is None:
                    hint = f"write ./{name}" if name in self._source.files else "install it"
                    hint = "give each word in quotes of its own" if " " in name else hint
                    raise InputError(
                        f"kernel.command.{step}: {name!r} is not on PATH here: {hint}."
                    )
                programs[Path(name).name] = path
        if "version" not in commands:
            digests = list(map(_digest, programs.values()))
            return Toolchain(", ".join(programs) or "its own commands", digest_of(digests), {})
        done = run(expand(commands["version"], variables), self._source.folder, variables)
        if done.status:
            raise InputError(
                f"kernel.command.version: it ended with {done.how} ({done.last_line}). Mend it."
            )
        return Toolchain(done.output.partition("\n")[0][:200], digest_of(done.output), {})

    def identify(self, config: Config) -> str:
        return digest_of(config)

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        own = shutil.copytree(self._source.folder, folder / "task")
        if "build" in self._commands:
            done = run(self.command(config), own, variables_of(config, self._source.variables))
            if done.status:
                check_disk_space(done.output)
                raise Refused(build_error(done.output or f"the build ended with {done.how}"))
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
            status = Status.WRONG if step == "check" and done.status > 0 else Status.CRASH
            cause = f"{step} ended with {done.how}"
            detail = f"{cause}: {done.last_line}"
            detail = f"at {label_of(shape)}: {detail}" if shape else detail
            raise Refused(Rejection(status, cause, detail, done.output[-MAX_DIAGNOSTIC:]))
        return done


def _no_figure(detail: str, done: CommandResult) -> Refused:
    return Refused(Rejection(Status.CRASH, "no figure", detail, done.output[-MAX_DIAGNOSTIC:]))


def figures_of(done: CommandResult, pattern: str | None, objective: str) -> dict[str, float]:
    """A number that has no name is the objective. What is not a finite number is left out."""
    named = _as_json(done.out, objective) if pattern is None else _by(pattern, done, objective)
    figures = {}
    for name in sorted(named, key=lambda name: name != objective):
        with suppress(TypeError, ValueError, OverflowError):
            value = named[name]
            if (
                not isinstance(value, bool)
                and math.isfinite(float(value))
                and len(name) <= MAX_NAME
            ):
                figures[name.encode(errors="replace").decode()] = float(value)
    return dict(list(figures.items())[:MAX_FIGURES])


def _as_json(out: str, objective: str) -> dict[str, Any]:
    """The last object that starts a line, on one line or many; or a last line that is a number."""
    decoder = json.JSONDecoder()
    for start in reversed([found.start() for found in re.finditer(r"^\{", out, re.M)]):
        with suppress(ValueError, RecursionError):
            return dict(decoder.raw_decode(out, start)[0])
    return {objective: out.strip().rpartition("\n")[2]}


def _by(pattern: str, done: CommandResult, objective: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for found in re.finditer(pattern, f"{done.err}\n{done.out}", re.M):
        groups = found.groupdict() or {objective: found[1]}
        named |= {name: text for name, text in groups.items() if text is not None}
    return named
