"""Reads the figures that a measure command prints."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from tuner.backends.command.process import CommandResult

MAX_FIGURES = 32
MAX_NAME = 64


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
