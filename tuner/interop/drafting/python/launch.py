"""The launch of a Triton kernel in its file: each argument and the grid, in terms of sizes."""

import ast
import math
import re
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.interop.drafting.python.accesses import Accesses
from tuner.interop.drafting.python.module import PythonKernel
from tuner.interop.drafting.python.reader import Function, Reader, Scope, holds, parameters_of
from tuner.interop.drafting.python.values import UNKNOWN, Array, Symbol

MAX_EXAMPLES = 4


@dataclass
class Launch:
    """`values` are the arguments by name. `examples` are the sizes with which the file calls it."""

    values: dict[str, Any] = field(default_factory=dict)
    grid: Any = UNKNOWN
    examples: dict[str, int] = field(default_factory=dict)
    reader: Reader = field(default_factory=Reader)


def knob_symbol(name: str) -> Symbol:
    return Symbol(f"meta[{name!r}]")


class _Locals(dict[str, Any]):
    """The names around the launch. Pinned ones keep their value, and a tensor stays one."""

    def __init__(self, pinned: Mapping[str, Any], tensors: Mapping[str, Array]) -> None:
        super().__init__(pinned)
        self._pinned, self._tensors = pinned, tensors

    def __setitem__(self, name: str, value: Any) -> None:
        value = self._tensors.get(name, value) if value is UNKNOWN else value
        super().__setitem__(name, self._pinned.get(name, value))


class LaunchSite:
    """The first `kernel[grid](...)` of a file, and the function around it, if there is one."""

    def __init__(self, kernel: PythonKernel, accesses: Accesses) -> None:
        self._kernel, self._accesses = kernel, accesses
        self._module: Scope = ChainMap({"__name__": "__main__"})
        self.call = _first_launch(kernel)
        self._wrapper = self._function_around(self.call) if self.call else None
        self._passed: dict[str, str] = {}
        self._example: dict[str, Any] = {}
        self._tensors: dict[str, Array] = {}
        if self.call is None:
            return
        given = dict(zip(kernel.parameters, self.call.args, strict=False))
        given |= {each.arg: each.value for each in self.call.keywords if each.arg}
        self._passed = {p: value.id for p, value in given.items() if isinstance(value, ast.Name)}
        if self._wrapper is not None:
            Reader().run_until(kernel.tree.body, ast.Pass(), self._module)
            self._example = self._example_call(self._wrapper)
            text = ast.unparse(self._wrapper)
            names = {*re.findall(r"(\w+)\.(?:shape|size|numel|stride|reshape|view)\b", text)}
            names |= {*re.findall(r"(?:_like|len)\((\w+)", text)}
            names |= {name for p, name in self._passed.items() if p in accesses.pointers}
            names |= {name for name, value in self._example.items() if isinstance(value, Array)}
            for name in names:
                self._tensors[name] = Array.input(
                    name, getattr(self._example.get(name), "dtype", None)
                )

    def read(self, knobs: Collection[str], sizes: Collection[str] = ()) -> Launch:
        """Follows the code up to the launch. `knobs` and `sizes` are parameters that must vary.

        Ranks are learnt on the way, so only a second reading has them from the start.
        """
        launch, kernel, call = Launch(), self._kernel, self.call
        if call is None:
            return launch
        assert isinstance(call.func, ast.Subscript)
        varying = {p: knob_symbol(p) for p in knobs} | {p: Symbol(p) for p in sizes}
        pinned = {name: varying[p] for p, name in self._passed.items() if p in varying}
        scope, reader = self._module.new_child(_Locals(pinned, self._tensors)), launch.reader
        if self._wrapper is not None:
            self._bind_parameters(self._wrapper, scope, launch)
        reader.run_until((self._wrapper or kernel.tree).body, call, scope)
        args, keywords = reader.arguments(call, scope)
        launch.values = dict(zip(kernel.parameters, args, strict=False)) | keywords
        launch.grid = reader.known(call.func.slice, scope)
        if isinstance(launch.grid, Function):
            meta = launch.values | {name: knob_symbol(name) for name in (*knobs, *kernel.computed)}
            launch.grid = reader.apply(launch.grid, meta)
        for name, array in self._tensors.items():
            sizes_given = getattr(self._example.get(name), "extents", [])
            if sizes_given and all(isinstance(size, int) for size in sizes_given):
                merged = len(sizes_given) - len(array.extents) + 1
                numbers = (
                    [math.prod(sizes_given[:merged]), *sizes_given[merged:]] if merged > 0 else []
                )
                launch.examples |= {e.text: n for e, n in zip(array.extents, numbers, strict=False)}
        return launch

    def _bind_parameters(self, wrapper: ast.FunctionDef, scope: Scope, launch: Launch) -> None:
        defaults = launch.reader.defaults(wrapper.args, self._module)
        not_sizes = {name for p, name in self._passed.items() if p not in self._accesses.sizes}
        for name in parameters_of(wrapper.args):
            value = self._example.get(name, UNKNOWN)
            value = defaults.get(name, value) if value is UNKNOWN else value
            if name in self._tensors and value is not None:
                value = self._tensors[name]
            elif name not in (*defaults, *not_sizes) and (value is UNKNOWN or type(value) is int):
                launch.examples |= {} if value is UNKNOWN else {f"_{name}": value}
                launch.reader.names[f"_{name}"] = name
                value = Symbol(f"_{name}")
            scope[name] = value

    def _function_around(self, node: ast.AST) -> ast.FunctionDef | None:
        functions = (f for f in ast.walk(self._kernel.tree) if isinstance(f, ast.FunctionDef))
        return next((f for f in reversed(list(functions)) if holds(f, node)), None)

    def _example_call(self, wrapper: ast.FunctionDef) -> dict[str, Any]:
        """The arguments of the call of the wrapper about which most is known."""
        tree = self._kernel.tree
        found: list[dict[str, Any]] = [{}]
        calls = [
            n
            for n in ast.walk(tree)
            if isinstance(n, ast.Call) and getattr(n.func, "id", "") == wrapper.name
        ]
        for call in sorted(calls, key=lambda call: call.lineno)[:MAX_EXAMPLES]:
            reader, caller = Reader(), self._function_around(call)
            scope = self._module.new_child()
            if caller is not None:
                scope |= dict.fromkeys(parameters_of(caller.args), UNKNOWN)
                scope |= reader.defaults(caller.args, self._module)
            reader.run_until((caller or tree).body, call, scope)
            args, keywords = reader.arguments(call, scope)
            found.append(dict(zip(parameters_of(wrapper.args), args, strict=False)) | keywords)
        return max(found, key=lambda each: sum(value is not UNKNOWN for value in each.values()))


def _first_launch(kernel: PythonKernel) -> ast.Call | None:
    nodes, names = list(ast.walk(kernel.tree)), {kernel.name}
    for node in nodes:
        match node:
            case ast.Assign(
                [ast.Name(alias)], ast.Call(ast.Attribute(ast.Name(kernel.name), "warmup"))
            ):
                names.add(alias)
    calls = [n for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Subscript)]
    calls = [call for call in calls if ast.unparse(call.func).partition("[")[0] in names]
    return min(calls, key=lambda call: call.lineno, default=None)
