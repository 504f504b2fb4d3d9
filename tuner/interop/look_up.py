"""Reads the winners that `fleet export` wrote. It needs only the standard library."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from tuner.core.errors import NEWER_FLEET, InputError, suggestion

KIND = "fleet-export"
FORMAT = 1
_PORTABLE = "opencl", "wgpu"

_Sizes = frozenset[tuple[str, int]]


class Match(NamedTuple):
    """A winner. Unless it is `exact`, `device` and `shape` are those of the nearest one."""

    config: dict[str, bool | int | float | str]
    device: str
    shape: dict[str, int]
    backend: str
    time_ms: float
    verdict: str
    oracle: str
    exact: bool = True

    @property
    def flags(self) -> list[str]:
        """The config as a compiler takes it."""
        return [f"-D{k}={int(v) if isinstance(v, bool) else v}" for k, v in self.config.items()]


class _Winners:
    """The winners of one task. If a device has several backends, its native one comes first."""

    def __init__(self, entries: list[dict[str, Any]]) -> None:
        self.defaults: dict[str, int] = dict(entries[0]["defaults"])
        self.variables = {name for entry in entries for name in entry["shape"]} | set(self.defaults)
        self.found: dict[tuple[str, _Sizes], list[Match]] = {}
        for entry in sorted(entries, key=lambda entry: entry["backend"] in _PORTABLE):
            match = Match(*(entry[name] for name in Match._fields[:-1]))
            sizes = frozenset((self.defaults | match.shape).items())
            self.found.setdefault((match.device, sizes), []).append(match)


_read: dict[str, tuple[object, dict[str, _Winners]]] = {}


def look_up(
    export: str | os.PathLike[str],
    task: str,
    device: str,
    shape: Mapping[str, int] | None = None,
    *,
    backend: str | None = None,
    nearest: bool = False,
) -> Match | None:
    """The winner for this device's model and shape, or None. "cpu" is this machine's.

    With `nearest`, it falls back on the nearest shape on this device, or else on the device with
    the most similar name. That config has been neither timed nor checked where you will run it.
    """
    if device.endswith((" (opencl)", " (wgpu)")):  # As `fleet winners` names it.
        device, _, backend = device[:-1].rpartition(" (")
    if device == "cpu":
        from tuner.core.cpu_model import cpu_model

        device = cpu_model()
    tasks = _tasks(os.fspath(export))
    if (winners := tasks.get(task)) is None:
        raise InputError(f"{export}: it has no task {task!r}. {suggestion(task, tasks)}")
    sizes = {**winners.defaults, **(shape or {})}
    if sizes.keys() != winners.variables:
        for name in sorted(sizes.keys() - winners.variables):
            remedy = suggestion(name, sorted(winners.variables))
            raise InputError(f"{task} has no shape variable {name!r}. {remedy}")
        missing = sorted(winners.variables - sizes.keys())
        raise InputError(f"the shape of {task} lacks {', '.join(missing)}. Give every size.")
    for match in winners.found.get((device, frozenset(sizes.items())), ()):
        if backend in (None, match.backend):
            return Match(dict(match.config), match.device, dict(match.shape), *match[3:])
    return _nearest(winners, device, sizes, backend) if nearest else None


def _nearest(
    winners: _Winners, device: str, sizes: dict[str, int], backend: str | None
) -> Match | None:
    from difflib import SequenceMatcher

    matches = [m for each in winners.found.values() for m in each if backend in (None, m.backend)]
    if not matches:
        return None
    if device not in (names := sorted({match.device for match in matches})):
        wanted = device.lower()
        device = max(names, key=lambda name: SequenceMatcher(None, wanted, name.lower()).ratio())

    def distance(match: Match) -> float:
        theirs = winners.defaults | match.shape
        return sum(abs(math.log1p(max(0, sizes[k])) - math.log1p(theirs[k])) for k in sizes)

    best = min((match for match in matches if match.device == device), key=distance)
    return best._replace(config=dict(best.config), shape=dict(best.shape), exact=False)


def _tasks(path: str) -> dict[str, _Winners]:
    """The winners by task. The file is read again only if it has changed."""
    try:
        status = os.stat(path)  # noqa: PTH116 (to import pathlib takes longer than all of this)
        stamp = status.st_ino, status.st_mtime_ns, status.st_size
        if path not in _read or _read[path][0] != stamp:
            with open(path, "rb") as file:  # noqa: PTH123
                _read[path] = stamp, _parsed(file.read(), path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    return _read[path][1]


def _parsed(data: bytes, path: str) -> dict[str, _Winners]:
    try:
        document = json.loads(data)
        if document["kind"] == KIND:
            if document["format"] > FORMAT:
                raise InputError(f"{path}: {NEWER_FLEET}")
            tasks: dict[str, list[dict[str, Any]]] = {}
            for entry in document["winners"]:
                tasks.setdefault(entry["task"], []).append(entry)
            return {name: _Winners(entries) for name, entries in tasks.items()}
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise InputError(f"{path}: is not an export in JSON. Write one: fleet export --to FILE.json")
