"""Generates a task's inputs, runs its reference and saves both. It runs in a child process."""

import inspect
import math
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tuner.backends.dtypes import dtype_of, python_scalar
from tuner.backends.python.arrays import to_numpy
from tuner.core.config import label_of
from tuner.core.errors import InputError, suggestion
from tuner.core.modules import load_module
from tuner.core.problem import LEVELS, Argument, Problem
from tuner.core.types import COMPLEX, FLOAT, INTEGER, NARROW, real_type
from tuner.measure.gaps import possible_gaps, refuse_gaps
from tuner.measure.oracle import CaseMaker
from tuner.measure.outputs import compared
from tuner.measure.values import (
    Array,
    Arrays,
    case_count,
    fits,
    joined,
    numeric,
    parts,
    save_cases,
    stored,
)

MAX_RANDOM_INTEGER = 1000


class TaskFunction:
    """A Python function of the task. `role` names it in errors, which start with `place`."""

    def __init__(self, folder: Path, path: str, name: str, role: str, place: str) -> None:
        self.place = f"{place}: {path}:{name}"
        self.name = name
        self._folder = folder
        self._role = role
        with self.reporting_errors():
            self.function: Callable[..., Any] = getattr(load_module(folder / path), name)
            self._parameters = inspect.signature(self.function).parameters

    def __call__(self, offered: Mapping[str, Any], rest: list[str], at: str) -> Any:
        """Calls it with the values that it names. `**kwargs` receives those listed in `rest`."""
        wanted = self.arguments(offered, rest)
        with self.reporting_errors(f" at {at}" if at else ""):
            return self.function(**wanted)

    def takes(self, name: str) -> bool:
        return any(e.name == name or e.kind is e.VAR_KEYWORD for e in self._parameters.values())

    def arguments(self, offered: Mapping[str, Any], rest: list[str]) -> dict[str, Any]:
        wanted: dict[str, Any] = {}
        for name, each in self._parameters.items():
            if each.kind is each.VAR_KEYWORD:
                wanted |= {key: offered[key] for key in rest}
            elif name in offered:
                wanted[name] = offered[name]
            elif each.default is each.empty and each.kind != each.VAR_POSITIONAL:
                remedy = suggestion(name, offered)
                raise InputError(f"{self.place} takes {name!r}, which is not an input. {remedy}")
        return wanted

    def line_of(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if Path(f.filename).is_relative_to(self._folder)]
        return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""

    @contextmanager
    def reporting_errors(self, when: str = "") -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            line = self.line_of(error)
            remedy = f"Fix the {self._role}."
            if isinstance(error, ModuleNotFoundError):
                remedy = "Install it beside Fleet on this box."
            elif "torch" in sys.modules and re.search("numpy|ndarray", str(error)):
                remedy = "Its inputs are numpy arrays: torch.from_numpy makes tensors of them."
            elif isinstance(error, NotImplementedError) and self._role == "reference":
                remedy = 'Finish it. Or, to trust the baseline\'s output: reference = "baseline"'
            raise InputError(
                f"{self.place} raised {type(error).__name__}: {error}{line}{when}. {remedy}"
            ) from None


