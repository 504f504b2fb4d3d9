"""The arrays and numbers that a captured function returns. They are checked as its outputs."""

import sys
from collections.abc import Iterator, Mapping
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
    elif is_tensor(value):
        real = sys.modules["torch"].view_as_real
        yield label, real(value.detach().resolve_conj()) if value.is_complex() else value.detach()
    elif is_array(value) or isinstance(value, np.generic | int | float | complex):
        array = np.asarray(value)
        if array.dtype.kind in "biufc":
            yield (
                label,
                np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array,
            )
