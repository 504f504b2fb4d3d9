"""Interval arithmetic: bounds on an expression whose names are only known to lie in a span.

The bounds are never too tight, so a rule that is false by its bounds is false for all values, and
one that is true by them holds for all.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import pairwise
from typing import Any

from tuner.core.config import Value

Span = tuple[Any, Any]
"""The lowest and highest value. A boolean is 0 or 1, and text has a span only if it is known.

A name's span has two integers only if all its values are integers.
"""

Spans = Mapping[str, Span | None]
_Node = Callable[[Spans], Span | None]

_EITHER = (0, 1)
_MAX_EXPONENT = 256
# Each is monotonic in either argument while the other is fixed, so its extremes are at corners.
_MONOTONIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
RISING_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "ceil": math.ceil,
    "floor": math.floor,
    "log2": math.log2,
}


def point(value: Value) -> Span:
    return value, value


def bounded(tree: ast.expr) -> Callable[[Spans], bool | None]:
    """Compiles a test that gives the expression's truth if that is the same over the spans.

    The test returns None otherwise. A span of None means any value, or no value.
    """
    root, has_value = _compile(tree), cache(partial(_has_value, tree))

    def truth(spans: Spans) -> bool | None:
        try:
            low, high = _truth(root(spans))
            # `1 / A > 0 or B > 0` has no value at A=0, whatever the bounds of its second part.
            if low and not has_value()(spans):
                return None
        except (ArithmeticError, TypeError, ValueError):
            return None
        return bool(low) if low == high else None

    return truth


def _has_value(node: ast.expr) -> Callable[[Spans], bool]:
    """Compiles a test that is true only if no values within the spans leave the node undefined."""
    inner = [_has_value(each) for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
    match node:
        case ast.BoolOp(op=joint, values=values):
            decisive = point(int(isinstance(joint, ast.Or)))
            parts = list(zip(inner, map(_compile, values), strict=True))
            return partial(_has_value_until, decisive, parts)
        case ast.IfExp(test=test):
            condition, (of_test, *of_sides) = _condition(test), inner
            return lambda spans: (
                of_test(spans)
                and all(of_sides[1 - truth](spans) for truth in set(_truth(condition(spans))))
            )
        case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod(), right=right):
            divisor = _compile(right)
            inner.append(lambda spans: _truth(divisor(spans)) == (1, 1))
        case ast.BinOp(op=ast.Pow() | ast.LShift() | ast.RShift()) | ast.Call():
            whole = _compile(node)
            inner.append(lambda spans: whole(spans) is not None)
    return lambda spans: all(each(spans) for each in inner)


def _has_value_until(
    decisive: Span, parts: list[tuple[Callable[[Spans], bool], _Node]], spans: Spans
) -> bool:
    """The operands of `and` and `or` are evaluated only up to the first that decides it."""
    for has_value, bounds in parts:
        if not has_value(spans):
            return False
        if _truth(bounds(spans)) == decisive:
            break
    return True


def lowest(tree: ast.expr) -> Callable[[Spans], float | None]:
    """Compiles a function that gives a lower bound of a number over the spans, if it finds one."""
    root = _compile(tree)

    def low(spans: Spans) -> float | None:
        try:
            return None if (span := root(spans)) is None else float(span[0])
        except (ArithmeticError, TypeError, ValueError):
            return None

    return low


def _compile(node: ast.expr) -> _Node:
    def on(apply: Callable[..., Span | None], *nodes: ast.expr) -> _Node:
        parts = [_compile(each) for each in nodes]
        return lambda spans: None if None in (found := [p(spans) for p in parts]) else apply(*found)

    match node:
        case ast.Constant(value=bool() | int() | float() | str() as constant):
            return lambda spans: (constant, constant)
        case ast.Name(id=name):
            return lambda spans: spans.get(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return on(lambda a: (-a[1], -a[0]), operand)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return on(lambda a: (1 - _truth(a)[1], 1 - _truth(a)[0]), operand)
        case ast.BinOp(left=left, op=ast.BitAnd(), right=right) if number := (
            _if_one_above(left, right) or _if_one_above(right, left)
        ):
            return on(_without_lowest_bit, number)
        case ast.BinOp(left=left, op=op, right=right):
            one, other = _compile(left), _compile(right)
            return lambda spans: (a := one(spans)) and (b := other(spans)) and _arithmetic(op, a, b)
        case ast.Compare(
            left=left,
            ops=[ast.In() | ast.NotIn() as link],
            comparators=[ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items)],
        ) if items:
            return on(partial(_among, isinstance(link, ast.In)), left, *items)
        case ast.Compare(left=one_side, ops=[ast.Eq()], comparators=[other_side]) if factors := max(
            _factors(one_side), _factors(other_side), key=len
        ):
            return on(_product_equals, one_side, other_side, *factors)
        case ast.Compare(left=left, ops=[link], comparators=[right]):
            one, other = _compile(left), _compile(right)
            return lambda spans: (a := one(spans)) and (b := other(spans)) and _compare(link, a, b)
        case ast.Compare(left=left, ops=ops, comparators=others):
            return _chain(ops, [_compile(each) for each in (left, *others)])
        # `and` and `or` give an operand, which is a boolean only if every operand is.
        case ast.BoolOp(op=joint, values=values) if all(map(_is_boolean, values)):
            join, parts = max if isinstance(joint, ast.Or) else min, list(map(_compile, values))
            return lambda spans: _joined(join, [part(spans) for part in parts])
        case ast.IfExp(test=test, body=body, orelse=orelse):
            return partial(_chosen, _condition(test), _compile(body), _compile(orelse))
        case ast.Call(func=ast.Name(id="abs"), args=[inner]):
            return on(lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])), inner)
        case ast.Call(func=ast.Name(id=name), args=args) if name in RISING_FUNCTIONS:
            rising = RISING_FUNCTIONS[name]
            return on(lambda *s: (rising(*(a[0] for a in s)), rising(*(a[1] for a in s))), *args)
    return lambda spans: None


def _if_one_above(number: ast.expr, other: ast.expr) -> ast.expr | None:
    less = ast.BinOp(number, ast.Sub(), ast.Constant(1))
    return number if ast.dump(other) == ast.dump(less) else None


def _without_lowest_bit(a: Span) -> Span | None:
    """Bounds of `a & (a - 1)`, which is 0 at powers of two. This finds those in a long range."""
    if not (type(a[0]) is int and type(a[1]) is int and a[0] > 0):
        return None
    return int(1 << (a[1].bit_length() - 1) < a[0]), a[1]


def _condition(node: ast.expr) -> _Node:
    """Bounds of a node's truth. The first operand of `and` that is false hides the later ones."""
    if not (isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And)):
        return _compile(node)
    parts = list(map(_condition, node.values))

    def evaluate(spans: Spans) -> Span | None:
        for part in parts:
            if (truth := _truth(part(spans))) != (1, 1):
                return truth if truth == (0, 0) else None
        return 1, 1

    return evaluate