@dataclass(frozen=True)
class Reference:
    """Makes the check cases. Without a `reference`, the outputs are zeros, to be replaced.

    `data_functions` has the file and the function for each input that the task generates itself.
    `knobs` are those that the functions may take.
    """

    folder: str
    reference: list[str] | None
    data_functions: dict[str, list[str]]
    place: str
    knobs: list[str] = field(default_factory=list)

    def save_cases(self, problems: list[dict[str, Any]], scratch: str, seed: str) -> None:
        """Raises `InputError` if a wrong answer would pass at every shape."""
        os.chdir(self.folder)
        rng, spare_rng = (np.random.default_rng([*seed.encode(), *more]) for more in ([], [1]))
        parsed = list(map(Problem.from_plain, problems))
        gaps = possible_gaps(parsed[0]) if self.reference and not parsed[0].by_function else []
        for index, problem in enumerate(parsed):
            inputs = [self.inputs(problem, rng) for _ in range(case_count(index))]
            draw = partial(self.inputs, problem, spare_rng)
            cases, gaps = CaseMaker(problem, draw, partial(self.answer, problem)).make(inputs, gaps)
            save_cases(cases, problem, Path(scratch), index)
        refuse_gaps(gaps, self.place)

    def inputs(self, problem: Problem, rng: np.random.Generator) -> Arrays:
        inputs, offered = {}, self._scalars(problem)
        for a in (each for each in problem.arrays if each.is_input):
            inputs[a.name] = self._input(a, offered, rng, label_of(problem.shape))
            offered[a.name] = for_python(inputs[a.name], a)
        return inputs

    def answer(self, problem: Problem, inputs: Arrays) -> Arrays:
        outputs, at = problem.outputs, label_of(problem.shape)
        if self.reference is None:
            zeros = {a.name: np.zeros(a.extents or [], dtype_of(a)) for a in outputs}
            return {} if problem.by_function else zeros
        own = {a.name: for_python(inputs[a.name], a) for a in problem.arrays if a.is_input}
        shared = problem.with_aliases(own)
        offered = self._scalars(problem) | {
            a.name: shared[a.name].reshape(a.extents) if a.same_as else shared[a.name]
            for a in problem.arguments
            if a.name in shared and a.extents is not None
        }
        function = self._function(self.reference, "reference", "reference")
        names = [a.name for a in problem.arguments if a.is_input and a.name in offered]
        answer = function(offered, names, at)
        source = f"{function.place} returned"
        if problem.by_function:
            expected = named_arrays(answer, function.place)
        else:
            if not isinstance(answer, Mapping) or set(answer) != {a.name for a in outputs}:
                found = list(answer) if isinstance(answer, Mapping) else type(answer).__name__
                wanted = ", ".join(f'"{a.name}": ...' for a in outputs)
                raise InputError(f"{source} {found}. Return {{{wanted}}}.")
            with function.reporting_errors():
                arrays = {name: to_numpy(values) for name, values in answer.items()}
            expected = {a.name: _as_argument(arrays[a.name], a, source) for a in outputs}
        for a, values in compared(problem, expected):
            if values.size and np.isnan(numeric(values, a.type)).all():
                raise InputError(
                    f"{source} only NaNs for {a.name!r} at {at}, which would check nothing. "
                    "Give the inputs a 'range' or 'data' on which it is defined."
                )
        return expected

    def _input(
        self, argument: Argument, offered: dict[str, Any], rng: np.random.Generator, at: str
    ) -> Array:
        if argument.data is None:
            return draw(argument, rng)
        key = f"the data of {argument.name}"
        if data_function := self.data_functions.get(argument.name):
            function = self._function(data_function, "function", key)
            values = function({"rng": rng} | offered, list(offered), at)
            with function.reporting_errors():
                array, source = to_numpy(values), f"{function.place} returned"
        else:
            place = f"{self.place}: {key}: {argument.data}"
            array, source = _load(argument.data, place), f"{place} has"
        fitted = _as_argument(array, argument, source)
        for (part, own), (_, given) in zip(
            parts(argument, fitted), parts(argument, array), strict=True
        ):
            if part.kind == INTEGER and not np.array_equal(own.reshape(-1), given.reshape(-1)):
                raise InputError(f"{source} values that {part.type} cannot hold. Fix one of them.")
        return fitted

    def _scalars(self, problem: Problem) -> dict[str, Any]:
        return {k: v for k, v in problem.knobs.items() if k in self.knobs} | scalars_of(problem)

    def _function(self, named: list[str], role: str, key: str) -> TaskFunction:
        return TaskFunction(Path(self.folder), named[0], named[1], role, f"{self.place}: {key}")


def scalars_of(problem: Problem) -> dict[str, Any]:
    scalars = (each for each in problem.arguments if each.extents is None)
    return problem.shape | {each.name: python_scalar(each) for each in scalars}


