"""Finds the nearest winner that the task's rules allow. It needs only the standard library."""

import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from operator import sub
from typing import Any

from tuner.core.config import Config, Shape, key_of
from tuner.core.errors import InputError
from tuner.space.expression import Exclusion, Expression

Entry = dict[str, Any]
"""A winner as an export has it."""

_CPU_NAME = re.compile(
    r"\b(xeon|epyc|ryzen|threadripper|athlon|opteron|pentium|celeron|atom|core|cpu|processor"
    r"|neoverse|cortex|graviton|grace|ampere-?(1|one)|altra|a64fx|kunpeng|loongson|hygon|oryon"
    r"|power\d|x86|amd64|aarch64|arm64|ppc64|riscv|pthread|llvmpipe|swiftshader|basic render)",
    re.IGNORECASE,
)
_GPU_NAME = re.compile(r"\bgpu\b", re.IGNORECASE)


class ShapeIndex:
    """Orders shapes by likeness: the sum, over the variables, of the log of the sizes' ratio.

    Shapes of other element types come after all those of the same.
    """

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._names = sorted(shapes[0]) if shapes else []
        self._points = list(map(self._point, shapes))
        self._types = list(map(_types_of, shapes))

    def nearest_first(self, shape: Shape) -> list[int]:
        point = self._point(shape)
        distances = [sum(map(abs, map(sub, point, each))) for each in self._points]
        order = sorted(range(len(distances)), key=distances.__getitem__)
        types = _types_of(shape)
        return sorted(order, key=lambda at: self._types[at] != types) if types else order

    def _point(self, shape: Shape) -> list[float]:
        sizes = (shape.get(name, 0) for name in self._names)
        return [0 if isinstance(size, str) else math.log(1 + max(0, size)) for size in sizes]


def _types_of(shape: Shape) -> Shape:
    return {name: value for name, value in shape.items() if isinstance(value, str)}


def _is_cpu(device: str, backend: str | None, kind: str | None = None) -> bool:
    """Judges by the backend, the task's `kind` or the name. An unknown name is a GPU's."""
    if backend in ("c", "cuda", "hip"):
        return backend == "c"
    if kind:
        return kind == "cpu"
    if device.startswith("Apple ") and "CPU" not in device:  # Its CPU and GPU have one name.
        return backend not in ("opencl", "wgpu") and not _GPU_NAME.search(device)
    return bool(_CPU_NAME.search(device)) and not _GPU_NAME.search(device)


class _Rules:
    """An export's `rules`, compiled. It agrees with the task's `Space` on the winners' configs."""

    def __init__(self, rules: Mapping[str, Any], variables: Iterable[str], place: str) -> None:
        names = [*rules["knobs"], *variables, *rules["variables"]]
        self._computed = {
            k: Expression(text, names, place) for k, text in rules["variables"].items()
        }
        self._when = {k: Expression(text, names, place) for k, text in rules["when"].items()}
        self._require = [Expression(text, names, place) for text in rules["require"]]
        self._bans = [
            (ban["device"], ban["shape"].items(), Exclusion(Expression(ban["where"], names, place)))
            for ban in rules["bans"]
        ]

    def allows(self, config: Config, sizes: Shape, devices: Sequence[str]) -> bool:
        scope: Config = {**sizes, **config}
        try:
            for name, expression in self._computed.items():
                if not isinstance(size := expression(scope), str) and size % 1:
                    return False
                scope[name] = size if isinstance(size, str) else int(size)
            return (
                all((knob in config) == when.holds(scope) for knob, when in self._when.items())
                and all(rule.holds(scope, inactive=True) for rule in self._require)
                and all(
                    ban.holds(scope)
                    for device, at, ban in self._bans
                    if (device is None or device in devices) and at <= scope.items()
                )
            )
        except InputError:  # The task itself has no space at this shape.
            return False


class _Device:
    """The winners of one device and backend."""

    def __init__(self, entries: list[Entry], defaults: Shape, place: str) -> None:
        self.name, self.backend = entries[0]["device"], entries[0]["backend"]
        kind = (entries[0].get("rules") or {}).get("device_kind")
        self.is_cpu = _is_cpu(self.name, self.backend, kind)
        self._entries, self._defaults, self._place = entries, defaults, place
        self._compiled: dict[str, _Rules] = {}
        self._keys: dict[int, tuple[str, str]] = {}

    @cached_property
    def _index(self) -> ShapeIndex:
        return ShapeIndex([self._defaults | entry["shape"] for entry in self._entries])

    def nearest(self, sizes: Shape, asked: str) -> Entry | None:
        refused = set()
        for at in self._index.nearest_first(sizes):
            entry = self._entries[at]
            if not entry.get("rules"):
                if self._defaults | entry["shape"] == sizes:
                    return entry
                continue
            if at not in self._keys:
                self._keys[at] = key_of(entry["rules"]), key_of(entry["config"])
            if (key := self._keys[at]) in refused:
                continue
            if key[0] not in self._compiled:
                self._compiled[key[0]] = _Rules(entry["rules"], sizes, self._place)
            if self._compiled[key[0]].allows(entry["config"], sizes, [asked, self.name]):
                return entry
            refused.add(key)
        return None


class NearestWinners:
    """One task's winners in an export. Those of a device's own backend must come first."""

    def __init__(self, entries: list[Entry], defaults: Shape, path: str) -> None:
        groups: dict[tuple[str, str], list[Entry]] = {}
        for entry in entries:
            groups.setdefault((entry["device"], entry["backend"]), []).append(entry)
        self._devices = [_Device(each, defaults, f"{path}: rules") for each in groups.values()]
        self._like = lru_cache(64)(self._devices_like)
        if not all(entry.get("rules") for entry in entries):
            logging.getLogger(__name__).warning(
                "%s: it lacks the rules of %r, so no other shape's winner can be given. Export "
                "the current winners or a new release: fleet export --to FILE.json",
                path,
                entries[0]["task"],
            )

    def find(self, device: str, sizes: Shape, backend: str | None, cpu: bool) -> Entry | None:
        """`cpu` says that the device is known to be a CPU."""
        found = (each.nearest(sizes, device) for each in self._like(device, backend, cpu))
        return next(filter(None, found), None)

    def _devices_like(self, name: str, backend: str | None, cpu: bool) -> list[_Device]:
        """The devices of the same kind: this one, and then the others by likeness of name."""
        devices = [each for each in self._devices if backend in (None, each.backend)]
        own = next((each for each in devices if each.name == name), None)
        cpu = cpu or (own.is_cpu if own else _is_cpu(name, backend))

        def likeness(device: _Device) -> tuple[bool, float]:
            ratio = SequenceMatcher(None, name.lower(), device.name.lower()).ratio()
            return device.name == name, ratio

        return sorted((each for each in devices if each.is_cpu == cpu), key=likeness, reverse=True)