def _chosen(test: _Node, body: _Node, orelse: _Node, spans: Spans) -> Span | None:
    truth = _truth(test(spans))
    return None if truth == _EITHER else (body if truth[0] else orelse)(spans)


def _is_boolean(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_boolean, node.values))
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Not)


def _truth(span: Span | None) -> Span:
    if span is None:
        return _EITHER
    low, high = span
    if low == high:
        return point(int(bool(low)))
    return _EITHER if low <= 0 <= high else (1, 1)


def _joined(join: Callable[..., Any], parts: list[Span | None]) -> Span | None:
    """Bounds of `and` or `or`. None if a part may be undefined and no other part decides it."""
    lows, highs = zip(*map(_truth, parts), strict=True)
    span = join(lows), join(highs)
    return None if span == _EITHER and None in parts else span


def _chain(links: list[ast.cmpop], parts: list[_Node]) -> _Node:
    def evaluate(spans: Spans) -> Span | None:
        pairs = zip(links, pairwise(part(spans) for part in parts), strict=True)
        return _joined(min, [a and b and _compare(link, a, b) for link, (a, b) in pairs])

    return evaluate


def _among(wanted: bool, item: Span, *options: Span) -> Span:
    lows, highs = zip(*(_compare(ast.Eq(), item, each) or _EITHER for each in options), strict=True)
    return (max(lows), max(highs)) if wanted else (1 - max(highs), 1 - max(lows))


