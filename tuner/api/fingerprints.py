"""The cache key of a choice among variants: their code, and the form of the arguments."""

import dis
import functools
import hashlib
import sys
import sysconfig
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from itertools import combinations
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tuner.api.copies import is_strided
from tuner.backends.python.arrays import address_of, is_tensor, span

MAX_DEPTH = 6
# The globals of installed code may differ from run to run, so they stay out of the key.
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_PLAIN = bool, int, float, str, bytes, type(None)


def form_of(value: Any) -> Hashable:
    """What may decide which variant is fastest. It leaves out the values of arrays and floats."""
    if isinstance(value, bool | int | type(None)):
        return value
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        if isinstance(value, np.integer):
            return int(value)
        strides = value.stride() if hasattr(value, "stride") else getattr(value, "strides", None)
        return tuple(value.shape), value.dtype, strides, *_placement(value)
    if isinstance(value, str | bytes):
        return value if len(value) <= 64 else (type(value).__name__, len(value))
    if isinstance(value, Mapping) and len(value) <= 16:
        return tuple((str(key), form_of(value[key])) for key in sorted(value, key=str))
    if isinstance(value, tuple) and len(value) <= 16:
        return tuple(map(form_of, value))
    if isinstance(value, list | tuple):
        return "list", len(value), form_of(value[0]) if value else None
    return type(value).__name__, len(value) if hasattr(value, "__len__") else None


def _placement(array: Any) -> tuple[Hashable, ...]:
    """Its device, and whether autograd records what is done to it."""
    recorded = getattr(array, "requires_grad", False) and is_tensor(array)
    if recorded and sys.modules["torch"].is_grad_enabled():
        return array.device, "requires_grad"
    return (getattr(array, "device", None),)


def overlaps_of(values: Iterable[Any]) -> tuple[tuple[int, ...], ...]:
    """Which arrays share memory, and at what offset, since a variant may be wrong only then."""
    arrays = sorted(_arrays_among(values), key=lambda each: not isinstance(each, np.ndarray))
    if len(arrays) < 2:
        return ()
    found, spans = [], [] if isinstance(arrays[-1], np.ndarray) else list(map(_span_of, arrays))
    for (a, one), (b, other) in combinations(enumerate(arrays), 2):
        if isinstance(other, np.ndarray):
            shared = np.may_share_memory(one, other)
        else:
            shared = max(spans[a][0], spans[b][0]) < min(spans[a][1], spans[b][1])
        if shared:
            found.append((a, b, *filter(None, [address_of(other) - address_of(one)])))
        elif one is other and not isinstance(one, np.ndarray):
            found.append((a, b))
    return tuple(found)


def _span_of(array: Any) -> tuple[int, int]:
    if not is_strided(array):
        return 0, 0
    if is_tensor(array) and array.is_contiguous():  # A shortcut, since every call comes here.
        return (start := array.data_ptr()), start + array.nbytes
    return span(array)


def types_of(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """The dtype and the device of each array. Of a long list, the first stands for all."""
    arrays = _arrays_among(v[:1] if isinstance(v, list | tuple) and v[16:] else v for v in values)
    return tuple((getattr(each, "dtype", None), *_placement(each)) for each in arrays)


def _arrays_among(values: Iterable[Any]) -> list[Any]:
    """The arrays, and after them those in short tuples, lists and dicts."""
    arrays, inner = [], list[Any]()
    for value in values:
        if hasattr(value, "shape") and not isinstance(value, np.generic):
            arrays.append(value)
        elif isinstance(value, tuple | list | dict) and len(value) <= 16:
            inner += value.values() if isinstance(value, dict) else value
    return arrays + _arrays_among(inner) if inner else arrays


def code_of(function: Any) -> str:
    """A hash of the function's code, and of the user's code that it uses."""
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
        return _parts((thing.__func__, thing.__self__), depth, seen)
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
    kind = thing if isinstance(thing, type) else type(thing)
    methods = _parts(_methods(kind), depth - 1, seen) if depth and id(kind) not in seen else None
    seen.add(id(kind))
    return getattr(thing, "__name__", None) or kind.__name__, _version(thing), methods


def _is_own(module: ModuleType | None) -> bool:
    """Whether the module is the user's, and not an installed one."""
    # A notebook's `__main__` has no file, and a package may have only a folder.
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return not place.startswith(_LIBRARIES) if place else module is sys.modules["__main__"]


def _methods(kind: type) -> tuple[Any, ...]:
    own = (each for each in kind.__mro__ if _is_own(sys.modules.get(each.__module__)))
    members = (member for each in own for member in vars(each).values())
    bare = (getattr(m, "__func__", None) or getattr(m, "fget", m) for m in members)
    return tuple(each for each in bare if isinstance(each, FunctionType))


def _version(thing: Any) -> str:
    module = getattr(thing, "__module__", None) or getattr(thing, "__name__", "")
    return str(getattr(sys.modules.get(str(module).partition(".")[0]), "__version__", ""))


def _used_by(function: FunctionType) -> list[Any]:
    """The globals, closure variables and module members that the function reads.

    A variable that it assigns to, such as a count of its calls, is state and is left out.
    """
    names, attributes, changed = _names(function.__code__)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    used = [function.__globals__.get(name) for name in names if name not in changed]
    for name, cell in cells:
        with suppress(ValueError):  # The cell is still empty.
            used += [] if name in changed else [cell.cell_contents]
    modules: list[ModuleType] = []
    for each in used:  # The list grows as modules are found.
        if isinstance(each, ModuleType) and each not in modules and _is_own(each):
            modules.append(each)
            used += [vars(each).get(name) for name in attributes if name not in changed]
    return used


def _names(code: CodeType) -> tuple[list[str], list[str], set[str]]:
    """The globals that it reads, the attributes that it reads, and what it assigns to."""
    steps = list(dis.get_instructions(code))
    names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    attributes = [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    stores = "STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"
    changed = {step.argval for step in steps if step.opname in stores}
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        more = _names(inner)
        names, attributes, changed = names + more[0], attributes + more[1], changed | more[2]
    return names, attributes, changed
