"""A task's own Python functions, whose every failure is blamed on their line."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from tuner.core.errors import InputError, suggestion


class Function:
    """`role` is what it is to a person, and `place` opens each of its error messages."""

    def __init__(self, folder: Path, path: str, name: str, role: str, place: str) -> None:
        self.place = f"{place}: {path}:{name}"
        self._folder = folder
        self._role = role
        with self.blamed():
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
        with self.blamed(f" at {at}" * bool(at)):
            return self._function(**wanted)

    @contextmanager
    def blamed(self, when: str = "") -> Iterator[None]:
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
