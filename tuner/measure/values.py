"""Test data: how arrays of a task's types are stored, laid out in memory, and saved."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tuner.backends.dtypes import dtype_named, dtype_of
from tuner.core.problem import Argument, Problem
from tuner.core.types import NARROW

Array = NDArray[Any]
Arrays = dict[str, Array]


def stored(values: Array, type_name: str) -> Array:
    """The numbers as the kernel sees them."""
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(numeric(values, type_name), dtype_named(type_name))


def numeric(array: Array, type_name: str) -> Array:
    """The inverse of `stored`: a float that numpy lacks becomes a float32."""
    return np.asarray(array, np.float32) if type_name in NARROW else array


def parts(argument: Argument, array: Array) -> Iterator[tuple[Argument, Array]]:
    """Each of `Argument.parts`, with a view of its numbers."""
    for part in argument.parts():
        view = array
        for member in part.name.removeprefix(argument.name).split(".")[1:]:
            view = view[member]
        yield part, view


def joined(argument: Argument, numbers: Iterator[Array], count: int) -> Array:
    """A flat array of `count` elements, from the values of each of its parts in turn."""
    if not argument.members:
        return next(numbers).reshape(-1)
    array = np.zeros(count, dtype_of(argument))
    for (_, view), values in zip(parts(argument, array), numbers, strict=True):
        view[...] = values.reshape(view.shape)
    return array


def as_bytes(array: Array) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def laid_out(array: Array, argument: Argument, padding: Array | None = None) -> NDArray[np.uint8]:
    """The array's memory. Between strided elements it has the bytes of `padding`, or zeros."""
    if not argument.strides:
        return as_bytes(array)
    memory = np.zeros(argument.size_bytes, np.uint8) if padding is None else padding.copy()
    view = _strided(memory, argument)
    view[...] = as_bytes(array).view(view.dtype).reshape(view.shape)
    return memory


def elements(memory: NDArray[np.uint8], argument: Argument) -> Array:
    """The inverse of `laid_out`, as a flat array."""
    dense = _strided(memory, argument).flatten() if argument.strides else memory
    return dense.view(dtype_of(argument))


def _strided(memory: NDArray[np.uint8], argument: Argument) -> Array:
    item, extents = f"V{argument.item_bytes}", argument.extents or []
    if not memory.size:
        return np.empty(extents, item)
    return np.ndarray(extents, item, memory.data, 0, argument.byte_strides)


def fits(*shapes: tuple[int, ...]) -> bool:
    """Whether two shapes have one layout. Flattening and extra axes of 1 keep it."""
    one, other = ([n for n in shape if n != 1] for shape in shapes)
    return one == other or (math.prod(one) == math.prod(other) and 1 in (len(one), len(other)))


def case_count(problem_index: int) -> int:
    """The tuned shape is checked twice before timing and once after; a check shape, once."""
    return 1 if problem_index else 3


@dataclass(frozen=True)
class CheckCase:
    """Inputs, their correct outputs, and the errors allowed. A new worker loads them from files.

    If the task has a function for its outputs, `expected` has whatever the reference returned.
    """

    inputs: Arrays
    expected: Arrays
    bounds: Arrays = field(default_factory=dict)


def save_cases(cases: list[CheckCase], problem: Problem, scratch: Path, index: int) -> None:
    for number, case in enumerate(cases):
        with (scratch / f"case-{problem.cases}-{index}-{number}").open("wb") as file:
            _save(file, case.inputs, raw=True)
            _save(file, case.expected, raw=not problem.by_function)
            _save(file, case.bounds, raw=False)


def load_cases(problem: Problem, scratch: Path, index: int) -> list[CheckCase]:
    cases, dtypes = [], {each.name: dtype_of(each) for each in problem.arrays}
    for number in range(case_count(index)):
        with (scratch / f"case-{problem.cases}-{index}-{number}").open("rb") as file:
            inputs, expected = (
                _load(file, dtypes),
                _load(file, {} if problem.by_function else dtypes),
            )
            cases.append(CheckCase(inputs, expected, _load(file, {})))
    return cases


def _save(file: BinaryIO, arrays: Arrays, raw: bool) -> None:
    """numpy's format cannot name every type, so an argument's values are saved as raw bytes."""
    np.save(file, np.array(list(arrays), str))
    for array in arrays.values():
        np.save(file, as_bytes(array) if raw else array, allow_pickle=False)


def _load(file: BinaryIO, dtypes: dict[str, Any]) -> Arrays:
    arrays = {name: np.load(file) for name in np.load(file).tolist()}
    return {name: each.view(dtypes[name]) if dtypes else each for name, each in arrays.items()}
