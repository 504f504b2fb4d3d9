"""A Python program's arguments as a task's: each array a file, and each number a value."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np

from tuner.api.knobs import plain
from tuner.core.errors import InputError, suggestion
from tuner.core.home import home_folder, replacing
from tuner.interop.drafting.signature import Parameter, Signature, role_shown, roles_of
from tuner.measure.values import Array

PLACE = "tune"
# Larger arrays stay on this machine, and out of the field.
MAX_CARRIED_BYTES = 2**20
MAX_KEPT_BYTES = 4 * 2**30
MODULE = "arrays.py"
_ROLES = "in", "out", "inout", "scratch"


class Arrays:
    """The files of a task that give its arrays, by one function each in `MODULE`."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self._lines = ["import numpy"]
        self._kept: list[str] = []

    def function(self, name: str, arrays: Array | Mapping[str, Array]) -> str:
        if isinstance(arrays, Mapping):
            result = "{" + ", ".join(f"{k!r}: {self._load(a)}" for k, a in arrays.items()) + "}"
        else:
            result = self._load(arrays)
        self._lines.append(f"def {name}(): return {result}")
        return f"{MODULE}:{name}"

    def files(self) -> dict[str, bytes]:
        self._prune()
        return self._files | {MODULE: "\n".join(self._lines).encode()}

    @property
    def carried(self) -> list[str]:
        return sorted(self._files)

    def _load(self, array: Array) -> str:
        """A file is named by its content, so the task's key changes with that."""
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
        data = buffer.getbuffer()
        name = f"{hashlib.sha256(data).hexdigest()[:24]}.npy"
        if len(data) <= MAX_CARRIED_BYTES:
            self._files[name] = bytes(data)
            return f"numpy.load({name!r})"
        if not (path := home_folder("arrays") / name).exists():
            with replacing(path) as file:
                file.write(data)
        os.utime(path)
        self._kept.append(name)
        return f"numpy.load({str(path)!r})"

    def _prune(self) -> None:
        total = 0
        with suppress(FileNotFoundError):  # Another process is at it too.
            files = home_folder("arrays").glob("*.npy") if self._kept else ()
            for file in sorted(files, key=lambda file: file.stat().st_mtime, reverse=True):
                total += file.stat().st_size
                if total > MAX_KEPT_BYTES and file.name not in self._kept:
                    file.unlink()


def by_name(entry: Signature, args: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    names = [parameter.name for parameter in entry.parameters]
    if isinstance(args, Mapping):
        require_names("args", args, names)
    if len(args) != len(names):
        raise InputError(
            f"{PLACE}: {entry.name} takes {len(names)} arguments ({', '.join(names)}), and args "
            f"has {len(args)}. Give them all."
        )
    given = args if isinstance(args, Mapping) else dict(zip(names, args, strict=True))
    return {name: given[name] for name in names}


def require_names(key: str, given: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in (name for name in given if name not in known):
        raise InputError(f"{PLACE}: {key}: unknown name {name!r}. {suggestion(str(name), known)}")


def roles_for(
    entry: Signature, expected: Mapping[str, Any] | None, given: Mapping[str, str]
) -> dict[str, str]:
    """What is written must be expected, or be called scratch: a config could skip it and win."""
    roles = roles_of(entry)
    require_names("roles", given, list(roles))
    require_names("expected", expected or {}, list(roles))
    for name, role in given.items():
        if role not in _ROLES:
            raise InputError(f"{PLACE}: roles[{name!r}]: {suggestion(role, _ROLES)}")
    for parameter in entry.parameters if expected is not None else ():
        if (name := parameter.name) in roles:
            shown = role_shown(parameter, entry.body)
            if name in (expected or {}):
                roles[name] = "inout" if shown == "inout" else "out"
            else:
                roles[name] = shown or "in"
    roles |= given
    for name, role in roles.items():
        if expected is not None and ("out" in role) != (name in expected):
            remedy = "Leave it out of expected."
            if name not in expected:
                remedy = "Give its right values in expected, or the role 'scratch' in roles."
            raise InputError(f"{PLACE}: the role of {name} is {role!r}. {remedy}")
    return roles


def argument_of(
    parameter: Parameter, value: Any, role: str | None, arrays: Arrays
) -> dict[str, Any]:
    name = parameter.name
    if role is None:
        kind = parameter.type or (value.dtype.name if isinstance(value, np.generic) else None)
        if not isinstance(plain(value), Integral if "int" in (kind or "") else Real):
            raise InputError(f"{PLACE}: '{parameter.spelt}' cannot be {value!r:.60}.")
        if kind is None:
            raise InputError(f"{PLACE}: give {name} a numpy type, such as numpy.float32({value}).")
        number = int(value) if "int" in kind else float(value)
        return {"name": name, "type": kind, "value": number}
    if not isinstance(value, np.ndarray):
        raise InputError(f"{PLACE}: {name} should be a numpy array, not {type(value).__name__}.")
    own = "uint8" if value.dtype.kind == "b" else value.dtype.name
    kind = parameter.type or own
    if own != ("float32" if kind == "bfloat16" else kind):
        raise InputError(
            f"{PLACE}: {name} is of {value.dtype.name}, and the kernel takes '{parameter.spelt}'. "
            f"Convert it: {name}.astype(numpy.{'float32' if kind == 'bfloat16' else kind})"
        )
    if value.flags.f_contiguous and not value.flags.c_contiguous:
        raise InputError(
            f"{PLACE}: {name} is in column-major order, and a kernel gets rows. Give {name}.T for "
            f"the same bytes, or numpy.ascontiguousarray({name})."
        )
    arg = {"name": name, "role": role, "type": kind, "shape": list(value.shape) or [1]}
    return arg | ({"data": arrays.function(f"input_{name}", value)} if "in" in role else {})
