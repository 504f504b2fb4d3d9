"""Turns a program's restrictions and sizes into expressions, so that no function has to travel.

A function that only does arithmetic on knobs is translated. Any other is called here, for every
combination of the knobs that it reads.
"""

import ast
import builtins
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from tuner.api.capture.definitions import function_node
from tuner.api.knobs import plain, plain_mapping
from tuner.core.config import Config, Value, label_of
from tuner.core.errors import InputError, suggestion
from tuner.space.expression import MAX_CHARACTERS, Expression
from tuner.task.spec import MAX_CONFIGS

PLACE = "tune_kernel"
MAX_CALLS = 10**6
# A grid's expression holds two sizes.
MAX_TABLE_CHARACTERS = MAX_CHARACTERS // 2 - 20
# Stands for a function's dict of knobs while it is translated.
_CONFIG = "<config>"
_AS_TEXT = "Write it as text, or as a function of plain arithmetic."
_IN_TEXT: dict[str, Any] = {"math": math, "np": np, "numpy": np} | {
    name: each for name, each in vars(builtins).items() if not name.startswith("_")
}

Menus = Mapping[str, Sequence[Value]]
Function = Callable[..., Any]
_Scope = Mapping[str, ast.expr | None]


def rules_of(restrictions: Any, knobs: Menus) -> tuple[list[str], list[Config] | None]:
    """A task's `rules`, and its `configs` if a function could not be translated."""
    listed = restrictions if isinstance(restrictions, list | tuple) else [restrictions]
    rules, opaque, place = [], [], f"{PLACE}: restrictions"
    for each in listed if restrictions is not None else ():
        if isinstance(each, str):
            try:
                rules.append(Expression(each, knobs, place).text)
            except InputError:
                if not (function := _as_function(each, knobs)):
                    raise
                opaque.append(function)
        elif not callable(each) or hasattr(each, "preProcess"):  # python-constraint's classes.
            raise InputError(f"{place}: {each!r:.60} is not supported. Give text or a function.")
        elif tree := _translated(each, knobs):
            rules.append(ast.unparse(tree))
        else:
            opaque.append(_taking_a_config(each, knobs))
    table = _table(lambda config: all(each(config) for each in opaque), knobs, place)
    allowed = [config for config, holds in table if holds]
    if not allowed:
        raise InputError(f"{place}: no config meets them all. Loosen one.")
    if (is_binding := len(allowed) < len(table)) and len(allowed) > MAX_CONFIGS:
        raise InputError(
            f"{place}: a function allows {len(allowed):,} combinations of "
            f"{', '.join(allowed[0])}, and {MAX_CONFIGS:,} can be listed. {_AS_TEXT}"
        )
    return rules, allowed if is_binding else None


