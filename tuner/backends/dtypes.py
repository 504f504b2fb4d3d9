"""A task's types and scalars in numpy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.problem import Argument
from tuner.core.types import COMPLEX, NARROW


def dtype_named(name: str) -> "np.dtype[Any]":
    if name in NARROW:
        import ml_dtypes  # noqa: F401  It teaches numpy these names.
    return np.dtype(name)


def dtype_of(argument: Argument) -> "np.dtype[Any]":
    """The type of one element. A struct's has the C layout, with its padding."""
    if not (members := argument.members):
        return dtype_named(argument.type)
    return np.dtype(
        {
            "names": [each.name for each in members],
            "formats": [np.dtype((dtype_of(each), tuple(each.extents or ()))) for each in members],
            "offsets": [each.offset for each in members],
            "itemsize": argument.item_bytes,
        }
    )


def scalar_of(argument: Argument) -> NDArray[Any]:
    """A scalar's value as the kernel gets it, in an array with no axes."""
    scalar = np.zeros((), dtype_of(argument))
    _assign(scalar, argument, argument.value)
    return scalar


def python_scalar(argument: Argument) -> Any:
    """A plain number, or for a struct a record whose members are read by name."""
    scalar = scalar_of(argument)
    return scalar[()] if argument.members else scalar.item()


def _assign(array: NDArray[Any], argument: Argument, value: Any) -> None:
    if array.ndim:
        for at, each in enumerate(value):
            _assign(array[at, ...], argument, each)
    elif argument.members:
        for member in argument.members:
            _assign(array[member.name], member, value[member.name])
    else:
        array[...] = complex(*value) if argument.kind == COMPLEX else value
