"""Generates a task's inputs, runs its reference and saves both. It runs in a child process."""

import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tuner.core.config import label_of
from tuner.core.errors import InputError, suggestion
from tuner.core.problem import Argument, Problem
from tuner.isolate.serve import Limit
from tuner.measure.values import (
    Array,
    CheckCase,
    case_count,
    draw,
    fits,
    numeric,
    save_cases,
    stored,
)

LIMIT_S = 3600


class Function:
    """`role` is what it is to a person, and `place` opens each of its error messages."""

    def __init__(self, folder: Path, path: str, name: str, role: str, place: str) -> None:
        self.place = f"{place}: {path}:{name}"
        self._folder = folder
        self._role = role
        with self.reporting_errors():
            self._function: Callable[..., Any] = getattr(_module(folder / path), name)
            self._parameters = inspect.signature(self._function).parameters

    def __call__(self, offered: Mapping[str, Any], rest: list[str], at: str) -> Any:
        """It is given what it names, and `rest` if it takes any keyword."""
        wanted: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                wanted |= {each: offered[each] for each in rest}
            elif name in offered:
                wanted[name] = offered[name]
            elif (
                parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
            ):
                remedy = suggestion(name, offered)
                raise InputError(f"{self.place} takes {name!r}, which is not an input. {remedy}")
        with self.reporting_errors(f" at {at}" * bool(at)):
            return self._function(**wanted)

    @contextmanager
    def reporting_errors(self, when: str = "") -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [f for f in frames if Path(f.filename).is_relative_to(self._folder)]
            line = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
            remedy = f"Mend the {self._role}."
            if isinstance(error, ModuleNotFoundError):
                remedy = "Install it beside Fleet on this box."
            elif isinstance(error, NotImplementedError) and self._role == "reference":
                remedy = 'Finish it. Or, to trust the baseline\'s output: reference = "baseline"'
            raise InputError(
                f"{self.place} raised {type(error).__name__}: {error}{line}{when}. {remedy}"
            ) from None


@cache
def _module(file: Path) -> ModuleType:
    sys.path.insert(0, str(file.parent))
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location(f"fleet_task_{len(sys.path)}", file)
    if spec is None or spec.loader is None:
        raise ImportError("the file's name should end in .py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Reference:
    """With no `reference` the outputs are zeros, for the baseline's to replace.

    `data_functions` has the file and the function of each input that one makes.
    """

    def __init__(
        self,
        limit: Limit,
        folder: str,
        reference: list[str] | None,
        data_functions: dict[str, list[str]],
        place: str,
    ) -> None:
        self._limit = limit
        self._folder = Path(folder)
        self._reference = reference
        self._data_functions = data_functions
        self._place = place

    def solve(self, problems: list[dict[str, Any]], scratch: str, seed: str) -> None:
        self._limit(LIMIT_S)
        os.chdir(self._folder)
        rng = np.random.default_rng(list(seed.encode()))
        for index, problem in enumerate(map(Problem.from_plain, problems)):
            cases = [self._case(problem, rng) for _ in range(case_count(index))]
            save_cases(cases, Path(scratch), index)

    def _case(self, problem: Problem, rng: np.random.Generator) -> CheckCase:
        inputs, at = {}, label_of(problem.shape)
        offered: dict[str, Any] = dict(problem.shape)
        for a in problem.arguments:
            if a.extents is None:
                offered[a.name] = np.array(a.value, a.type).item()
        for a in (each for each in problem.arrays if each.is_input):
            inputs[a.name] = self._input(a, offered, rng, at)
            offered[a.name] = numeric(inputs[a.name], a.type).reshape(a.extents or []).copy()
        outputs = [a for a in problem.arrays if a.is_output]
        if self._reference is None:
            return CheckCase(
                inputs, {a.name: stored(np.zeros(a.extents or []), a.type) for a in outputs}
            )
        function = self._function(self._reference, "reference", "reference")
        answer = function(offered, [a.name for a in problem.arguments if a.is_input], at)
        if not isinstance(answer, Mapping) or set(answer) != {a.name for a in outputs}:
            found = list(answer) if isinstance(answer, Mapping) else type(answer).__name__
            wanted = ", ".join(f'"{a.name}": ...' for a in outputs)
            raise InputError(f"{function.place} returned {found}. Return {{{wanted}}}.")
        with function.reporting_errors():
            arrays = {name: np.asarray(values) for name, values in answer.items()}
        source = f"{function.place} returned"
        expected = {a.name: _fitted(arrays[a.name], a, source) for a in outputs}
        for a in outputs:
            if expected[a.name].size and np.isnan(numeric(expected[a.name], a.type)).all():
                raise InputError(
                    f"{source} only NaNs for {a.name!r} at {at}, which would check nothing. "
                    "Give the inputs a 'range' or 'data' on which it is defined."
                )
        return CheckCase(inputs, expected)

    def _input(
        self, argument: Argument, offered: dict[str, Any], rng: np.random.Generator, at: str
    ) -> Array:
        if argument.data is None:
            return draw(argument, rng)
        key = f"the data of {argument.name}"
        if data_function := self._data_functions.get(argument.name):
            function = self._function(data_function, "function", key)
            values = function({"rng": rng} | offered, list(offered), at)
            with function.reporting_errors():
                array, source = np.asarray(values), f"{function.place} returned"
        else:
            place = f"{self._place}: {key}: {argument.data}"
            array, source = _load(argument.data, place), f"{place} has"
        fitted = _fitted(array, argument, source)
        if "int" in argument.type and not np.array_equal(fitted.reshape(-1), array.reshape(-1)):
            raise InputError(f"{source} values that {argument.type} cannot hold. Mend one.")
        return fitted

    def _function(self, named: list[str], role: str, key: str) -> Function:
        return Function(self._folder, named[0], named[1], role, f"{self._place}: {key}")


def _load(path: str, place: str) -> Array:
    try:
        with Path(path).open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(
            f"{place} is not an array of numbers ({error}). Write it with numpy.save."
        ) from None


def _fitted(array: Array, argument: Argument, source: str) -> Array:
    extents = tuple(argument.extents or ())
    if not fits(array.shape, extents) or array.dtype.kind not in "biuf":
        raise InputError(
            f"{source} {argument.name!r} as {array.dtype} of shape {array.shape}, but args says "
            f"{argument.type} of shape {extents}. Mend one."
        )
    return stored(array, argument.type)
