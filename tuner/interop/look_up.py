"""Reads what `fleet export` or `fleet dispatch` wrote. It needs only the standard library."""

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner.core.errors import NEWER_FLEET, InputError, suggestion

if TYPE_CHECKING:
    from tuner.interop.dispatch.load import Dispatched, Dispatches
    from tuner.interop.nearest import NearestWinners

KIND = "fleet-export"
FORMAT = 1
DISPATCH_KIND = "fleet-dispatch"
DISPATCH_FORMAT = 1
DISPATCHED, FAR = "dispatched", "far"
"""The verdicts of a dispatch's answers. `FAR` is for a shape far outside the tuned range."""
MAX_BYTES = 2**30
_NAN = float("nan")
_PORTABLE = "opencl", "wgpu"
_NOT_AN_EXPORT = "is not an export in JSON. Write one: fleet export --to FILE.json"

_Sizes = frozenset[tuple[str, int | str]]


class Match(NamedTuple):
    """A winner. Unless it is `exact`, `device` and `shape` are those of the nearest one.

    From a dispatch it is the rule's choice for the shape that was given, and `time_ms` is NaN.
    """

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
        computed = (entries[0].get("rules") or {}).get("variables", {})
        # The types that no tuned shape gave. A caller may name them, or leave them out.
        self.fixed = {k: t[1:-1] for k, t in computed.items() if t == repr(t[1:-1])}
        self.fixed = {k: value for k, value in self.fixed.items() if k not in self.variables}
        self.found: dict[tuple[str, _Sizes], list[Match]] = {}
        self.entries = sorted(entries, key=lambda entry: entry["backend"] in _PORTABLE)
        self.nearest: NearestWinners | None = None
        for match in map(_match, self.entries):
            sizes = frozenset((self.defaults | match.shape).items())
            self.found.setdefault((match.device, sizes), []).append(match)


_read: dict[str, tuple[object, "Mapping[str, _Winners | Dispatches]"]] = {}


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

    A dispatch answers by its rule, for its own devices only, with or without `nearest`.
    """
    is_cpu, tasks = device == "cpu", _tasks(os.fspath(export))
    device, backend = _model_of(device, backend)
    if (winners := tasks.get(task)) is None:
        raise InputError(f"{export}: it has no task {task!r}. {suggestion(task, tasks)}")
    if not isinstance(winners, _Winners):
        return _dispatched(winners, device, backend, shape or {})
    sizes = {**winners.defaults, **(shape or {})}
    if sizes.keys() != winners.variables and any(
        sizes.pop(name, value) != value for name, value in winners.fixed.items()
    ):
        return None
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


def dispatch_in(
    file: str | os.PathLike[str], task: str, device: str, backend: str
) -> "Dispatched | None":
    """The file's rule for the task and device, if it has one."""
    tasks = _tasks(os.fspath(file))
    if any(isinstance(each, _Winners) for each in tasks.values()):
        raise InputError(f"{file}: is not a dispatch. `fleet dispatch` writes one.")
    rules = tasks.get(task)
    return None if rules is None or isinstance(rules, _Winners) else rules.on(device, backend)


def _model_of(device: str, backend: str | None) -> tuple[str, str | None]:
    if device.endswith((" (opencl)", " (wgpu)")):  # As `fleet winners` names it.
        device, _, backend = device[:-1].rpartition(" (")
    if device == "cpu":
        from tuner.core.cpu_model import cpu_model

        device = cpu_model()
    return device, backend


def _dispatched(
    rules: "Dispatches", device: str, backend: str | None, shape: Mapping[str, int | str]
) -> Match | None:
    if (found := rules.on(device, backend)) is None or (sizes := found.sizes(shape)) is None:
        return None
    if (config := found.chooser.config(sizes)) is None:
        return None
    verdict = FAR if found.chooser.is_far(sizes) else DISPATCHED
    return Match(config, device, dict(shape), found.backend, _NAN, verdict, found.oracle, False)


def _match(entry: dict[str, Any]) -> Match:
    return Match(*(entry[name] for name in Match._fields[:-1]))


def _tasks(path: str) -> "Mapping[str, _Winners | Dispatches]":
    """The winners or the rules, by task. The file is read again only if it has changed."""
    try:
        status = os.stat(path)  # noqa: PTH116 (to import pathlib takes longer than all of this)
        stamp = status.st_ino, status.st_mtime_ns, status.st_size
        if path not in _read or _read[path][0] != stamp:
            if status.st_size > MAX_BYTES:
                raise InputError(f"{path}: is over {MAX_BYTES >> 30} GiB, so it {_NOT_AN_EXPORT}")
            with open(path, "rb") as file:  # noqa: PTH123
                _read[path] = stamp, _parsed(file.read(), path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    return _read[path][1]


def _parsed(data: bytes, path: str) -> "Mapping[str, _Winners | Dispatches]":
    try:
        document = json.loads(data)
        is_export = document["kind"] == KIND
        if is_export or document["kind"] == DISPATCH_KIND:
            if document["format"] > (FORMAT if is_export else DISPATCH_FORMAT):
                raise InputError(f"{path}: {NEWER_FLEET}")
            tasks: dict[str, list[dict[str, Any]]] = {}
            for entry in document["winners" if is_export else "dispatches"]:
                tasks.setdefault(str(entry["task"]), []).append(entry)
            if is_export:
                return {name: _Winners(entries) for name, entries in tasks.items()}
            from tuner.interop.dispatch.load import Dispatches

            return {name: Dispatches(entries, path) for name, entries in tasks.items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise InputError(f"{path}: {_NOT_AN_EXPORT}")
