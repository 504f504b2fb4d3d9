"""The arrays and numbers that a captured function returns. They are checked as its outputs."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from tuner.backends.python.arrays import dtype_name, is_array, is_tensor

# How a reference names it. In messages it has a name that no argument can have.
RESULT = "result"
_LABEL = "the result"


def is_result(name: str) -> bool:
    return name.startswith(_LABEL)


def results_of(value: Any) -> dict[str, Any]:
    """Each array by its label, as in "the result[1]". A complex number becomes two real ones."""
    return dict(_leaves(value, _LABEL))


def type_of(result: Any) -> str:
    """The type of a task's array that holds these values."""
    name = dtype_name(result)
    return "uint8" if name == "bool" else "float32" if name.startswith("float8") else name


def _leaves(value: Any, label: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{label}[{key!r}]")
    elif isinstance(value, SimpleNamespace) or is_dataclass(value):
        names = [each.name for each in fields(value)] if is_dataclass(value) else vars(value)
        for name in names:
            yield from _leaves(getattr(value, name), f"{label}.{name}")
    elif isinstance(value, str):
        yield label, np.frombuffer(value.encode(), np.uint8).copy()
    elif is_tensor(value):
        real = sys.modules["torch"].view_as_real
        label += " with autograd" if value.requires_grad else ""
        yield label, real(value.detach().resolve_conj()) if value.is_complex() else value.detach()
    elif value is not None:
        is_numeric = is_array(value) or isinstance(value, np.generic | int | float | complex)
        if not is_numeric or (array := np.asarray(value)).dtype.kind not in "biufc":
            raise TypeError(f"{label} is a {type(value).__name__}, which Fleet cannot check")
        yield label, np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
