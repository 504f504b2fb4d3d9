"""Checks and measures a build with the task's own commands, and reads the figures they print."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from tuner.backends.base import ProgramRun, Source
from tuner.backends.command.process import CommandResult, expand, run, variables_of
from tuner.core.config import Config, Shape, label_of
from tuner.core.objective import TIME, WALL
from tuner.core.trial import Refused, Rejection, Status

MAX_FIGURES = 32
MAX_NAME = 64
MAX_DIAGNOSTIC = 4000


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