def _as_function(text: str, knobs: Menus) -> Function | None:
    """Text with calls or with `p["name"]`, which only Python can evaluate. None for a mistake."""
    try:
        nodes = list(ast.walk(tree := ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError):
        return None
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    own = {node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
    needs_python = any(isinstance(node, ast.Call | ast.Subscript) for node in nodes)
    if not needs_python or names - own - {*knobs, *_IN_TEXT, "p"}:
        return None
    code, read = compile(tree, "<restriction>", "eval"), names & knobs.keys()
    # The text is the calling program's own, and runs only in its process.
    return lambda p: eval(code, _IN_TEXT | {"p": p} | {name: p[name] for name in read})  # noqa: S307


def macros_of(defines: Any, knobs: Menus) -> dict[str, Any]:
    """Text is left to the preprocessor, which has the knobs as macros."""
    macros = {}
    for name, given in plain_mapping(defines, f"{PLACE}: defines", '{"TILE": 4}').items():
        tree = _translated(given, knobs) if callable(given) else _constant(given)
        text = tree and ast.unparse(tree)
        if not text or (name in knobs and text.strip("'") != name):
            raise InputError(
                f"{PLACE}: defines[{name!r}]: is not supported. Give a number, text or a function "
                "of plain arithmetic, under a name that no knob has."
            )
        macros[name] = text
    return {name: text for name, text in macros.items() if name not in knobs}


def sizes_of(given: Any, knobs: Menus, key: str) -> list[int | str]:
    """One size or several, from a number, text, a function or a list of them."""
    place = f"{PLACE}: {key}"
    if isinstance(given, str):
        text = Expression(given, knobs, place).text
        return [f"floor({text})" if "/" in text.replace("//", "") or "." in text else text]
    if callable(given):
        return list(_sizes_of_function(given, knobs, place))
    if isinstance(given, Iterable):
        return [size for each in given for size in sizes_of(each, knobs, key)]
    if not isinstance(given, Real) or not 0 <= float(given) < 2**62 or given % 1:
        raise InputError(
            f"{place}: should have whole numbers, text or a function, not {given!r:.60}."
        )
    return [int(plain(given))]


def _sizes_of_function(function: Function, knobs: Menus, place: str) -> Iterator[str]:
    tree = _translated(function, knobs)
    parts = tree.elts if isinstance(tree, ast.Tuple | ast.List) else [tree] if tree else []
    nodes = (node for part in parts for node in ast.walk(part))
    if parts and not any(isinstance(node, ast.Tuple | ast.List) for node in nodes):
        yield from map(ast.unparse, parts)
        return
    axes: dict[int, dict[float, list[list[Value]]]] = {}
    for config, result in _table(_taking_a_config(function, knobs), knobs, place):
        for axis, size in enumerate(result if isinstance(result, Iterable) else [result]):
            if not isinstance(size, Real) or not math.isfinite(size):
                raise InputError(f"{place}: gives {result!r:.60} at {label_of(config)}: no size.")
            axes.setdefault(axis, {}).setdefault(plain(size), []).append(list(config.values()))
    for cases in axes.values():
        *first, last = cases
        tests = [f"{size} if [{', '.join(config)}] in {cases[size]} else " for size in first]
        if len(text := f"{''.join(tests)}{last}") > MAX_TABLE_CHARACTERS:
            raise InputError(f"{place}: the function has too many cases to list. {_AS_TEXT}")
        yield text


class _Reads(Mapping[str, Value]):
    """A config that notes which knobs are read."""

    def __init__(self, config: Config, read: set[str]) -> None:
        self._config, self._read = config, read

    def __getitem__(self, name: str) -> Value:
        self._read.update({name} & self._config.keys())
        return self._config[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._config)

    def __len__(self) -> int:
        return len(self._config)


def _table(function: Function, knobs: Menus, place: str) -> list[tuple[Config, Any]]:
    """Its result for each combination of the knobs that it reads. A division by zero is False."""
    firsts, read = {name: values[0] for name, values in knobs.items()}, set[str]()
    while True:
        names, table = [name for name in knobs if name in read], []
        if (count := math.prod(len(knobs[name]) for name in names)) > MAX_CALLS:
            raise InputError(
                f"{place}: a function would be called for {count:,} combinations of "
                f"{', '.join(names)}, and the limit is {MAX_CALLS:,}. {_AS_TEXT}"
            )
        for values in product(*(knobs[name] for name in names)):
            config = dict(zip(names, values, strict=True))
            try:
                table.append((config, function(_Reads(firsts | config, read))))
            except ZeroDivisionError:
                table.append((config, False))
            except Exception as error:
                is_typo = isinstance(error, KeyError) and error.args
                remedy = suggestion(str(error.args[0]), knobs) if is_typo else "Fix it."
                raise InputError(
                    f"{place}: a function raised {error!r} at {label_of(firsts | config)}. {remedy}"
                ) from error
            if len(read) > len(names):
                break
        else:
            return table


def _knobs_taken(function: Function, knobs: Menus) -> list[str] | None:
    """The knob of each parameter. None if it takes them all as one dict."""
    parameters = inspect.signature(function).parameters.values()
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return list(knobs)
    names = [each.name for each in parameters if each.default is each.empty or each.name in knobs]
    if set(names) <= set(knobs):
        return names
    return None if len(names) == 1 else list(knobs)


def _taking_a_config(function: Function, knobs: Menus) -> Function:
    if (names := _knobs_taken(function, knobs)) is None:
        return function
    return lambda config: function(*(config[name] for name in names))


class _NotPlain(Exception):
    pass


def _translated(function: Function, knobs: Menus) -> ast.expr | None:
    """The function as an expression of the knobs, if it can be one."""
    if not inspect.isfunction(function):
        return None
    with suppress(_NotPlain, InputError, ValueError):
        node, names = function_node(function), _knobs_taken(function, knobs)
        outer = inspect.getclosurevars(function)
        constants = {k: _constant(v) for k, v in {**outer.globals, **outer.nonlocals}.items()}
        parameters = [each.arg for each in node.args.args]
        if function.__defaults__ or len(parameters) != (1 if names is None else len(names)):
            return None
        scope = {name: ast.Name(name) for name in ("abs", "min", "max")} | constants
        scope |= zip(parameters, map(ast.Name, [_CONFIG] if names is None else names), strict=True)
        body = node.body if isinstance(node.body, list) else [ast.Return(node.body)]
        tree = _value_of(body, scope)
        Expression(ast.unparse(tree), knobs, PLACE)
        return tree
    return None


def _constant(value: Any) -> ast.expr | None:
    return ast.parse(repr(v), mode="eval").body if isinstance(v := plain(value), Value) else None


def _value_of(body: Sequence[ast.stmt], scope: _Scope) -> ast.expr:
    match body:
        case [ast.Return(value=ast.expr() as value), *_]:
            return _inlined(value, scope)
        case [ast.Assign(targets=[ast.Name(id=name)], value=value), *rest]:
            return _value_of(rest, {**scope, name: _inlined(value, scope)})
        case [ast.If(test=test, body=then, orelse=otherwise), *rest]:
            branches = (_value_of([*each, *rest], scope) for each in (then, otherwise))
            return _bounded(ast.IfExp(_inlined(test, scope), *branches))
        case [ast.Expr(value=ast.Constant()), *rest]:
            return _value_of(rest, scope)
    raise _NotPlain


def _inlined(tree: ast.expr, scope: _Scope) -> ast.expr:
    class Inliner(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if (value := scope.get(node.id)) is None:
                raise _NotPlain
            return value

        def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
            match self.visit(node.value), self.visit(node.slice):
                case ast.Name(id=name), ast.Constant(value=str(knob)) if name == _CONFIG:
                    if knob.isidentifier():
                        return ast.Name(knob)
            raise _NotPlain

    return _bounded(Inliner().visit(deepcopy(tree)))


def _bounded(tree: ast.expr) -> ast.expr:
    if len(ast.unparse(tree)) > MAX_CHARACTERS:
        raise _NotPlain
    return tree
