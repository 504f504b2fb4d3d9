"""The evaluator for rules, bans and sizes. It compiles a small subset of Python to closures."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, lru_cache
from typing import Any, Protocol

from tuner.core.config import Value, label_of
from tuner.core.errors import InputError, suggestion
from tuner.space.bounds import RISING_FUNCTIONS, Spans, bounded, lowest

MAX_CHARACTERS = 2000
MAX_DEPTH = 100
MAX_INTEGER_BITS = 256

Scope = Mapping[str, Value]
_Node = Callable[[Scope], Any]


class Undefined(InputError):
    """An expression has no value, for example because it divides by zero."""


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and exponent > MAX_INTEGER_BITS:
        raise OverflowError
    result = base**exponent
    if isinstance(result, complex):
        raise ValueError("a fractional power of a negative number")
    return result


def _shift_left(number: Any, bits: Any) -> Any:
    if bits > MAX_INTEGER_BITS:
        raise OverflowError
    return number << bits


_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.LShift: _shift_left,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_UNARY: dict[type[ast.AST], Callable[[Any], Any]] = {
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"abs": abs, **RISING_FUNCTIONS}
_BOOLEANS = {"true": True, "false": False}
_TYPOS = (
    (r"&&|\bAND\b", "Write 'and' for {!r}."),
    (r"\|\||\bOR\b", "Write 'or' for {!r}."),
    ("[\u2018\u2019\u201c\u201d]", "Write straight quotes."),
    ("\u00a0", "Write plain spaces for the no-break ones."),
    (r"!(?!=)|\bNOT\b", "Write 'not' for {!r}."),
    ("=>|\u2265", "Write '>=' for {!r}."),
    ("=<|\u2264", "Write '<=' for {!r}."),
    ("<>|\u2260", "Write '!=' for {!r}."),
    ("(?<![=!<>])=(?![=<>])|===", "Write '==' to compare."),
)


class Expression:
    """A checked expression over the known names.

    `place` starts each of its error messages. `truth(spans)` says whether it holds, if that is the
    same over those spans of its names. `reason` describes a config for which it does not hold.
    """

    def __init__(self, text: str, known: Collection[str], place: str, reason: str = "") -> None:
        self.text = text
        self.reason = reason or f"breaks {text}"
        self.place = place
        self.names: set[str] = set()
        self._known = known
        tree = self._parse()
        self._root = self._compile(tree, depth=0)
        self.truth = bounded(tree)
        self._tree = tree

    @cached_property
    def lowest(self) -> Callable[[Spans], float | None]:
        """Gives a lower bound of its value over spans of its names, or None."""
        return lowest(self._tree)

    @cached_property
    def parts(self) -> list["Expression"]:
        """The operands of its `and`, or else itself."""
        if not (isinstance(self._tree, ast.BoolOp) and isinstance(self._tree.op, ast.And)):
            return [self]
        line, known = self._line.encode(), tuple(self._known)
        texts = (line[each.col_offset : each.end_col_offset].decode() for each in self._tree.values)
        return [shared_expression(text, known, "") for text in texts]

    def holds(self, scope: Scope, inactive: bool = False) -> bool:
        """Whether it is true. False if it is undefined; `inactive` if it needs an inactive knob."""
        try:
            return bool(self(scope))
        except Undefined:
            return False
        except KeyError:
            return inactive

    def __call__(self, scope: Scope) -> Any:
        try:
            return self._root(scope)
        except OverflowError:
            limit = f"gives a number of over {MAX_INTEGER_BITS} bits"
            raise InputError(self._failure(scope, limit)) from None
        except (ZeroDivisionError, ValueError) as error:
            raise Undefined(self._failure(scope, f"has no value ({error})")) from None
        except TypeError as error:
            raise InputError(self._failure(scope, f"mixes types ({error})")) from None

    def _failure(self, scope: Scope, what: str) -> str:
        values = label_of({name: scope[name] for name in sorted(self.names) if name in scope})
        return f"{self.place}: {self.text!r} {what}{f' at {values}' if values else ''}."

    def _parse(self) -> ast.expr:
        if len(self.text) > MAX_CHARACTERS:
            raise InputError(f"{self.place}: longer than {MAX_CHARACTERS} characters. Split it.")
        line = self._line = " ".join(self.text.splitlines()).strip()
        try:
            tree = ast.parse(line, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InputError(f"{self.place}: cannot read {self.text!r}. {self._remedy()}") from None
        if _joins_comparisons_by_bits(tree, line.encode()):
            raise InputError(
                f"{self.place}: in {self.text!r}, '&' and '|' bind before the comparisons do. "
                "Write 'and' and 'or', or add parentheses."
            )
        return tree

    def _remedy(self) -> str:
        typos = ((re.search(pattern, self.text), remedy) for pattern, remedy in _TYPOS)
        found = [remedy.format(typo[0]) for typo, remedy in typos if typo]
        return " ".join(found) or "Write it as in Python, such as 'BLOCK % UNROLL == 0'."

    def _compile(self, node: ast.expr, depth: int) -> _Node:
        if depth > MAX_DEPTH:
            raise InputError(f"{self.place}: nested over {MAX_DEPTH} deep. Split it.")

        def each(*nodes: ast.expr) -> list[_Node]:
            return [self._compile(child, depth + 1) for child in nodes]

        match node:
            case ast.Constant(value=bool() | int() | float() | str() as constant):
                return lambda scope: constant
            case ast.Name(id=name) if name in self._known:
                self.names.add(name)
                return operator.itemgetter(name)
            case ast.Name(id=name) if name in _BOOLEANS:
                return lambda scope: _BOOLEANS[name]
            case ast.Name(id=name):
                remedy = suggestion(name, self._known)
                raise InputError(f"{self.place}: unknown name {name!r}. {remedy}")
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                parts = each(*items)
                return lambda scope: [part(scope) for part in parts]
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _UNARY:
                apply, (inner,) = _UNARY[type(sign)], each(operand)
                return lambda scope: apply(inner(scope))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return _arithmetic(_ARITHMETIC[type(op)], *each(left, right))
            case ast.BoolOp(op=joint, values=values):
                return _logic(isinstance(joint, ast.Or), each(*values))
            case ast.Compare(left=left, ops=ops, comparators=others) if all(
                type(link) in _COMPARISONS for link in ops
            ):
                return _chain([_COMPARISONS[type(link)] for link in ops], each(left, *others))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                condition, then, otherwise = each(test, body, orelse)
                return lambda scope: then(scope) if condition(scope) else otherwise(scope)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
                function, parts = _FUNCTIONS[name], each(*args)
                return lambda scope: function(*(part(scope) for part in parts))
        raise InputError(
            f"{self.place}: {ast.unparse(node)!r} is not allowed. Use names, numbers, arithmetic, "
            f"comparisons, and, or, not, in, and the functions {', '.join(_FUNCTIONS)}."
        )


@lru_cache(maxsize=8192)
def shared_expression(text: str, known: tuple[str, ...], place: str) -> Expression:
    """An expression that is compiled once for all the shapes of a task."""
    return Expression(text, known, place)


def _joins_comparisons_by_bits(tree: ast.expr, line: bytes) -> bool:
    """Finds `A == 2 | B == 2`, which is an "or" in C but a chained comparison in Python."""
    return any(
        isinstance(middle, ast.BinOp)
        and isinstance(middle.op, ast.BitAnd | ast.BitOr)
        and not line[: middle.col_offset].rstrip().endswith(b"(")
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare)
        for middle in node.comparators[:-1]
    )


def _arithmetic(apply: Callable[[Any, Any], Any], left: _Node, right: _Node) -> _Node:
    def evaluate(scope: Scope) -> Any:
        a, b = left(scope), right(scope)
        # On text and lists, *, + and % could build values of any size.
        if isinstance(a, str | list) or isinstance(b, str | list):
            raise TypeError("arithmetic needs numbers")
        result = apply(a, b)
        if isinstance(result, int) and result.bit_length() > MAX_INTEGER_BITS:
            raise OverflowError
        return result

    return evaluate


def _logic(stop_at: bool, parts: list[_Node]) -> _Node:
    def evaluate(scope: Scope) -> Any:
        inactive = None
        for part in parts:
            try:
                if bool(value := part(scope)) is stop_at:
                    return value
            except KeyError as error:
                inactive = error  # A later part may still decide the result.
        if inactive:
            raise inactive
        return value

    return evaluate


def _chain(links: list[Callable[[Any, Any], Any]], parts: list[_Node]) -> _Node:
    steps = list(zip([None, *links], parts, strict=True))

    def evaluate(scope: Scope) -> bool:
        left, inactive = None, None
        for link, part in steps:
            try:
                right = part(scope)
            except KeyError as error:
                right, inactive = None, error
            if link and left is not None and right is not None and not link(left, right):
                return False
            left = right
        if inactive:
            raise inactive
        return True

    return evaluate


class Exclusion:
    """A ban as a rule: it holds unless `where` matches, which needs all its knobs active."""

    def __init__(self, where: Expression) -> None:
        self.where = where
        self.text = f"not ({where.text})"
        self.reason = f"banned: {where.text}"
        self.place = where.place
        self.names = where.names

    def holds(self, scope: Scope, inactive: bool = True) -> bool:
        try:
            return not (self.names <= scope.keys() and self.where.holds(scope))
        except InputError:
            return True  # An edit of the task has given a knob values of another type.

    def truth(self, spans: Spans) -> bool | None:
        matches = self.where.truth(spans) if all(map(spans.get, self.names)) else None
        return None if matches is None else not matches


class Rule(Protocol):
    """A condition on the configs of a space, such as an `Expression` or an `Exclusion`."""

    text: str
    place: str
    reason: str
    names: set[str]

    def holds(self, scope: Scope, inactive: bool = ...) -> bool: ...

    @property
    def truth(self) -> Callable[[Spans], bool | None]: ...
