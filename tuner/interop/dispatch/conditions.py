"""Puts a config's values into a task's expressions, which leaves conditions on the shape alone."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from tuner.backends.macros import instance
from tuner.core.config import Config, Shape, Value
from tuner.core.errors import InputError
from tuner.interop.dispatch.rule import LaunchRule, Variant
from tuner.space.expression import Expression

_TRUE, _FALSE = ast.Constant(True), ast.Constant(False)
_UNDEFINED = ast.BinOp(ast.Constant(1), ast.FloorDiv(), ast.Constant(0))


@dataclass(frozen=True)
class Constraints:
    """A task's expressions on one device. `when` is in an order that has no forward reference.

    `computed` has the variables that follow from others, and `bans` each rule with its sizes.
    `types` has the values of each variable that is an element type, as in `Rule.values`.
    """

    knobs: Sequence[str]
    variables: Sequence[str]
    computed: Mapping[str, str]
    when: Mapping[str, str]
    require: Sequence[str]
    bans: Sequence[tuple[str, Shape]]
    launches: Sequence[LaunchRule] = ()
    types: Mapping[str, list[Value]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Term:
    """An expression's value, and the condition under which it needs a knob that is inactive."""

    value: ast.expr
    inactive: ast.expr = _FALSE


def parse(text: str) -> ast.expr:
    return ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body


def names_in(node: ast.expr) -> set[str]:
    """The knobs and variables that it names, and no functions."""
    called = {id(part.func) for part in ast.walk(node) if isinstance(part, ast.Call)}
    return {p.id for p in ast.walk(node) if isinstance(p, ast.Name) and id(p) not in called}


def variant_of(config: Config, spare: Config, constraints: Constraints) -> Variant:
    """The config for any shape. A knob that it lacks but that a shape activates is from `spare`."""
    folder, values, when, require = _Folder(), Config(), dict[str, ast.expr](), list[ast.expr]()
    folder.terms = {name: _Term(ast.Name(name)) for name in constraints.variables}
    for name, (*others, last) in constraints.types.items():
        choices = (f"{each!r} if {name} == {at} else " for at, each in enumerate(others))
        folder.terms[name] = _Term(parse(f"{''.join(choices)}{last!r}"))
    for name, text in constraints.computed.items():
        size = folder.fold(parse(text)).value
        require += [] if _is_text(size) else _is_whole(size)
        folder.terms[name] = _Term(size if _is_text(size) else _whole(size))
    for name in [*(k for k in constraints.knobs if k not in constraints.when), *constraints.when]:
        term = folder.fold(parse(constraints.when.get(name, "true")))
        active, value = _all([_not(term.inactive), term.value]), config.get(name, spare[name])
        folder.terms[name] = _Term(_constant(value), _not(active))
        require += [_defined(active)]
        if _truth(active) is not False:
            values[name] = value
        if _truth(active) is None:
            when[name] = active
    terms = (folder.fold(parse(text)) for text in constraints.require)
    require += [_any([term.inactive, term.value]) for term in terms]
    launches = [folder.launch(each, require) for each in constraints.launches]
    return Variant(
        {name: values[name] for name in constraints.knobs if name in values},
        _texts(each for each in require if _truth(each) is not True),
        _texts(b for ban in constraints.bans if _truth(b := folder.ban(*ban)) is not False),
        {name: ast.unparse(condition) for name, condition in when.items()},
        launches=[replace(each, entry=instance(each.entry, values)) for each in launches if each],
    )


def may_fail(node: ast.expr) -> bool:
    """False only if the expression has a value at every shape."""
    for part in ast.walk(node):
        match part:
            case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod(), right=right):
                if not _truth(right):
                    return True
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
                pass
            case ast.BinOp() | ast.Name(id="log2") | ast.Constant(value=str()):
                return True
    return False


