"""Runs a task's reference, in a process of its own, and saves the cases for every worker."""

import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tuner.config import label_of
from tuner.errors import InputError, suggestion
from tuner.measure.cases import Case, case_count, save_cases
from tuner.measure.problem import Argument, Problem
from tuner.measure.serve import Limit
from tuner.measure.values import Array, draw, numeric, stored

LIMIT_S = 3600


class Reference:
    def __init__(self, limit: Limit, folder: str, path: str, function: str, place: str) -> None:
        self._limit = limit
        self._folder = Path(folder)
        self._path = path
        self._name = function
        self._place = f"{place}: reference: {path}:{function}"

    def solve(self, problems: list[dict[str, Any]], scratch: str, seed: str) -> None:
        self._limit(LIMIT_S)
        function = self._import()
        rng = np.random.default_rng(list(seed.encode()))
        for index, problem in enumerate(map(Problem.from_plain, problems)):
            cases = [self._case(function, problem, rng) for _ in range(case_count(index))]
            save_cases(cases, Path(scratch), index)

    def _import(self) -> Callable[..., Any]:
        file = self._folder / self._path
        os.chdir(self._folder)
        sys.path.insert(0, str(file.parent))
        sys.dont_write_bytecode = True
        with self._blamed():
            spec = importlib.util.spec_from_file_location("fleet_reference", file)
            if spec is None or spec.loader is None:
                raise ImportError("the file's name should end in .py")
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            function: Callable[..., Any] = getattr(module, self._name)
            inspect.signature(function)
        return function

    def _case(
        self, function: Callable[..., Any], problem: Problem, rng: np.random.Generator
    ) -> Case:
        inputs = {a.name: draw(a, rng) for a in problem.arrays if a.is_input}
        offered: dict[str, Any] = dict(problem.shape)
        for a in problem.arguments:
            if a.extents is None:
                offered[a.name] = np.array(a.value, a.type).item()
            elif a.is_input:
                offered[a.name] = numeric(inputs[a.name], a.type).reshape(a.extents).copy()
        arguments = self._wanted(function, offered, problem)
        with self._blamed(f" at {label_of(problem.shape)}"):
            answer = function(**arguments)
        outputs = [a for a in problem.arrays if a.is_output]
        if not isinstance(answer, Mapping) or set(answer) != {a.name for a in outputs}:
            found = list(answer) if isinstance(answer, Mapping) else type(answer).__name__
            wanted = ", ".join(f'"{a.name}": ...' for a in outputs)
            raise InputError(f"{self._place} returned {found}. Return {{{wanted}}}.")
        return Case(inputs, {a.name: self._expected(answer[a.name], a) for a in outputs})

    def _wanted(
        self, function: Callable[..., Any], offered: dict[str, Any], problem: Problem
    ) -> dict[str, Any]:
        wanted: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                wanted |= {a.name: offered[a.name] for a in problem.arguments if a.is_input}
            elif name in offered:
                wanted[name] = offered[name]
            elif (
                parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
            ):
                remedy = suggestion(name, offered)
                raise InputError(f"{self._place} takes {name!r}, which is not an input. {remedy}")
        return wanted

    def _expected(self, values: Any, argument: Argument) -> Array:
        with self._blamed():
            array = np.asarray(values)
        extents = tuple(argument.extents or ())
        # Flat or with extra axes of 1 is the same layout; transposed is not.
        axes = [[n for n in shape if n != 1] for shape in (array.shape, extents)]
        alike = array.size == np.prod(extents) and (axes[0] == axes[1] or min(map(len, axes)) <= 1)
        if not alike or array.dtype.kind not in "biuf":
            raise InputError(
                f"{self._place} returned {argument.name!r} as {array.dtype} of shape "
                f"{array.shape}, but args says {argument.type} of shape {extents}. Mend one."
            )
        return stored(array, argument.type)

    @contextmanager
    def _blamed(self, when: str = "") -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [f for f in frames if Path(f.filename).is_relative_to(self._folder)]
            line = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
            missing = isinstance(error, ModuleNotFoundError)
            remedy = "Install it beside Fleet on this box." if missing else "Mend the reference."
            raise InputError(
                f"{self._place} raised {type(error).__name__}: {error}{line}{when}. {remedy}"
            ) from None
