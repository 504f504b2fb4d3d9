"""The lists of a T1 file, which are Python's text. They are read as a tree, and never run."""

import ast
from collections.abc import Iterator
from itertools import islice

from tuner.core.config import Value
from tuner.core.errors import InputError
from tuner.space.expression import MAX_CHARACTERS, Expression, Scope

MAX_VALUES = 100_000


def values_in(text: str, place: str) -> list[Value]:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        values = list(islice(_Reader(place).items(tree, {}), MAX_VALUES))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        remedy = "Write straight quotes." if "\u201c" in text or "\u2018" in text else ""
        raise InputError(
            f"{place}: cannot read {text[:MAX_CHARACTERS]!r}. "
            + (remedy or "Write a list, such as [1, 2, 4].")
        ) from None
    return list({(type(value), value): value for value in values}.values())


class _Reader:
    def __init__(self, place: str) -> None:
        self._place = place
        self._steps = 0

    def items(self, node: ast.expr, scope: Scope) -> Iterator[Value]:
        match node:
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                for item in items:
                    if isinstance(item, ast.Starred):
                        yield from self.items(item.value, scope)
                    else:
                        yield self._value(item, scope)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                yield from self.items(left, scope)
                yield from self.items(right, scope)
            case ast.Call(func=ast.Name(id="list" | "tuple"), args=[inner], keywords=[]):
                yield from self.items(inner, scope)
            case ast.Call(func=ast.Name(id="range"), args=[_, *more] as args, keywords=[]):
                numbers = [n for a in args if isinstance(n := self._value(a, scope), int)]
                if len(numbers) < len(args) or len(more) > 2:
                    raise ValueError("a range takes up to three whole numbers")
                for number in range(*numbers):
                    self._count()
                    yield number
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
                for inner_scope in self._scopes(node.generators, scope):
                    yield self._value(node.elt, inner_scope)
            case _:
                raise InputError(
                    f"{self._place}: {ast.unparse(node)!r} is not allowed. Use lists, range(), + "
                    "and comprehensions, or write the values out."
                )

    def _scopes(self, loops: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        if not loops:
            yield scope
            return
        if not isinstance(target := loops[0].target, ast.Name):
            raise ValueError("a loop has one variable")
        for value in self.items(loops[0].iter, scope):
            inner = {**scope, target.id: value}
            if all(self._value(condition, inner) for condition in loops[0].ifs):
                yield from self._scopes(loops[1:], inner)

    def _value(self, node: ast.expr, scope: Scope) -> Value:
        self._count()
        value = Expression(ast.unparse(node), scope, self._place)(scope)
        if not isinstance(value, Value):
            raise InputError(f"{self._place}: {value!r} is not a number, a text or a truth.")
        return value

    def _count(self) -> None:
        self._steps += 1
        if self._steps > MAX_VALUES:
            raise InputError(f"{self._place}: it takes over {MAX_VALUES:,} steps. Shorten it.")