class _Folder:
    """Folds constants as `Expression` evaluates them. `terms` has the meaning of each name."""

    terms: dict[str, _Term]

    def fold(self, node: ast.expr) -> _Term:
        match node:
            case ast.Name(id=name):
                return self.terms.get(name) or _Term(ast.Constant(name == "true"))
            case ast.BoolOp(op=joint, values=parts):
                return _logic(isinstance(joint, ast.Or), list(map(self.fold, parts)))
            case ast.Compare(left=left, ops=links, comparators=others):
                pairs = zip(links, pairwise(map(self.fold, [left, *others])), strict=True)
                steps = [_comparison(link, *pair) for link, pair in pairs]
                return _logic(False, steps)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                condition, then, otherwise = map(self.fold, (test, body, orelse))
                inside = _choice(condition.value, then.inactive, otherwise.inactive)
                value = _choice(condition.value, then.value, otherwise.value)
                return _Term(value, _any([condition.inactive, inside]))
            case ast.BinOp(left=left, right=right):
                return _strict(node, [self.fold(left), self.fold(right)])
            case ast.UnaryOp(operand=operand):
                return _strict(node, [self.fold(operand)])
            case ast.Call(args=parts) | ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
                return _strict(node, list(map(self.fold, parts)))
        return _Term(node)

    def ban(self, where: str, sizes: Shape) -> ast.expr:
        """Where the ban matches: at its sizes, if every knob that it names is active."""
        names = sorted(names_in(parse(where)) & self.terms.keys())
        active = [_not(self.terms[name].inactive) for name in names]
        at = [self.fold(parse(f"{name} == {size!r}")).value for name, size in sizes.items()]
        return _all([*at, *active, self.fold(parse(where)).value])

    def launch(self, launch: LaunchRule, require: list[ast.expr]) -> LaunchRule | None:
        """None if it never runs. What its sizes need is added to `require`."""
        term = self.fold(parse(launch.when))
        if _truth(when := _all([_not(term.inactive), term.value])) is False:
            return None

        def size(text: str, least: int) -> str:
            value = (found := self.fold(parse(text))).value
            needs = [_not(found.inactive), *_is_whole(value)]
            if least or any(isinstance(part, ast.Sub | ast.USub) for part in ast.walk(value)):
                needs.append(_apply(ast.Compare(value, [ast.GtE()], []), [value, _constant(least)]))
            require.append(_any([_not(when), _all(needs)]))
            return ast.unparse(_whole(value))

        require.append(_defined(when))
        grid = [size(text, 0) for text in [*launch.grid, "1", "1"][:3]]
        block = [size(text, 1) for text in [*launch.block, "1", "1"][:3]]
        return LaunchRule(launch.entry, grid, block, size(launch.shared, 0), ast.unparse(when))


def _strict(node: ast.expr, operands: Sequence[_Term]) -> _Term:
    """An operation that evaluates all its operands, in order."""
    inactive: ast.expr = _FALSE
    for term in reversed(operands):
        later = inactive if _truth(inactive) is False else _all([_defined(term.value), inactive])
        inactive = _any([term.inactive, later])
    return _Term(_apply(node, [term.value for term in operands]), inactive)


def _comparison(link: ast.cmpop, left: _Term, right: _Term) -> _Term:
    """It evaluates its right side even if the left needs an inactive knob."""
    term = _strict(ast.Compare(left.value, [link], []), [left, right])
    evaluated = _all([left.inactive, _any([right.inactive, _defined(right.value)])])
    return _Term(term.value, _any([evaluated, term.inactive]))


def _logic(is_or: bool, parts: Sequence[_Term]) -> _Term:
    """A part that needs an inactive knob is passed over, since a later one may still decide."""
    if len(parts) == 1:
        return parts[0]
    if is_or:
        value = _any([_all([_not(part.inactive), part.value]) for part in parts])
    else:
        value = _all([_any([part.inactive, part.value]) for part in parts])
    if _truth(passed_over := _any([part.inactive for part in parts])) is False:
        return _Term(value)
    return _Term(value, _all([_not(value) if is_or else _not(_not(value)), passed_over]))


def _apply(node: ast.expr, values: list[ast.expr]) -> ast.expr:
    """The node's operation on these operands, computed if they are constants."""
    for at, value in enumerate(values):
        # C has no use for text, so each branch that is text is compared here.
        if isinstance(value, ast.IfExp) and _has_text(value):
            branches = (value.body, value.orelse)
            found = (_apply(node, [*values[:at], each, *values[at + 1 :]]) for each in branches)
            return _choice(value.test, *found)
    built: ast.expr = ast.List(values)
    match node:
        case ast.BinOp(op=ast.Mod()) if _is_modulo_one(*values):
            return ast.Constant(0)
        case ast.BinOp(op=op):
            built = ast.BinOp(values[0], op, values[1])
        case ast.UnaryOp(op=sign):
            built = ast.UnaryOp(sign, values[0])
        case ast.Compare(ops=links):
            built = ast.Compare(values[0], links, values[1:])
        case ast.Call(func=function):
            built = ast.Call(function, values, [])
    if not all(map(_is_constant, values)):
        return built
    try:
        return _constant(Expression(ast.unparse(built), [], "")({}))
    except InputError:
        return _UNDEFINED


