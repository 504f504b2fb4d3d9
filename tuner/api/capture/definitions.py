"""Finds the source of a function or class, and the names that it takes from outside."""

import ast
import copy
import inspect
import linecache
import symtable
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

from tuner.core.errors import InputError

Function = ast.FunctionDef | ast.Lambda


def function_node(function: FunctionType) -> Function:
    """A copy of its syntax tree. `inspect` cannot tell apart two lambdas on one line."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    found = [node for node in _functions(text) if _is_of(node, code)]
    if not found:
        raise InputError(
            f"the source of {function.__qualname__} cannot be read. Define it in a file or a "
            "notebook's cell, and restart the program after an edit."
        )
    return copy.deepcopy(found[-1])


def class_node(kind: type) -> ast.ClassDef:
    try:
        node = ast.parse(f"if 1:\n {inspect.getsource(kind).replace(chr(10), chr(10) + ' ')}")
    except (OSError, TypeError):
        raise InputError(f"the source of {kind.__qualname__} cannot be read.") from None
    return next(each for each in ast.walk(node) if isinstance(each, ast.ClassDef))


def outer_names(node: ast.AST) -> list[str]:
    """The names that the code reads and does not bind, builtins included."""
    outer = (each for each in _symbols(node) if each.is_global() and each.is_referenced())
    return sorted({each.get_name() for each in outer})


def local_names(node: ast.AST) -> set[str]:
    """The names that the code binds in any of its functions."""
    return {each.get_name() for each in _symbols(node) if not each.is_global()}


def _symbols(node: ast.AST) -> Iterator[symtable.Symbol]:
    tables = [symtable.symtable(ast.unparse(node), "kernel", "exec")]
    for table in tables:  # The list grows as inner scopes are found.
        tables += table.get_children()
        yield from table.get_symbols()


@lru_cache(maxsize=16)
def _functions(text: str) -> list[Function]:
    """Outer ones come first."""
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Function)]
    except SyntaxError:
        return []


def _is_of(node: Function, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    steps = [each for each in code.co_positions() if each[3]]
    inside = (start <= (line or 0, column or 0) <= end for line, _, column, _ in steps)
    return (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno) and all(inside)
