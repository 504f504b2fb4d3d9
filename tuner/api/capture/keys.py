"""An autotuned call's key: its whole numbers are the shape, and the rest chooses the task."""

import sys
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np

from tuner.backends.python.arrays import dtype_name, is_array
from tuner.core.config import Shape
from tuner.core.errors import InputError, suggestion
from tuner.task.workload import CALLS, TASK

Buckets = Mapping[str, Literal["pow2"] | Iterable[int] | Callable[[int], int]]


def hashable(value: Any) -> Hashable:
    """What counts of a value in `key`. Of an array, that is its shape."""
    if is_array(value):
        return tuple(value.shape)
    if isinstance(value, tuple | list):
        return tuple(map(hashable, value))
    if isinstance(value, Mapping):
        return tuple((str(key), hashable(value[key])) for key in sorted(value, key=str))
    if isinstance(value, np.generic):
        return hashable(value.item())
    return value if isinstance(value, Hashable) else repr(value)


def arrays_in(value: Any) -> list[Any]:
    """The arrays of an argument, also those of a list, a dict or a tensor descriptor."""
    if hasattr(value, "dtype"):
        return [] if isinstance(value, np.generic | type) else [value]
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [array for item in items for array in arrays_in(item)]
    return [value.base] if hasattr(getattr(value, "base", None), "dtype") else []


def is_recorded(values: Iterable[Any]) -> bool:
    """Whether autograd records a call with these arguments."""
    torch = sys.modules.get("torch")
    if not (torch and torch.is_grad_enabled()):
        return False
    return any(getattr(each, "requires_grad", False) for each in arrays_in(list(values)))


class Key:
    """The arguments named in `key`, with the buckets of some of them."""

    def __init__(self, names: Sequence[str], buckets: Buckets | None, place: str) -> None:
        self.names = list(names)
        self._buckets = {}
        for name, given in (buckets or {}).items():
            if name not in names:
                raise InputError(
                    f"{place}: buckets: {name!r} is not in key. {suggestion(name, names)}"
                )
            self._buckets[name] = _bucket_function(given, f"{place}: buckets[{name!r}]")
        self.bucketed: set[str] = set()

    def split(self, arguments: Mapping[str, Any]) -> tuple[Shape, list[str], list[object]]:
        """The shape, the dtypes, and all that is the same for the shapes of one task."""
        shape, others = dict[str, int | str](), list[object]()
        for name in self.names:
            value = hashable(arguments.get(name))
            parts = enumerate(value) if isinstance(value, tuple) else [(None, value)]
            for at, part in parts:
                # A workload's file has columns of these two names.
                variable = name + ("_" * (name in (CALLS, TASK)) if at is None else f"_{at}")
                if not (isinstance(part, int) and 0 <= part < 2**63):
                    others.append([variable, str(getattr(part, "__name__", part))])
                elif name in self._buckets:
                    shape[variable] = int(self._buckets[name](part))
                    self.bucketed.add(variable)
                else:
                    shape[variable] = int(part)
        arrays = [
            (k, dtype_name(each)) for k in sorted(arguments) for each in arrays_in(arguments[k])
        ]
        return shape, sorted(dtype for _, dtype in arrays), [list(shape), others, arrays]


def _bucket_function(given: Any, place: str) -> Callable[[int], int]:
    if callable(given):
        return given  # type: ignore[no-any-return]
    bounds = [] if given == "pow2" else list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(each, Integral) for each in bounds) or isinstance(given, Integral):
        raise InputError(
            f'{place}: should be "pow2", a list of sizes or a function, not {given!r}.'
        )
    return partial(_round_up, sorted(bounds))


def _round_up(bounds: Sequence[int], size: int) -> int:
    """To the next bound, or above them all to a power of two."""
    at = bisect_left(bounds, size)
    return bounds[at] if at < len(bounds) else size and 1 << (size - 1).bit_length()
