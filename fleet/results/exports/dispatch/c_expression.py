"""Translates an expression of the shape into C that has the same value, or says that it has none.

The code sets `bad` to 1 where the expression is undefined, and to 2 where a number is too large to
be exact. Where the bounds of the operands rule both out, it is plain C.
"""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from tuner.core.errors import InputError
from tuner.interop.dispatch.conditions import parse

MAX_SIZE = 2**48
_EXACT = 2**53
_SYMBOLS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}
# Each is defined before those that call it.
_HELPERS = {
    "fail": "long long fleet_fail(int why, int *bad) { if (!*bad) *bad = why; return 0; }",
    "whole": """long long fleet_whole(double x, int *bad) {
    return x > -9e15 && x < 9e15 ? (long long)x : fleet_fail(2, bad);
}""",
    "floor": """long long fleet_floor(double x, int *bad) {
    long long n = fleet_whole(x, bad);
    return n - ((double)n > x);
}""",
    "ceil": "long long fleet_ceil(double x, int *bad) { return -fleet_floor(-x, bad); }",
    "min": "double fleet_min(double a, double b) { return b < a ? b : a; }",
    "max": "double fleet_max(double a, double b) { return b > a ? b : a; }",
    "abs": "double fleet_abs(double a) { return a < 0 ? -a : a; }",
    "divide": """double fleet_divide(double a, double b, int *bad) {
    return b != 0 ? a / b : (double)fleet_fail(1, bad);
}""",
    "modulo": """long long fleet_modulo(long long a, long long b, int *bad) {
    return b ? (a % b + b) % b : fleet_fail(1, bad);
}""",
    "quotient": """long long fleet_quotient(long long a, long long b, int *bad) {
    return b ? (a - fleet_modulo(a, b, bad)) / b : fleet_fail(1, bad);
}""",
    "right": """long long fleet_right(long long a, long long bits, int *bad) {
    return bits < 0 ? fleet_fail(1, bad) : fleet_quotient(a, 1LL << (bits < 60 ? bits : 60), bad);
}""",
    "left": """long long fleet_left(long long a, long long bits, int *bad) {
    if (bits < 0 || bits > 60) return fleet_fail(bits < 0 ? 1 : 2, bad);
    return fleet_whole((double)a * (double)(1LL << bits), bad);
}""",
    "real_modulo": """double fleet_real_modulo(double a, double b, int *bad) {
    double rest = b != 0 ? fmod(a, b) : (double)fleet_fail(1, bad);
    fleet_whole(a, bad);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "real_quotient": """double fleet_real_quotient(double a, double b, int *bad) {
    return round(fleet_divide(a - fleet_real_modulo(a, b, bad), b, bad));
}""",
    "power": """double fleet_power(double a, double b, int *bad) {
    if ((a == 0 && b < 0) || (a < 0 && b != floor(b))) return (double)fleet_fail(1, bad);
    fleet_whole(pow(a, b), bad);
    return pow(a, b);
}""",
    "log2": """double fleet_log2(double a, int *bad) {
    return a > 0 ? log2(a) : (double)fleet_fail(1, bad);
}""",
}
_NEED_LIBM = {"real_modulo", "real_quotient", "power", "log2"}


@dataclass(frozen=True)
class _Code:
    """C text in parentheses where needed. An integer has bounds, and a double has none."""

    text: str
    span: tuple[int, int] | None = None
    is_boolean: bool = False

    @property
    def real(self) -> str:
        return f"(double){self.text}" if self.span else self.text

    @property
    def truth(self) -> str:
        return self.text if self.is_boolean else f"({self.text} != 0)"


_ANY = -_EXACT, _EXACT


def c_value(text: str) -> str:
    return _bare(_translate(text).text)


def c_condition(text: str) -> str:
    """In parentheses."""
    return _translate(text).truth


def helpers_for(code: str) -> Iterator[str]:
    """The definitions of the functions that the code calls. Several headers may have the same."""
    used = set[str]()
    for name, text in reversed(_HELPERS.items()):
        if f"fleet_{name}(" in code:
            used.add(name)
            code += text
    yield from ["#include <math.h>"] if used & _NEED_LIBM else []
    for name in filter(used.__contains__, _HELPERS):
        guard = f"FLEET_HAS_{name}"
        yield f"#ifndef {guard}\n#define {guard} 1\nstatic inline {_HELPERS[name]}\n#endif"


def _translate(text: str) -> _Code:
    try:
        return _code(parse(text))
    except NotImplementedError as error:
        raise InputError(
            f"the condition {text!r} cannot be written in C, since it has {error}. Write the "
            "task's rule or ban in another way, or write a .py or .json."
        ) from None


def _bare(text: str) -> str:
    """Without the parentheses around all of it."""
    depth = 0
    for found in re.finditer(r"[()]", text):
        if (depth := depth + (1 if found[0] == "(" else -1)) == 0:
            return text[1:-1] if text[0] == "(" and found.end() == len(text) else text
    return text


def _call(name: str, *arguments: str, span: tuple[int, int] | None = None) -> _Code:
    return _Code(f"fleet_{name}({', '.join(map(_bare, arguments))}, &bad)", span)


def _boolean(text: str) -> _Code:
    return _Code(f"({text})", (0, 1), True)


def _code(node: ast.expr) -> _Code:
    match node:
        case ast.Constant(value=int() as value):
            if value > _EXACT:
                return _Code(f"{value}.0")
            return _Code(f"{int(value)}{'LL' if value >= 2**31 else ''}", (int(value), int(value)))
        case ast.Constant(value=float() as value) if math.isfinite(value):
            return _Code(repr(value))
        case ast.Name(id=name):
            return _Code(f"size_{name}", (0, MAX_SIZE))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _boolean(f"!{_code(operand).truth}")
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _code(operand)
        case ast.UnaryOp(operand=operand):
            inner = _code(operand)
            return _Code(f"(-{inner.text})", inner.span and (-inner.span[1], -inner.span[0]))
        case ast.BoolOp(op=joint, values=values):
            return reduce(partial(_logic, isinstance(joint, ast.Or)), map(_code, values))
        case ast.IfExp(test=test, body=body, orelse=orelse):
            return _choice(_code(test), _code(body), _code(orelse))
        case ast.Compare(left=left, ops=[link], comparators=[right]):
            return _comparison(left, link, right)
        case ast.Call(ast.Name(id="ceil" | "floor" as name), [ast.BinOp(top, ast.Div(), bottom)]):
            a, b = _code(top), _code(bottom)
            if not (a.span and b.span and a.span[0] >= 0 and b.span[0] > 0):
                return _function(name, [_arithmetic(a, ast.Div(), b)])
            up = str(b.span[0] - 1) if b.span[0] == b.span[1] else f"{b.text} - 1"
            return _Code(
                f"(({a.text} + {up}) / {b.text})" if name == "ceil" else f"({a.text} / {b.text})",
                (0, a.span[1]),
            )
        case ast.Call(func=ast.Name(id=name), args=[ast.List(elts=items)]):
            return _function(name, list(map(_code, items)))
        case ast.Call(func=ast.Name(id=name), args=items):
            return _function(name, list(map(_code, items)))
        case ast.BinOp(left=left, op=op, right=right):
            return _arithmetic(_code(left), op, _code(right))
    raise NotImplementedError(f"{ast.unparse(node)} as a value")


def _logic(is_or: bool, a: _Code, b: _Code) -> _Code:
    if a.is_boolean and b.is_boolean:
        return _boolean(f"{a.text} {'||' if is_or else '&&'} {b.text}")
    return _choice(a, a, b) if is_or else _choice(a, b, a)


def _choice(test: _Code, a: _Code, b: _Code) -> _Code:
    if a.span and b.span:
        span = min(a.span[0], b.span[0]), max(a.span[1], b.span[1])
        return _Code(f"({test.truth} ? {a.text} : {b.text})", span, a.is_boolean and b.is_boolean)
    return _Code(f"({test.truth} ? {a.real} : {b.real})")


def _comparison(left: ast.expr, link: ast.cmpop, right: ast.expr) -> _Code:
    """Python works out every item of a list first, so an item that may set `bad` is not skipped."""
    parts, joint = None, "&"
    if isinstance(right, ast.List) and isinstance(link, ast.In | ast.NotIn) and right.elts:
        parts, joint = [_comparison(left, ast.Eq(), item) for item in right.elts], "|"
    elif isinstance(link, ast.Eq | ast.NotEq):
        ours, theirs = (each.elts if isinstance(each, ast.List) else [] for each in (left, right))
        if len(ours) == len(theirs):
            parts = [_comparison(a, ast.Eq(), b) for a, b in zip(ours, theirs, strict=True)]
    if parts:
        joint *= 1 if any("&bad" in part.text for part in parts) else 2
        found = _boolean(f" {joint} ".join(part.text for part in parts))
        return _boolean(f"!{found.text}") if isinstance(link, ast.NotIn | ast.NotEq) else found
    a, b = _code(left), _code(right)
    if type(link) not in _SYMBOLS:
        raise NotImplementedError("'in' without a list")
    texts = (a.text, b.text) if a.span and b.span else (a.real, b.real)
    return _boolean(f" {_SYMBOLS[type(link)]} ".join(texts))


def _function(name: str, items: Sequence[_Code]) -> _Code:
    if not items or (len(items) > 1 and name not in ("min", "max")):
        raise NotImplementedError(f"{name} of {len(items)} numbers")
    first, spans = items[0], [each.span for each in items if each.span]
    if name == "log2":
        return _call(name, first.real)
    if name in ("ceil", "floor"):
        return first if first.span else _call(name, first.text, span=_ANY)
    text = f"fleet_abs({_bare(first.real)})" if name == "abs" else first.real
    for other in items[1:]:
        text = f"fleet_{name}({text}, {other.real})"
    if len(spans) < len(items):
        return _Code(text)
    pick = min if name == "min" else max
    low, high = pick(each[0] for each in spans), pick(each[1] for each in spans)
    return _Code(f"(long long){text}", (0, max(-low, high)) if name == "abs" else (low, high))


def _arithmetic(a: _Code, op: ast.operator, b: _Code) -> _Code:
    if isinstance(op, ast.Div):
        is_safe = b.span and b.span[0] > 0
        return _Code(f"({a.real} / {b.real})") if is_safe else _call("divide", a.real, b.real)
    if isinstance(op, ast.Pow):
        power = _call("power", a.real, b.real)
        is_whole = a.span and b.span and b.span[0] >= 0
        return _call("whole", power.text, span=_ANY) if is_whole else power
    if a.span and b.span:
        return _integer(a, a.span, op, b, b.span)
    if isinstance(op, ast.Add | ast.Sub | ast.Mult):
        return _Code(f"({a.real} {_SYMBOLS[type(op)]} {b.real})")
    if isinstance(op, ast.FloorDiv | ast.Mod):
        return _call("real_modulo" if isinstance(op, ast.Mod) else "real_quotient", a.real, b.real)
    raise NotImplementedError("bits of a number that need not be whole")


def _integer(a: _Code, x: tuple[int, int], op: ast.operator, b: _Code, y: tuple[int, int]) -> _Code:
    if isinstance(op, ast.FloorDiv | ast.Mod):
        is_mod = isinstance(op, ast.Mod)
        if x[0] >= 0 and y[0] > 0:
            span = (0, y[1] - 1) if is_mod else (x[0] // y[1], x[1] // y[0])
            return _Code(f"({a.text} {'%' if is_mod else '/'} {b.text})", span)
        return _call("modulo" if is_mod else "quotient", a.text, b.text, span=_ANY)
    if isinstance(op, ast.LShift | ast.RShift):
        return _call("left" if isinstance(op, ast.LShift) else "right", a.text, b.text, span=_ANY)
    symbol = _SYMBOLS[type(op)]
    if symbol in "&|^":
        return _Code(f"({a.text} {symbol} {b.text})", _ANY)
    ends = [p * q if symbol == "*" else p + q if symbol == "+" else p - q for p in x for q in y]
    if max(map(abs, ends)) > _EXACT:
        span = 0 if min(ends) >= 0 else -_EXACT, _EXACT
        return _call("whole", f"{a.real} {symbol} {b.real}", span=span)
    # Without a size among them, the operands may be of type int.
    may_wrap = max(map(abs, ends)) >= 2**31 and max(map(abs, [*x, *y])) < MAX_SIZE
    cast = "(long long)" if may_wrap else ""
    return _Code(f"({cast}{a.text} {symbol} {b.text})", (min(ends), max(ends)))