def _is_modulo_one(left: ast.expr, right: ast.expr) -> bool:
    return isinstance(left, ast.Name) and ast.unparse(right) == "1"


def _constant(value: Value | list[Value]) -> ast.expr:
    if isinstance(value, list):
        return ast.List(list(map(_constant, value)))
    if not isinstance(value, str) and value < 0:
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    return ast.Constant(value)


def _is_constant(node: ast.expr) -> bool:
    match node:
        case ast.List(elts=items):
            return all(map(_is_constant, items))
        case ast.Constant() | ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
            return True
    return False


def _has_text(node: ast.expr) -> bool:
    return any(isinstance(getattr(part, "value", None), str) for part in ast.walk(node))


def _truth(node: ast.expr) -> bool | None:
    match node:
        case ast.Constant(value=value) | ast.UnaryOp(ast.USub(), ast.Constant(value=value)):
            return bool(value)
        case ast.List(elts=items) if _is_constant(node):
            return bool(items)
    return None


def _not(node: ast.expr) -> ast.expr:
    match node:
        case ast.UnaryOp(ast.Not(), ast.Compare() | ast.UnaryOp(op=ast.Not()) as inner):
            return inner
    return ast.UnaryOp(ast.Not(), node) if _truth(node) is None else ast.Constant(not _truth(node))


def _joined(joint: ast.boolop, parts: Sequence[ast.expr]) -> ast.expr:
    """It has the value that Python's `and` or `or` would have."""
    decides, kept = isinstance(joint, ast.Or), list[ast.expr]()
    for at, part in enumerate(parts):
        if kept and ast.dump(part) == ast.dump(kept[-1]):
            continue
        if _truth(part) in (None, decides) or at == len(parts) - 1:
            kept.append(part)
        if _truth(part) is decides:
            break
    if len(kept) > 1 and isinstance(getattr(last := kept[-1], "value", None), bool):
        if _truth(last) is not decides and _is_boolean(kept[-2]):
            return _joined(joint, kept[:-1])
        if _truth(last) is decides and all(_is_boolean(k) and not may_fail(k) for k in kept):
            return last
    return kept[0] if len(kept) == 1 else ast.BoolOp(joint, kept)


def _is_boolean(node: ast.expr) -> bool:
    match node:
        case ast.BoolOp(values=parts):
            return all(map(_is_boolean, parts))
        case ast.Compare() | ast.UnaryOp(op=ast.Not()) | ast.Constant(value=bool()):
            return True
    return False


def _all(parts: Sequence[ast.expr]) -> ast.expr:
    return _joined(ast.And(), parts)


def _any(parts: Sequence[ast.expr]) -> ast.expr:
    return _joined(ast.Or(), parts)


def _choice(test: ast.expr, then: ast.expr, otherwise: ast.expr) -> ast.expr:
    if (truth := _truth(test)) is not None:
        return then if truth else otherwise
    is_idle = ast.dump(then) == ast.dump(otherwise) and not may_fail(test)
    return then if is_idle else ast.IfExp(test, then, otherwise)


def _defined(node: ast.expr) -> ast.expr:
    """True if the node has a value, and without one if it has none."""
    if not may_fail(node) or _is_constant(node):
        return _TRUE
    if isinstance(node, ast.List):
        return _all(list(map(_defined, node.elts)))
    if isinstance(node, ast.IfExp):
        return _choice(node.test, _defined(node.body), _defined(node.orelse))
    return ast.IfExp(node, _TRUE, _TRUE)


def _is_integer(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="ceil" | "floor")) | ast.Compare() | ast.Name():
            return True
        case ast.Constant(value=value):
            return isinstance(value, int)
        case ast.BinOp(op=ast.Div() | ast.Pow()) | ast.Call(func=ast.Name(id="log2")):
            return False
    parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    return all(map(_is_integer, parts))


def _is_text(node: ast.expr) -> bool:
    """Whether it gives an element type."""
    if isinstance(node, ast.IfExp):
        return _is_text(node.body)
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _whole(node: ast.expr) -> ast.expr:
    return node if _is_integer(node) else _apply(ast.Call(ast.Name("floor"), [], []), [node])


def _is_whole(node: ast.expr) -> list[ast.expr]:
    if _is_integer(node):
        return [_defined(node)]
    return [_apply(ast.Compare(node, [ast.Eq()], []), [_whole(node), node])]


def _texts(nodes: Iterable[ast.expr]) -> list[str]:
    return list(dict.fromkeys(map(ast.unparse, nodes)))
