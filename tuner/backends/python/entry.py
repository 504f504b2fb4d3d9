"""Loads a Python kernel, makes the arguments of a call, and says what its exceptions mean."""

import inspect
import json
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tuner.backends.base import Arguments, Source
from tuner.backends.dtypes import dtype_of, python_scalar
from tuner.backends.python.arrays import is_tensor, view_of
from tuner.core.config import Config, key_of
from tuner.core.errors import InputError
from tuner.core.modules import load_module
from tuner.core.problem import Argument
from tuner.core.trial import Refused, Rejection, Status

MAX_DETAIL = 300
MAX_DIAGNOSTIC = 4000
_COMPILER_ERRORS = {"CompilationError", "PTXASError", "NumbaError", "BackendCompilerFailed"}
_PTXAS_LACKS = re.compile(r"Insufficient registers|Register allocation failed|uses too much")


def load_function(folder: str, path: str, name: str) -> Callable[..., Any]:
    try:
        function: Callable[..., Any] = getattr(load_module(Path(folder, path)), name)
    except (Exception, SystemExit) as error:
        remedy = "Fix it, and keep what runs a program under: if __name__ == '__main__':"
        if isinstance(error, ModuleNotFoundError):
            remedy = "Install it beside Fleet on this box."
        where = _place_of(error, folder)
        raise InputError(f"importing {path} raised {_last_line(error)}{where}. {remedy}") from None
    return function


def check_signature(entry: Any, source: Source, knobs: list[str]) -> None:
    """Raises `InputError` unless the entry takes the task's args and then its knobs."""
    place = f"{source.path}: {source.entry}"
    if hasattr(entry, "arg_names") and hasattr(entry, "run"):
        raise InputError(
            f"{place} is a Triton kernel, which needs a grid. Name a function that launches it as "
            "the entry. `fleet init` writes one."
        )
    if not callable(entry):
        raise InputError(f"{place} is not a function. Name another entry.")
    names = [each["name"] for each in source.args]
    try:
        inspect.signature(entry).bind(*names, **dict.fromkeys(knobs))
    except TypeError as error:
        raise InputError(
            f"{place} is called with {', '.join([*names, *(f'{k}=...' for k in knobs)])}, and "
            f"cannot take them: {error}. Change it, or the task's args and knobs."
        ) from None
    except ValueError:
        pass  # A compiled function may have no signature.


class CallMaker:
    """Makes the arguments of one shape's calls. `stem` is that of its captured call, if any."""

    def __init__(self, source: Source, stem: str) -> None:
        self._library = source.table["arrays"]
        self.captured: dict[str, Any] = {}
        if stem:
            self.captured = json.loads(Path(source.folder, f"{stem}.json").read_bytes())
            self._assemble = load_function(source.folder, f"{stem}.py", "arguments")

    def arrays(self, arguments: Arguments, memory: Mapping[str, Any]) -> dict[str, Any]:
        """Views of each buffer's bytes, which are a numpy array on the host or else a tensor."""
        layouts = self.captured.get("arrays") or {
            each.name: self.layout_of(each) for each in arguments if each.extents is not None
        }
        dtypes = {each.type: dtype_of(each) for each in arguments if self._library == "numpy"}
        made: dict[str, Any] = {}  # An array that is given twice is one object.
        for layout in layouts.values():
            if (key := key_of(layout)) not in made:
                own = {"dtype": dtypes[layout["dtype"]]} if dtypes and not self.captured else {}
                made[key] = _view(memory[layout["buffer"]], **layout | own)
        return {name: made[key_of(layout)] for name, layout in layouts.items()}

    def layout_of(self, argument: Argument) -> dict[str, Any]:
        about = {"buffer": argument.name, "library": self._library, "dtype": argument.type}
        return about | {"shape": argument.extents or [], "strides": argument.byte_strides}

    def named(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """A captured call's arguments."""
        return dict(self._assemble(arrays))

    def call(
        self,
        entry: Callable[..., Any],
        arguments: Arguments,
        arrays: Mapping[str, Any],
        config: Config,
    ) -> Callable[[], Any]:
        if self.captured:
            return partial(entry, self.named(arrays), self._grid(config), **config)
        values = (arrays[a.name] if a.name in arrays else python_scalar(a) for a in arguments)
        return partial(entry, *values, **config)

    def _grid(self, config: Config) -> tuple[int, ...] | None:
        if not (table := self.captured.get("grid")):
            return None
        values = [config.get(name) for name in table["knobs"]]
        if values not in table["values"]:
            detail = "the program gave no grid for this config. Capture it with these knobs"
            raise Refused(Rejection(Status.STATIC_REJECT, "no such launch", detail))
        return tuple(table["grids"][table["values"].index(values)])


def _view(
    memory: Any,
    buffer: str,
    library: str,
    dtype: str,
    shape: list[int],
    strides: list[int],
    offset: int = 0,
    requires_grad: bool = False,
) -> Any:
    if library == "torch" and not is_tensor(memory):
        import torch

        memory = torch.from_numpy(memory)
    view = view_of(memory, dtype, shape, strides, offset)
    return view.detach().requires_grad_() if requires_grad else view


@contextmanager
def errors_as_rejections(folder: str) -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except (Exception, SystemExit) as error:
        raise Refused(rejection_of(error, folder)) from None


def is_compiler_refusal(error: Exception) -> bool:
    return rejection_of(error, "").status is not Status.CRASH


def rejection_of(error: BaseException, folder: str) -> Rejection:
    """A compiler's refusal is a build error, a lack of resources static, and the rest a crash."""
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    kinds = {kind.__name__ for each in chain for kind in type(each).__mro__}
    frames = (frame for each in chain for frame in traceback.extract_tb(each.__traceback__))
    status, line = Status.CRASH, _last_line(error)
    if "OutOfResources" in kinds or ("PTXASError" in kinds and _PTXAS_LACKS.search(line)):
        status = Status.STATIC_REJECT
    elif kinds & _COMPILER_ERRORS or any("static_assert" in frame.name for frame in frames):
        status, line = Status.BUILD_ERROR, _last_line(chain[-1])
    text = "".join(traceback.format_exception(error)).replace(f"{folder}/", "")
    cause = re.sub(r"\b(0x\w+|\d+)\b", "N", line)
    return Rejection(status, cause, line + _place_of(error, folder), text[-MAX_DIAGNOSTIC:])


def _last_line(error: BaseException) -> str:
    """As a traceback ends. Of a message of several lines, the first that says something."""
    message = getattr(error, "error_message", None) or str(error)  # Triton puts its source first.
    if found := re.search(r"ptxas.* (?:fatal|error) +: (.*)", message):
        message = found[1]
    lines = (line.strip() for line in re.sub(r"\x1b\[\d*m", "", message).splitlines())
    first = next((line for line in lines if line and not line.startswith("Failed in ")), "")
    return ": ".join(filter(None, [type(error).__name__, first]))[:MAX_DETAIL]


def _place_of(error: BaseException, folder: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(folder)]
    return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
