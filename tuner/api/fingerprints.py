"""What a choice among variants depends on: their code, and the form of the arguments."""

import dis
import functools
import hashlib
import sys
import sysconfig
from collections.abc import Hashable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

MAX_DEPTH = 6
# Their globals are their own affair, and may differ from run to run.
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_PLAIN = bool, int, float, str, bytes, type(None)


def form_of(value: Any) -> Hashable:
    """All that may decide which variant is fastest, but for an array's or a float's values."""
    if isinstance(value, bool | int | type(None)):
        return value
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        if isinstance(value, np.integer):
            return int(value)
        strides = value.stride() if hasattr(value, "stride") else getattr(value, "strides", None)
        return tuple(value.shape), value.dtype, strides, getattr(value, "device", None)
    if isinstance(value, str | bytes):
        return value if len(value) <= 64 else (type(value).__name__, len(value))
    if isinstance(value, Mapping) and len(value) <= 16:
        return tuple((str(key), form_of(value[key])) for key in sorted(value, key=str))
    if isinstance(value, tuple) and len(value) <= 16:
        return tuple(map(form_of, value))
    if isinstance(value, list | tuple):
        return "list", len(value), form_of(value[0]) if value else None
    return type(value).__name__, len(value) if hasattr(value, "__len__") else None


def code_of(function: Any) -> str:
    return hashlib.sha256(repr(_parts(function, MAX_DEPTH, set())).encode()).hexdigest()


def _parts(thing: Any, depth: int, seen: set[int]) -> Any:
    """Its code without line numbers, with its constants and the functions that it calls."""
    if isinstance(thing, _PLAIN):
        return thing
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_names, [_parts(c, depth, seen) for c in thing.co_consts]
    if isinstance(thing, tuple):
        return [_parts(each, depth, seen) for each in thing]
    if isinstance(thing, frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, functools.partial):
        return _parts((thing.func, thing.args, tuple(sorted(thing.keywords.items()))), depth, seen)
    if isinstance(thing, MethodType):
        return _parts(thing.__func__, depth, seen)
    if isinstance(thing, FunctionType) and depth and id(thing) not in seen:
        seen.add(id(thing))
        own = thing.__code__, thing.__defaults__, tuple((thing.__kwdefaults__ or {}).items())
        installed = thing.__code__.co_filename.startswith(_LIBRARIES)
        more = (
            [getattr(thing, "__wrapped__", None), _version(thing)] if installed else _used_by(thing)
        )
        return _parts((*own, *more), depth - 1, seen)
    if callable(thing) and (inner := getattr(thing, "__wrapped__", None)) and depth:
        return _parts(inner, depth - 1, seen)
    return getattr(thing, "__name__", None) or type(thing).__name__, _version(thing)


def _version(thing: Any) -> str:
    module = getattr(thing, "__module__", None) or getattr(thing, "__name__", "")
    return str(getattr(sys.modules.get(str(module).partition(".")[0]), "__version__", ""))


def _used_by(function: FunctionType) -> list[Any]:
    """A variable that it assigns to, such as a count of its calls, is state and not code."""
    names, changed = _names(function.__code__)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    used = [function.__globals__.get(name) for name in names if name not in changed]
    for name, cell in cells:
        with suppress(ValueError):  # It is yet to be filled.
            used += [cell.cell_contents] * (name not in changed)
    return used


def _names(code: CodeType) -> tuple[list[str], set[str]]:
    steps = list(dis.get_instructions(code))
    names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    changed = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        more = _names(inner)
        names, changed = names + more[0], changed | more[1]
    return names, changed