def _factors(node: ast.expr, top: bool = True) -> list[ast.expr]:
    """The factors of a product of names and numbers. Empty for any other expression."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        left, right = _factors(node.left, top=False), _factors(node.right, top=False)
        return left + right if left and right else []
    return [node] if not top and isinstance(node, ast.Name | ast.Constant) else []


def _product_equals(a: Span, b: Span, *factors: Span) -> Span | None:
    """Whether a product equals a number. Integer factors must divide it, alone and together."""
    total = next((side[0] for side in (a, b) if side[0] == side[1]), None)
    whole = all(type(end) is int and end > 0 for factor in factors for end in factor)
    if whole and type(total) is int:
        if total % math.prod(low for low, high in factors if low == high):
            return 0, 0
        if any((_remainder(point(total), factor) or _EITHER)[0] > 0 for factor in factors):
            return 0, 0
    return _compare(ast.Eq(), a, b)


def _arithmetic(op: ast.operator, a: Span, b: Span) -> Span | None:
    if isinstance(a[0], str) or isinstance(b[0], str):
        return None
    if isinstance(op, ast.Add):
        return a[0] + b[0], a[1] + b[1]
    if isinstance(op, ast.Mult) and type(a[1]) is type(b[1]) is int and a[0] >= 0 <= b[0]:
        return a[0] * b[0], a[1] * b[1]  # The usual case, which needs no other corners.
    if isinstance(op, ast.Div | ast.FloorDiv | ast.Mod) and b[0] <= 0 <= b[1]:
        return None
    if isinstance(op, ast.Mod):
        return _remainder(a, b)
    apply = _MONOTONIC.get(type(op))
    if isinstance(op, ast.Pow) and 0 < a[0] <= a[1] < 2**64 and abs(max(b)) <= _MAX_EXPONENT:
        apply = operator.pow
    if isinstance(op, ast.LShift | ast.RShift) and 0 <= b[0] <= b[1] <= _MAX_EXPONENT:
        apply = operator.lshift if isinstance(op, ast.LShift) else operator.rshift
    if apply is None:
        return None
    corners = [apply(x, y) for x in a for y in b]
    return None if any(map(math.isnan, corners)) else (min(corners), max(corners))


def _remainder(a: Span, b: Span) -> Span | None:
    """Bounds of `a % b` where the quotient is constant. This finds divisors in a long range."""
    if a[0] == a[1] and b[0] == b[1]:
        return point(a[0] % b[0])
    whole = all(isinstance(end, int) for end in (*a, *b))
    if not whole or a[0] < 0 or b[0] < 0 or (quotient := a[0] // b[1]) != a[1] // b[0]:
        return None
    return a[0] - quotient * b[1], a[1] - quotient * b[0]


def _compare(link: ast.cmpop, a: Span, b: Span) -> Span | None:
    match link:
        case ast.Lt():
            return int(a[1] < b[0]), int(a[0] < b[1])
        case ast.LtE():
            return int(a[1] <= b[0]), int(a[0] <= b[1])
        case ast.Gt():
            return _compare(ast.Lt(), b, a)
        case ast.GtE():
            return _compare(ast.LtE(), b, a)
        case ast.Eq() | ast.NotEq():
            must, may = a[0] == a[1] == b[0] == b[1], a[0] <= b[1] and b[0] <= a[1]
            return (int(must), int(may)) if isinstance(link, ast.Eq) else (1 - may, 1 - must)
    return None
