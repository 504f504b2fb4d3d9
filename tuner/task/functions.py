"""What a task's Python functions take, read from their source without running it."""

import ast
from dataclasses import dataclass

from tuner.task.files import parse_module


@dataclass(frozen=True)
class Parameters:
    """`needed` have no default. With `takes_any`, it has `**kwargs` or is no plain function."""

    names: frozenset[str] = frozenset()
    needed: frozenset[str] = frozenset()
    takes_any: bool = False


def parameters_of(source: bytes, function: str, place: str) -> Parameters:
    for node in reversed(parse_module(source, place).body):
        if isinstance(node, ast.FunctionDef) and node.name == function:
            own = node.args
            needed = own.args[: len(own.args) - len(own.defaults)]
            needed += [
                a for a, given in zip(own.kwonlyargs, own.kw_defaults, strict=True) if not given
            ]
            names = frozenset(each.arg for each in [*own.args, *own.kwonlyargs])
            return Parameters(names, frozenset(each.arg for each in needed), bool(own.kwarg))
    return Parameters(takes_any=True)
