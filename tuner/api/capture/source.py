"""Writes a module that has a function and all that it uses, and nothing else of the program.

A worker cannot import the program itself: it may be a script that starts a server, or a notebook.
Nor should an edit elsewhere in the program cost the kernel its results.
"""

import ast
import builtins
import dataclasses
import enum
import functools
import importlib.util
import math
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import PurePath
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from tuner.api.capture.definitions import (
    Function,
    class_node,
    function_node,
    local_names,
    outer_names,
)
from tuner.backends.python.arrays import is_array
from tuner.core.errors import InputError

MAX_CONSTANT_VALUES = 4096
# These are imported even from a checkout of their source.
_LIBRARIES = "fleet", "numba", "numpy", "torch", "triton", "tuner"
_JIT_OPTIONS = "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline"
_DATA = bool, int, float, str, tuple, list, dict, set, NoneType
_MISSING = object()


class SourceWriter:
    """Collects definitions for one module.

    What comes from an installed package is imported, unless that is `own_package`. `on_array`
    gives the expression for an array. The `reserved` names are left to the caller.
    """

    def __init__(
        self,
        own_package: str,
        reserved: Iterable[str],
        on_array: Callable[[Any], str] | None = None,
    ) -> None:
        self._own_package = own_package
        self._on_array = on_array
        self._bound: dict[str, Any] = dict.fromkeys(reserved, _MISSING)
        self._imports: set[str] = set()
        self._blocks: list[str] = []

    def text(self, docstring: str, last: str) -> str:
        head = "\n\n".join(filter(None, [f'"""{docstring}"""', "\n".join(sorted(self._imports))]))
        return "\n\n\n".join([head, *self._blocks, last]) + "\n"

    def expression(self, value: Any, name: str = "") -> str:
        """Python source for the value. `name` is what the program calls it."""
        kind, each = type(value), self.expression
        if value is None or kind in (bool, int, str, bytes, range) or value is Ellipsis:
            return repr(value)
        if kind in (float, complex):
            return repr(value) if math.isfinite(abs(value)) else f"{kind.__name__}('{value}')"
        if isinstance(value, enum.Enum):
            return f"{each(kind)}[{value.name!r}]"
        if isinstance(value, tuple | list | set | frozenset):
            items = [each(item, name) for item in value]
            listed = ", ".join(items if isinstance(value, tuple | list) else sorted(items))
            if hasattr(value, "_fields"):
                return f"{each(kind)}({listed})"
            return f"[{listed}]" if kind is list else f"{each(kind)}([{listed}])"
        if kind is dict:
            return "{" + ", ".join(f"{each(k)}: {each(v, name)}" for k, v in value.items()) + "}"
        if is_array(value):
            return self._array(value, name)
        if rebuilt := _constructor_of(value):
            function, args, keywords = rebuilt
            named = (f"{key}={each(item, key)}" for key, item in keywords.items())
            return f"{each(function)}({', '.join([*map(each, args), *named])})"
        return self._imported(value, name) or self._callable(value, name)

    def callee(self, function: Any) -> str:
        """An expression that a call's parentheses may follow."""
        text = self.expression(function)
        return f"({text})" if text.startswith("lambda") else text

    def _callable(self, value: Any, name: str) -> str:
        if isinstance(value, FunctionType) and value.__code__.co_name == "<lambda>":
            return ast.unparse(self._function(value, []))
        if not (isinstance(value, type) or function_in(value)) or hasattr(value, "configs"):
            raise InputError(
                f"{name or 'a value'} is a {type(value).__name__}, which cannot be written as "
                "source for a worker. Give the kernel arrays, numbers, text and functions."
            )
        return self._bind(getattr(function_in(value) or value, "__name__", name), value)

    def _array(self, array: Any, name: str) -> str:
        if self._on_array:
            return self._on_array(array)
        if not isinstance(array, np.ndarray) or array.size > MAX_CONSTANT_VALUES:
            raise InputError(f"it reads the array {name} from outside. Pass it as an argument.")
        values = self.expression(array.tolist())
        return f"{self._bind('numpy', np)}.array({values}, {array.dtype.name!r})"

    def _bind(self, wanted: str, value: Any, taken: Collection[str] = ()) -> str:
        """Defines a name for the value: the wanted one, unless something else has that."""
        wanted = wanted if wanted.isidentifier() else "function"
        names = (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))
        free = (each for each in names if each not in taken and not hasattr(builtins, each))
        name = next(each for each in free if self._bound.get(each, value) is value)
        if name in self._bound:
            return name
        self._bound[name] = value
        if isinstance(value, ModuleType):
            if not self._is_installed(value):
                raise InputError(f"it passes the module {wanted} around. Name its members instead.")
            alias = "" if name == value.__name__ else f" as {name}"
            self._imports.add(f"import {value.__name__}{alias}")
        elif isinstance(value, type) and not self._imported(value, wanted):
            node = class_node(value)
            self._blocks.append(self._defined(name, node, vars(sys.modules[value.__module__])))
            self._blocks += self._class_values(name, value)
        elif function_in(value) and not (_constructor_of(value) or self._imported(value, wanted)):
            self._blocks.append(self._decorated(name, value))
        else:
            self._blocks.append(f"{name} = {self.expression(value, wanted)}")
        return name

    def _decorated(self, name: str, value: Any) -> str:
        """The definition of a function, with what wraps it."""
        if hasattr(value, "configs"):
            raise InputError(f"it calls {name}, which is autotuned itself. Tune only one of them.")
        decorators, inner = [], value
        while layer := self._decorator_of(inner):
            decorators.append(layer[0])
            inner = layer[1]
        function = function_in(inner)
        assert function is not None
        # Any other wrapper is taken from the decorators as they are written.
        is_bare = inner is function or self._is_own(inner)
        node = self._function(inner if is_bare else function, decorators if is_bare else None)
        if isinstance(node, ast.Lambda):
            wrapped = "".join(f"{each}(" for each in decorators)
            return f"{name} = {wrapped}{ast.unparse(node)}{')' * len(decorators)}"
        node.name = name
        return ast.unparse(node)

    def _decorator_of(self, value: Any) -> tuple[str, Any] | None:
        """For a wrapper of Triton's or numba's: its decorator, and what it wraps."""
        kind, package = type(value).__name__, _package_of(type(value))
        if (package, kind) == ("numba", "CPUDispatcher"):
            name, options, inner = "jit", value.targetoptions, value.py_func
        elif package == "triton" and kind in ("JITFunction", "InterpretedFunction"):
            given = getattr(value, "kwargs", vars(value))
            name, options, inner = "jit", {key: given.get(key) for key in _JIT_OPTIONS}, value.fn
        elif (package, kind) == ("triton", "Heuristics"):
            name, options, inner = "heuristics", {"values": value.values}, value.fn
        else:
            return None
        given = (f"{k}={self.expression(v)}" for k, v in options.items() if v not in (None, []))
        decorator = f"{self._bind(package, sys.modules[package])}.{name}({', '.join(given)})"
        return decorator.removesuffix("()"), inner

    def _function(self, function: FunctionType, decorators: list[str] | None) -> Function:
        """Its tree, with new `decorators`, or else the written ones below `autotune`."""
        node, code = function_node(function), function.__code__
        parameters = node.args
        if isinstance(node, ast.FunctionDef):
            tuned = [at for at, d in enumerate(node.decorator_list) if "autotune" in ast.unparse(d)]
            del node.decorator_list[: max(tuned, default=-1) + 1 if decorators is None else None]
            node.returns = None
            is_triton = decorators is None or any(each.startswith("triton") for each in decorators)
            for each in () if is_triton else ast.walk(parameters):
                if isinstance(each, ast.arg):
                    each.annotation = None
        parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
        scope = dict(function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                scope[name] = cell.cell_contents
        _Unnest(code.co_freevars).visit(node)
        self._link(node, scope)
        parameters.defaults = [self._tree(each) for each in function.__defaults__ or ()]
        keyword = function.__kwdefaults__ or {}
        parameters.kw_defaults = [
            self._tree(keyword[each.arg]) if each.arg in keyword else None
            for each in parameters.kwonlyargs
        ]
        if isinstance(node, ast.FunctionDef) and decorators:
            node.decorator_list = [ast.parse(each, mode="eval").body for each in decorators]
        return node

    def _defined(self, name: str, node: ast.ClassDef, scope: Mapping[str, Any]) -> str:
        self._link(node, scope)
        node.name = name
        return ast.unparse(node)

    def _class_values(self, name: str, kind: type) -> list[str]:
        """Sets a class's data as it is now, since the program may have changed it."""
        if issubclass(kind, enum.Enum):
            return []
        own = {k: v for k, v in vars(kind).items() if not k.startswith("__") and type(v) in _DATA}
        return [f"{name}.{key} = {self.expression(value, key)}" for key, value in own.items()]

    def _tree(self, value: Any) -> ast.expr:
        return ast.parse(self.expression(value), mode="eval").body

    def _link(self, node: ast.AST, scope: Mapping[str, Any]) -> None:
        """Defines what the code takes from its scope, and gives those their names here."""
        scope = {**scope, **self._take_own_imports(node, scope)}
        outer = {name: scope[name] for name in outer_names(node) if name in scope}
        parameters = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        taken, writer = local_names(node), self

        def bound(name: str) -> str:
            new = writer._bind(name, outer[name], taken - {name})
            if new != name and name in parameters:
                raise InputError(f"{name} is both a global and a parameter in it. Rename one.")
            return new

        def module_at(part: ast.expr) -> ModuleType | None:
            found = outer.get(part.id) if isinstance(part, ast.Name) else None
            if isinstance(part, ast.Attribute) and (parent := module_at(part.value)):
                found = vars(parent).get(part.attr)
            return found if isinstance(found, ModuleType) else None

        class Linker(ast.NodeTransformer):
            def visit_Name(self, part: ast.Name) -> ast.Name:
                if part.id in outer:
                    part.id = bound(part.id)
                return part

            def visit_Global(self, part: ast.Global) -> ast.Global:
                return ast.Global([bound(name) if name in outer else name for name in part.names])

            def visit_Attribute(self, part: ast.Attribute) -> ast.AST:
                parent, module = module_at(part.value), module_at(part)
                if parent and not writer._is_installed(parent) and hasattr(parent, part.attr):
                    value = getattr(parent, part.attr)
                    return ast.Name(writer._bind(part.attr, value, taken), part.ctx)
                if module and module.__name__ == ast.unparse(part):  # It may need its own import.
                    writer._imports.add(f"import {module.__name__}")
                return self.generic_visit(part)

        Linker().visit(node)

    def _take_own_imports(self, node: ast.AST, scope: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the code's imports of the program's own modules, and removes them from it."""
        found: dict[str, Any] = {}
        writer = self

        def is_own(name: str) -> bool:
            spec = importlib.util.find_spec(name.partition(".")[0])
            (stub := ModuleType(name)).__file__ = spec.origin if spec else None
            return spec is not None and not writer._is_installed(stub)

        class Importer(ast.NodeTransformer):
            def visit_Import(self, part: ast.Import | ast.ImportFrom) -> ast.stmt:
                if isinstance(part, ast.ImportFrom):
                    wanted = part.level > 0 or is_own(part.module or "")
                else:
                    wanted = any(is_own(each.name) for each in part.names)
                if not wanted:
                    return part
                place = {key: scope.get(key) for key in ("__name__", "__package__")}
                exec(ast.unparse(part), place, found)  # noqa: S102 (the program's own import)
                return ast.Pass()

            def visit_ImportFrom(self, part: ast.ImportFrom) -> ast.stmt:
                return self.visit_Import(part)

        Importer().visit(node)
        return found

    def _imported(self, value: Any, name: str) -> str:
        """The value as a member of an installed module, or "" if it is none."""
        if isinstance(value, ModuleType):
            return self._bind(value.__name__.rpartition(".")[2], value)
        home = getattr(value, "__module__", None) or type(value).__module__
        modules = [sys.modules.get(home)]
        if isinstance(value, np.ufunc):  # It does not say where it is from.
            modules = [sys.modules.get(each) for each in ("numpy", "scipy.special")]
        for module in (each for each in modules if each and self._is_installed(each)):
            members = sorted(key for key, each in vars(module).items() if each is value)
            if module.__name__ == "builtins" and members:
                return str(value.__name__)
            for member in sorted(members, key=lambda key: key != getattr(value, "__name__", name)):
                package = module.__name__.partition(".")[0]
                if (root := self._bind(package, sys.modules[package])) == package:
                    self._imports.add(f"import {module.__name__}")
                return f"{root}{module.__name__.removeprefix(package)}.{member}"
        return ""

    def _is_installed(self, module: ModuleType) -> bool:
        package, file = module.__name__.partition(".")[0], getattr(module, "__file__", None) or ""
        if package in (*_LIBRARIES, *sys.stdlib_module_names) and package != "__main__":
            return True
        in_site = {"site-packages", "dist-packages"} & set(PurePath(file).parts)
        return file.endswith(".so") or (bool(in_site) and package != self._own_package)

    def _is_own(self, value: Any) -> bool:
        """Whether it is a plain function of the program, such as a decorator's wrapper."""
        if not isinstance(value, FunctionType):
            return False
        module = sys.modules.get(value.__globals__.get("__name__", ""))
        return module is None or not self._is_installed(module)


class _Unnest(ast.NodeTransformer):
    """The variables of a function's closure become those of the module."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.stmt:
        return ast.Global(node.names) if self._names.issuperset(node.names) else node


def function_in(value: Any) -> FunctionType | None:
    """The plain function inside any wrappers."""
    if isinstance(value, functools.partial):
        return function_in(value.func)
    if not callable(value) and not hasattr(value, "arg_names"):
        return None
    for name in "__wrapped__", "fn":
        if not isinstance(value, type) and (inner := function_in(getattr(value, name, None))):
            return inner
    return value if isinstance(value, FunctionType) else None


def _package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _constructor_of(value: Any) -> tuple[Any, Iterable[Any], Mapping[str, Any]] | None:
    """The call that makes an equal value."""
    kind = type(value)
    if isinstance(value, functools.partial):
        return kind, [value.func, *value.args], value.keywords
    if isinstance(value, np.generic):
        return kind, [value.item()], {}
    if isinstance(value, np.dtype):
        return np.dtype, [value.name], {}
    if isinstance(value, slice):
        return kind, [value.start, value.stop, value.step], {}
    if (_package_of(kind), kind.__name__) == ("torch", "device"):
        return kind, [value.type], {}
    if (_package_of(kind), kind.__name__) == ("triton", "constexpr"):
        return kind, [value.value], {}
    if dataclasses.is_dataclass(kind):
        return (
            kind,
            [],
            {f.name: getattr(value, f.name) for f in dataclasses.fields(kind) if f.init},
        )
    return None
