"""Makes a task from the arguments of `tuner.tune`, when its kernel is a Python function."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from numbers import Integral
from typing import Any

from tuner.api.capture.buffers import InputPolicy
from tuner.api.capture.choices import Choices
from tuner.api.capture.devices import device_of_call
from tuner.api.capture.kernel import REFERENCE, SOURCE, PythonKernel, task_of
from tuner.api.copies import Copies
from tuner.api.kernel_task import PLACE, Arguments, ArrayFiles, Expected, named_by
from tuner.api.knobs import Knobs, plain, plain_mapping
from tuner.backends.python.arrays import is_array, to_numpy
from tuner.backends.python.results import RESULT, results_of
from tuner.core.backends import PYTHON
from tuner.core.config import Shape, Value, at_text
from tuner.core.errors import InputError, suggestion
from tuner.space.expression import Expression
from tuner.task.check import check_task
from tuner.task.task import Task


class FunctionDefinition:
    """As `KernelDefinition`. `grid` is a Triton kernel's: a function, or a list of expressions.

    `selector` is the device that the last task's arrays were on.
    """

    def __init__(
        self,
        function: Any,
        knobs: Knobs,
        rules: Iterable[str],
        baseline: Mapping[str, Value] | None,
        roles: Mapping[str, str] | None,
        grid: Any,
        keys: Mapping[str, Any],
    ) -> None:
        named = plain_mapping(roles, f"{PLACE}: roles", '{"y": "inout"}')
        choices = Choices(PLACE, None, knobs, rules, None)
        self._kernel = PythonKernel(function, choices, InputPolicy(roles=named, exact=True))
        if self._kernel.is_triton == (grid is None):
            raise InputError(
                f'{PLACE}: a Triton kernel, and no other, needs a grid: ["ceil(n / BLOCK)"]'
            )
        self._grid = grid
        self.selector: str | None = None
        self._keys = {"name": self._kernel.function.__name__, **choices.keys}
        if baseline:
            self._keys["baseline"] = plain_mapping(baseline, f"{PLACE}: baseline", '{"BLOCK": 64}')
        self._keys |= {key: plain(value) for key, value in keys.items() if value is not None}

    def task(
        self, shape: Shape, args: Arguments, expected: Expected | Callable[..., Any] | None
    ) -> Task:
        kernel, arrays = self._kernel, ArrayFiles()
        if not isinstance(args, Sized):
            raise InputError(f"{PLACE}: args: should be a list or a dict, not {args!r:.60}.")
        values = dict(args) if isinstance(args, Mapping) else kernel.by_name(args)
        kernel.check_call(values)
        self.selector = device_of_call(values, kernel.is_triton)[0]
        sizes: Shape = {
            k: int(v) for k, v in values.items() if isinstance(v, Integral) and int(v) >= 0
        }
        sizes |= {name: size for name, size in shape.items() if name not in sizes}
        keys = self._keys | {"kernel": {PYTHON: kernel.table(values)}}
        files = {SOURCE: kernel.source}
        if expected is not None:
            files[REFERENCE] = _reference_source(expected, values, arrays)
            keys |= {"reference": f"{REFERENCE}:reference", "files": sorted(arrays.bundled)}
        bare = task_of(keys, files, sizes)
        if not (candidates := kernel.choices.first_of(bare.space(PYTHON, sizes))):
            raise InputError(
                f"{PLACE}: rules: no config meets them all{at_text(sizes)}. Loosen one."
            )
        about = sizes, values, self._grid_function(sizes), candidates, bare.knobs(PYTHON)
        files |= kernel.call_files(*about, save=arrays.save)
        arrays.prune()
        task = task_of(keys, files | arrays.bundled, sizes)
        check_task(task)
        return task

    def _grid_function(self, sizes: Shape) -> Any:
        if not isinstance(self._grid, Sequence):
            return self._grid
        names, texts = [*self._kernel.choices.names, *sizes], map(str, self._grid)
        axes = [Expression(text, names, f"{PLACE}: grid") for text in texts]
        return lambda meta: [
            axis(sizes | {name: meta[name] for name in axis.names - sizes.keys()}) for axis in axes
        ]


def _reference_source(expected: Any, values: Mapping[str, Any], arrays: ArrayFiles) -> bytes:
    """A reference that loads the right values: of arguments by name, and of the result."""
    if callable(expected):
        expected = expected(**Copies(((), named_by(expected, values, "expected")))()[1])
    names = [*(name for name, each in values.items() if is_array(each)), RESULT]
    is_named = isinstance(expected, Mapping) and expected.keys() & {*values, RESULT}
    answers = []
    for name, answer in (expected if is_named else {RESULT: expected}).items():
        if name not in names:
            raise InputError(f"{PLACE}: expected: unknown name {name!r}. {suggestion(name, names)}")
        leaves = []
        with suppress(TypeError):
            leaves = [answer] if name in values else list(results_of(answer).values())
        if not leaves or isinstance(answer, str):
            raise InputError(
                f"{PLACE}: expected: should have arrays of numbers, not {answer!r:.60}."
            )
        loads = ", ".join(f"numpy.load({arrays.save(to_numpy(each))!r})" for each in leaves)
        answers.append(f"{name!r}: {loads if name in values else f'[{loads}]'}")
    return f"import numpy\ndef reference(arguments): return {{{', '.join(answers)}}}\n".encode()