def for_python(array: Array, argument: Argument) -> Array:
    """A copy, since a function may work in place."""
    return numeric(array, argument.type).reshape(argument.extents or []).copy()


def named_arrays(answer: Any, place: str) -> Arrays:
    """A function's arrays of any shapes, as copies in numpy's own types."""
    if not isinstance(answer, Mapping) or (place and not answer):
        raise InputError(
            f'{place} returned {answer!r:.80}. Return a dict, such as {{"sum": total}}.'
        )
    arrays = {}
    for name, values in answer.items():
        try:
            array = to_numpy(values)
            arrays[str(name)] = array.astype(_native(array.dtype))
        except (TypeError, ValueError):
            raise InputError(
                f"{place} returned {name!r} as {values!r:.80}. Return numbers."
            ) from None
    return arrays


def _native(dtype: "np.dtype[Any]") -> "np.dtype[Any]":
    if dtype.names:
        return np.dtype(
            [(name, _native(dtype[name].base), dtype[name].shape) for name in dtype.names]
        )
    if not _holds_numbers(dtype):
        raise TypeError
    return np.dtype(np.float32) if dtype.name in NARROW else dtype


def _holds_numbers(dtype: "np.dtype[Any]") -> bool:
    return dtype.kind in "biufc" or dtype.name in NARROW


def _load(path: str, place: str) -> Array:
    try:
        with Path(path).open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        message = f"{place} is not an array of numbers ({error}). Write it with numpy.save."
        raise InputError(message) from None


def _as_argument(array: Array, argument: Argument, source: str) -> Array:
    """A copy, since a function may fill the same array again. Members are matched by name."""
    extents, names = tuple(argument.extents or ()), [each.name for each in argument.members or []]
    if names:
        has_type = sorted(array.dtype.names or ()) == sorted(names)
    else:
        has_type = _holds_numbers(array.dtype) and (
            array.dtype.kind != "c" or argument.kind == COMPLEX
        )
    if not fits(array.shape, extents) or not has_type:
        members = f" (a structured array of {', '.join(names)})" if names else ""
        raise InputError(
            f"{source} {argument.name!r} as {array.dtype} of shape {array.shape}, but args says "
            f"{argument.type}{members} of shape {extents}. Fix one of them."
        )
    if not names:
        return stored(array, argument.type).copy()
    array, copy = array.reshape(extents), np.zeros(extents, dtype_of(argument))
    for each in argument.members or []:
        member = replace(
            each, name=f"{argument.name}.{each.name}", extents=list(copy[each.name].shape)
        )
        copy[each.name] = _as_argument(array[each.name], member, source).reshape(
            member.extents or []
        )
    return copy


def _like(quantiles: Array, levels: Array) -> Array:
    """Values with these quantiles. Of a mask or whole numbers, only those values occur."""
    if (quantiles == np.round(quantiles)).all() or np.isinf(quantiles).any():
        return np.asarray(quantiles[np.searchsorted(LEVELS, levels)])
    return np.asarray(np.interp(levels, LEVELS, quantiles))


def draw(argument: Argument, rng: np.random.Generator) -> Array:
    extents = argument.extents or []
    if argument.members:
        numbers = (draw(part, rng) for part in argument.parts())
        return joined(argument, numbers, math.prod(extents))
    if argument.kind == COMPLEX:
        pairs = replace(argument, type=real_type(argument.type), extents=[*extents, 2])
        return draw(pairs, rng).view(argument.type)
    if len(argument.bounds or ()) == len(LEVELS):
        return stored(_like(np.array(argument.bounds), rng.random(extents)), argument.type)
    if argument.kind == FLOAT:
        low, high = argument.bounds or (-1, 1)
        return stored(rng.uniform(low, high, extents), argument.type)
    least, most = argument.integer_range
    low, high = argument.bounds or (max(least, -MAX_RANDOM_INTEGER), min(most, MAX_RANDOM_INTEGER))
    whole = rng.integers(int(low), int(high), extents, np.dtype(argument.type), endpoint=True)
    return stored(whole, argument.type)
