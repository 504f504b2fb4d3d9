"""Reads the winners that `fleet export` wrote. It needs only the standard library."""

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner.core.errors import NEWER_FLEET, InputError, suggestion

if TYPE_CHECKING:
    from tuner.interop.nearest import NearestWinners

KIND = "fleet-export"
FORMAT = 1
_PORTABLE = "opencl", "wgpu"
_NOT_AN_EXPORT = "is not an export in JSON. Write one: fleet export --to FILE.json"

_Sizes = frozenset[tuple[str, int | str]]


class Match(NamedTuple):
    """A winner. Unless it is `exact`, `device` and `shape` are those of the nearest one."""

    config: dict[str, bool | int | float | str]
    device: str
    shape: dict[str, int | str]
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
        self.defaults: dict[str, int | str] = dict(entries[0]["defaults"])
        self.variables = {name for entry in entries for name in entry["shape"]} | set(self.defaults)
        self.found: dict[tuple[str, _Sizes], list[Match]] = {}
        self.entries = sorted(entries, key=lambda entry: entry["backend"] in _PORTABLE)
        self.nearest: NearestWinners | None = None
        for match in map(_match, self.entries):
            sizes = frozenset((self.defaults | match.shape).items())
            self.found.setdefault((match.device, sizes), []).append(match)


_read: dict[str, tuple[object, dict[str, _Winners]]] = {}


def look_up(
    export: str | os.PathLike[str],
    task: str,
    device: str,
    shape: Mapping[str, int | str] | None = None,
    *,
    backend: str | None = None,
    nearest: bool = False,
) -> Match | None:
    """The winner for this device's model and shape, or None. "cpu" is this machine's.

    With `nearest`, it falls back on the nearest shape whose winner the task's rules allow at this
    one: on this device, or else on the CPU or GPU with the most similar name. That config has been
    neither timed nor checked where you will run it.
    """
    if device.endswith((" (opencl)", " (wgpu)")):  # As `fleet winners` names it.
        device, _, backend = device[:-1].rpartition(" (")
    if is_cpu := device == "cpu":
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
    if not nearest:
        return None
    # numpy's integers overflow.
    sizes = {name: size if isinstance(size, str) else int(size) for name, size in sizes.items()}
    try:
        if winners.nearest is None:
            from tuner.interop.nearest import NearestWinners

            winners.nearest = NearestWinners(winners.entries, winners.defaults, os.fspath(export))
        if (entry := winners.nearest.find(device, sizes, backend, is_cpu)) is None:
            return None
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{export}: {_NOT_AN_EXPORT}") from None
    found = _match(entry)
    return Match(dict(found.config), found.device, dict(found.shape), *found[3:-1], exact=False)


def _match(entry: dict[str, Any]) -> Match:
    return Match(*(entry[name] for name in Match._fields[:-1]))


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
    raise InputError(f"{path}: {_NOT_AN_EXPORT}")
