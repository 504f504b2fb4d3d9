"""Follows Python's statements on paper, to learn a file's lists, sizes and grids.

It knows constants, containers, loops, the file's own functions and `values.FUNCTIONS`. Nothing
is imported or run. A statement that needs more leaves the names that it changes unknown.
"""

import ast
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tuner.interop.drafting.python.values import (
    FUNCTIONS,
    UNKNOWN,
    Array,
    Extents,
    Imported,
    Symbol,
    TritonConfig,
    Unknown,
    allocated,
    item,
    items,
    operate,
)

MAX_STEPS = 300_000
MAX_DEPTH = 10
Scope = ChainMap[str, Any]
_A, _B = ast.Name("a"), ast.Name("b")
_METHODS: dict[type, tuple[str, ...]] = {
    list: ("append", "extend"),
    dict: ("items", "keys", "values", "get", "update", "copy"),
}
_ASKS_FOR_CUDA = re.compile(r"is_(cuda|nvidia)|== 'cuda'|cuda\.is_available")
# What an operation on values of the wrong kind raises.
_FAILURES = Unknown, TypeError, ValueError, LookupError, AttributeError, OverflowError


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope


class _Jump(Exception):
    """A `return`, `continue` or `break`: its statement, and any value."""


class Reader:
    """`guesses` has the conditions that it had to decide, and `equal` the sizes said to be equal.

    `names` has the first name under which each symbol was kept.
    """

    def __init__(self) -> None:
        self.guesses: dict[str, bool] = {}
        self.equal: list[tuple[str, str]] = []
        self.names: dict[str, str] = {}
        self._steps = self._depth = 0

    def run_until(self, body: Sequence[ast.stmt], goal: ast.AST, scope: Scope) -> None:
        """Follows the statements before `goal`, and enters whichever blocks hold it."""
        for statement in body:
            if statement is goal:
                return
            if holds(statement, goal):
                for name in "body", "orelse":
                    if any(holds(each, goal) for each in getattr(statement, name, [])):
                        self.run_until(getattr(statement, name), goal, scope)
                return
            with suppress(_Jump):
                self._run([statement], scope)
            self._steps = 0

    def known(self, node: ast.expr, scope: Scope) -> Any:
        """The expression's value, or `UNKNOWN`."""
        try:
            return self._value(node, scope)
        except _FAILURES:
            return UNKNOWN

    def arguments(self, call: ast.Call, scope: Scope) -> tuple[list[Any], dict[str, Any]]:
        """A call's arguments. It stops at a `*` whose length is unknown."""
        args: list[Any] = []
        for arg in call.args:
            if not isinstance(arg, ast.Starred):
                args.append(self.known(arg, scope))
            elif isinstance(values := self.known(arg.value, scope), list | tuple):
                args += items(values)
            else:
                break
        keywords: dict[Any, Any] = {}
        for each in call.keywords:
            value = self.known(each.value, scope)
            keywords |= value if not each.arg and isinstance(value, dict) else {each.arg: value}
        return args, keywords

    def apply(self, function: Function, *args: Any, **keywords: Any) -> Any:
        node, outer = function.node, function.scope
        names = parameters_of(node.args)
        local = dict.fromkeys(names, UNKNOWN) | self.defaults(node.args, outer)
        scope = outer.new_child(local | dict(zip(names, args, strict=False)) | keywords)
        self._depth += 1
        try:
            if self._depth > MAX_DEPTH:
                return UNKNOWN
            if isinstance(node, ast.Lambda):
                return self.known(node.body, scope)
            self._run(node.body, scope)
        except _Jump as jump:
            return jump.args[1]
        finally:
            self._depth -= 1
        return None

    def defaults(self, args: ast.arguments, scope: Scope) -> dict[str, Any]:
        positional = zip([*args.posonlyargs, *args.args][::-1], args.defaults[::-1], strict=False)
        pairs = [*list(positional)[::-1], *zip(args.kwonlyargs, args.kw_defaults, strict=True)]
        return {arg.arg: self.known(value, scope) for arg, value in pairs if value}

    def _run(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in body:
            try:
                self._statement(statement, scope)
            except _FAILURES:
                _forget(statement, scope)

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Import(names):
                for alias in names:
                    root = alias.name.partition(".")[0]
                    scope[alias.asname or root] = Imported(alias.name if alias.asname else root)
            case ast.ImportFrom(module, names):
                for alias in names:
                    scope[alias.asname or alias.name] = Imported(f"{module}.{alias.name}")
            case ast.FunctionDef(name):
                scope[name] = Function(node, scope)
            case ast.Assign(targets, value):
                result = self._value(value, scope)
                for each in targets:
                    self._bind(each, result, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._bind(target, self._value(value, scope), scope)
            case ast.AugAssign(target, op, value):
                self._bind(target, self._value(ast.BinOp(target, op, value), scope), scope)
            case ast.Expr(value):
                self._value(value, scope)
            case ast.Assert(test):
                self._note_equal(test, scope)
            case ast.If(_, [ast.Raise()], []):
                pass
            case ast.If(test, body, orelse):
                self._run(body if self._truth(test, scope) else orelse, scope)
            case ast.For(loop_target, values, body):
                for each in items(self._value(values, scope)):
                    self._count()
                    self._bind(loop_target, each, scope)
                    try:
                        self._run(body, scope)
                    except _Jump as jump:
                        if isinstance(jump.args[0], ast.Return):
                            raise
                        if isinstance(jump.args[0], ast.Break):
                            break
            case ast.With(body=body) | ast.Try(body=body):
                self._run(body, scope)
            case ast.Return(returned):
                raise _Jump(node, returned and self.known(returned, scope))
            case ast.Continue() | ast.Break():
                raise _Jump(node, None)
            case _:
                raise Unknown

    def _bind(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                if isinstance(value, Symbol):
                    self.names.setdefault(value.text, name)
                scope[name] = value
            case ast.Tuple(parts) | ast.List(parts):
                is_shape = isinstance(value, Extents)
                values = value.need(len(parts)) if is_shape else items(value)
                for part, each in zip(parts, values, strict=True):
                    # `M, K = a.shape` and then `K, N = b.shape` say that the two K are equal.
                    if is_shape and isinstance(part, ast.Name) and part.id != "_":
                        self._equate(scope.get(part.id), each)
                    self._bind(part, each, scope)
            case ast.Subscript(holder, index):
                self._value(holder, scope)[self._value(index, scope)] = value
            case _:
                raise Unknown

    def _note_equal(self, test: ast.expr, scope: Scope) -> None:
        for node in test.values if isinstance(test, ast.BoolOp) else [test]:
            if isinstance(node, ast.Compare) and all(isinstance(op, ast.Eq) for op in node.ops):
                for other in node.comparators:
                    self._equate(self.known(node.left, scope), self.known(other, scope))

    def _equate(self, left: Any, right: Any) -> None:
        if isinstance(left, Symbol) and isinstance(right, Symbol):
            self.equal.append((left.text, right.text))
        elif isinstance(left, list | tuple) and isinstance(right, list | tuple):
            for one, other in (left, right), (right, left):
                if isinstance(one, Extents):
                    one.need(len(other))
            for pair in zip(left, right, strict=False):
                self._equate(*pair)

    def _truth(self, test: ast.expr, scope: Scope, usual: bool = False) -> bool:
        """An open condition is taken as true if it asks for CUDA, and else as `usual`."""
        match test:
            case ast.UnaryOp(ast.Not(), inner):
                return not self._truth(inner, scope)
            case ast.BoolOp(op, parts):
                return (all if isinstance(op, ast.And) else any)(
                    self._truth(p, scope) for p in parts
                )
        value = self.known(test, scope)
        if value is not UNKNOWN and not isinstance(value, Symbol | Imported | Array):
            return bool(value)
        self._count()
        text = ast.unparse(test)
        return self.guesses.setdefault(text, usual or bool(_ASKS_FOR_CUDA.search(text)))

    def _count(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise Unknown

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        self._count()
        if (value := self._evaluate(node, scope)) is UNKNOWN:
            raise Unknown
        return value

    def _evaluate(self, node: ast.expr, scope: Scope) -> Any:
        def of(child: ast.expr) -> Any:
            return self._value(child, scope)

        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return scope.get(name, Imported(name))
            case ast.Attribute(holder, name):
                if isinstance(value := of(holder), Imported):
                    return Imported(f"{value.name}.{name}")
                if isinstance(value, TritonConfig):
                    return ({"kwargs": value.kwargs, "num_warps": 4} | value.options)[name]
                return value.attribute(name)
            case ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
                lists = (
                    items(of(p.value)) if isinstance(p, ast.Starred) else [of(p)] for p in parts
                )
                return items([each for values in lists for each in values])
            case ast.Dict(keys, values):
                parts_of = zip(keys, values, strict=True)
                dicts = ({of(key): of(value)} if key else of(value) for key, value in parts_of)
                return {key: value for each in dicts for key, value in each.items()}
            case ast.ListComp(element, loops) | ast.GeneratorExp(element, loops):
                return [self._value(element, inner) for inner in self._scopes(loops, scope)]
            case ast.DictComp(key, value, loops):
                scopes = self._scopes(loops, scope)
                return {self._value(key, inner): self._value(value, inner) for inner in scopes}
            case ast.Subscript(holder, index):
                return item(of(holder), of(index))
            case ast.Slice(lower, upper, step):
                return slice(*(each and of(each) for each in (lower, upper, step)))
            case ast.Lambda():
                return Function(node, scope)
            case ast.IfExp(test, body, orelse):
                if isinstance(condition := self.known(test, scope), Symbol):
                    return operate("a if b else c", of(body), condition, of(orelse))
                return of(body if self._truth(test, scope) else orelse)
            case ast.BoolOp(op, parts):
                value = of(parts[0])
                for part in parts[1:]:
                    if isinstance(value, Symbol):
                        value = operate(ast.unparse(ast.BoolOp(op, [_A, _B])), value, of(part))
                    elif bool(value) == isinstance(op, ast.And):
                        value = of(part)
                return value
            case ast.UnaryOp(sign, operand):
                return operate(ast.unparse(ast.UnaryOp(sign, _A)), of(operand))
            case ast.BinOp(left, operator, right):
                a, b = of(left), of(right)
                if isinstance(a, list | tuple) and isinstance(operator, ast.Add):
                    return items([*a, *items(b)])
                if arrays := [each for each in (a, b) if isinstance(each, Array)]:
                    return UNKNOWN if arrays[1:] else Array(arrays[0].extents, arrays[0].dtype)
                if isinstance(a, dict) and isinstance(operator, ast.BitOr):
                    return a | b
                return operate(ast.unparse(ast.BinOp(_A, operator, _B)), a, b)
            case ast.Compare(left, [ast.Is() | ast.IsNot() as kind], [ast.Constant(constant)]):
                return (of(left) is constant) == isinstance(kind, ast.Is)
            case ast.Compare(left, [ast.In() | ast.NotIn() as among], [right]):
                found = [operate("a == b", of(left), each) for each in items(of(right))]
                return (
                    UNKNOWN if Symbol in map(type, found) else any(found) == (type(among) is ast.In)
                )
            case ast.Compare(left, [comparison], [right]):
                return operate(
                    ast.unparse(ast.Compare(_A, [comparison], [_B])), of(left), of(right)
                )
            case ast.Compare(left, [first, *ops], [middle, *rest]):
                halves = [ast.Compare(left, [first], [middle]), ast.Compare(middle, ops, rest)]
                return of(ast.BoolOp(ast.And(), [*halves]))
            case ast.Call():
                return self._call(node, scope)
        raise Unknown

    def _scopes(self, loops: Sequence[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        if not loops:
            yield scope
            return
        for value in items(self._value(loops[0].iter, scope)):
            self._count()
            self._bind(loops[0].target, value, inner := scope.new_child())
            if all(self._truth(condition, inner, usual=True) for condition in loops[0].ifs):
                yield from self._scopes(loops[1:], inner)

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        args, keywords = self.arguments(node, scope)
        if isinstance(node.func, ast.Attribute):
            holder, name = self._value(node.func.value, scope), node.func.attr
            if isinstance(holder, Array):
                return holder.call(name, args, keywords)
            if name in _METHODS.get(type(holder), ()):
                items(holder)  # Refuses one that has grown too long.
                args = [items(args[0])] if name == "extend" else args
                result = getattr(holder, name)(*args, **keywords)
                return list(result) if name in ("items", "keys", "values") else result
        match self._value(node.func, scope), args:
            case Function() as function, _:
                return self.apply(function, *args, **keywords)
            case Imported("filter"), [Function() as function, values]:
                verdicts = [(each, self.apply(function, each)) for each in items(values)]
                return [each for each, keep in verdicts if operate("not not a", keep)]
            case Imported(name), _ if name.startswith("torch."):
                return allocated(name.removeprefix("torch."), args, keywords, "float32")
            case Imported(name), _:
                return FUNCTIONS[name](*args, **keywords)
        raise Unknown


def _forget(statement: ast.stmt, scope: Scope) -> None:
    """Makes unknown what the statement may have assigned, or changed through a method."""
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Store()):
                scope[name] = UNKNOWN
            case ast.Call(ast.Attribute(ast.Name(name))) | ast.Subscript(
                ast.Name(name), _, ast.Store()
            ):
                if type(changed := scope.get(name)) is list:  # In place, for its other names.
                    changed.append(UNKNOWN)
                elif type(changed) is dict:
                    changed[UNKNOWN] = UNKNOWN


def holds(node: ast.AST, inner: ast.AST) -> bool:
    return any(each is inner for each in ast.walk(node))


def parameters_of(args: ast.arguments) -> list[str]:
    return [arg.arg for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs)]


def names_in(node: ast.AST) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
