"""A dispatch as a Python module that needs only the standard library."""

import ast
import keyword
from collections.abc import Iterator, Sequence

from fleet.core.version import VERSION
from fleet.field.records import DispatchRecord
from fleet.results.exports.dispatch.outline import (
    Syntax,
    outline,
    score_line,
    sizes_for_legality,
    without_idle_failures,
)
from tuner.interop.dispatch.conditions import may_fail, parse
from tuner.interop.dispatch.rule import FAR_RATIO, Node, Rule, Variant
from tuner.interop.look_up import DISPATCH_FORMAT
from tuner.space.expression import MAX_INTEGER_BITS

_SYNTAX = Syntax("if {}:", "elif {}:", "else:", "", "return {}", "if {}: return {}")
_RESERVED = {"abs", "ceil", "floor", "log2", "max", "min", *keyword.kwlist}
_MODULE = '''\
"""A few configs for every shape. Written by Fleet {version}: dispatch again rather than edit it."""

import operator
import warnings
from collections import namedtuple
{imports}
FORMAT = {format}
TASK = {task}
VARIABLES = {variables}
DEFAULTS = {defaults}

_Rule = namedtuple("_Rule", "index configs near values fixed active launches")


class FarShapeWarning(UserWarning):
    """A size is over {far} times outside the tuned range, so the choice is legal but a guess."""


def choose({device}, **shape):
    """The config as a dict, or None for an unknown device or if no config is legal."""
    rule = DEVICES.get(device) or _unknown(device)
    sizes = rule and _sizes(rule, shape)
    index = rule.index(*sizes) if sizes else -1
    if index < 0:
        return None
    if _is_far(rule, sizes):
        warnings.warn(_FAR, FarShapeWarning, stacklevel=2)
    config = dict(rule.configs[index])
    for knob, is_active in rule.active[index]:
        if not is_active(*sizes):
            del config[knob]
    return config


def is_far({device}, **shape):
    """Whether the shape is far outside those that were tuned on the device."""
    rule = DEVICES.get(device) or _unknown(device)
    sizes = rule and _sizes(rule, shape)
    return not sizes or _is_far(rule, sizes)


def launches({device}, **shape):
    """The chosen config's GPU launches, in order, or None where `choose` gives None."""
    rule = DEVICES.get(device) or _unknown(device)
    sizes = rule and _sizes(rule, shape)
    index = rule.index(*sizes) if sizes else -1
    if index < 0:
        return None
    found = (launch(*sizes) for launch in rule.launches[index])
    return [dict(zip(("entry", "grid", "block", "shared_bytes"), each)) for each in found if each]


def _unknown(device):
    if device == "cpu":
        raise ValueError(f"give the CPU's model, and not 'cpu'. This file has {{list(DEVICES)}}")


def _sizes(rule, shape):
    given = {{**DEFAULTS, **shape}}
    for name, value in rule.fixed.items():
        if given.pop(name, value) != value:
            return None
    if given.keys() != _NAMES:
        raise TypeError(f"a shape of {{TASK}} has {{VARIABLES}}, and this one {{tuple(given)}}")
    for name, values in rule.values.items():
        given[name] = values.index(given[name]) if given[name] in values else -1
    sizes = [operator.index(given[name]) for name in VARIABLES]
    return sizes if min(sizes) >= 0 else None


def _is_far(rule, sizes):
    for size, (low, high) in zip(sizes, rule.near):
        if not low <= size <= high:
            return True
    return False


_NAMES = set(VARIABLES)
_FAR = TASK + ": a shape is far outside the tuned range, so its config may be slow"
'''
_HELPERS = {
    "_holds": """\
def _holds(condition):
    try:
        return condition()
    except (ArithmeticError, TypeError, ValueError):
        return False""",
    "_power": f"""\
def _power(base, exponent):
    if (abs(base) > 1 and exponent > {MAX_INTEGER_BITS}) or (base < 0 and exponent % 1):
        raise ValueError
    return base**exponent""",
    "_shift": f"""\
def _shift(number, bits):
    if bits > {MAX_INTEGER_BITS}:
        raise ValueError
    return number << bits""",
}


def as_python(records: Sequence[DispatchRecord]) -> str:
    first, lines, names = records[0].rule, list[str](), dict[str, str]()
    for at, record in enumerate(records):
        prefix, target = f"_device_{at}", record.target
        lines += ["", "", f"# {target.where!a}: {score_line(record)}."]
        lines += _device(without_idle_failures(record.rule), prefix)
        names = {target.device: prefix} | names | {target.where: prefix}
    lines += ["", "DEVICES = {", *(f"    {name!a}: {each}," for name, each in names.items()), "}"]
    body = "\n".join(lines)
    functions = ", ".join(name for name in ("ceil", "floor", "log2") if f"{name}(" in body)
    head = _MODULE.format(
        version=VERSION,
        imports=f"from math import {functions}\n" if functions else "",
        format=DISPATCH_FORMAT,
        task=ascii(records[0].target.task),
        variables=ascii(tuple(first.variables)),
        defaults=ascii(first.defaults),
        far=FAR_RATIO,
        device="device, /" if "device" in first.variables else "device",
    )
    helpers = "".join(f"\n\n{text}\n" for name, text in _HELPERS.items() if f"{name}(" in body)
    return f"{head}{helpers}{body}\n"


def _device(rule: Rule, prefix: str) -> Iterator[str]:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(map(_local, names))

    def is_legal(at: int) -> str:
        return f"{prefix}_allows_{at}({listed(sizes_for_legality(rule, rule.variants[at]))})"

    sizes = listed(rule.variables)
    yield f"def {prefix}_index({sizes}):"
    yield from outline(rule, _SYNTAX, _test, is_legal)
    for at, variant in enumerate(rule.variants):
        if not variant.is_always_legal:
            yield from ["", "", f"def {is_legal(at)}:", "    return ("]
            conditions = enumerate(_conditions(variant, sizes))
            yield from (f"        {'and ' if later else ''}{text}" for later, text in conditions)
            yield "    )"
    near = [rule.near.get(name) or (0, len(rule.values[name])) for name in rule.variables]
    yield from ["", "", f"{prefix} = _Rule(", f"    index={prefix}_index,", "    configs=["]
    yield from (f"        {each.config!a}," for each in rule.variants)
    yield from ["    ],", f"    near={near},", f"    values={rule.values!a},"]
    yield f"    fixed={rule.fixed!a},"
    yield from _lists("active", [_activity(each, sizes) for each in rule.variants])
    yield from _lists("launches", [_launches(each, sizes) for each in rule.variants])
    yield ")"


def _lists(name: str, lists: list[list[str]]) -> list[str]:
    if not any(lists):
        return [f"    {name}=[[]] * {len(lists)},"]
    return [f"    {name}=[", *(f"        [{', '.join(each)}]," for each in lists), "    ],"]


def _activity(variant: Variant, sizes: str) -> list[str]:
    return [
        f"({knob!r}, lambda {sizes}: {_condition(when)})" for knob, when in variant.when.items()
    ]


def _launches(variant: Variant, sizes: str) -> list[str]:
    found = []
    for each in variant.launches:
        grid, block = (", ".join(map(_code, part)) for part in (each.grid, each.block))
        when = "" if each.when == "True" else f"{_condition(each.when)} and "
        found.append(
            f"lambda {sizes}: {when}({each.entry!r}, ({grid}), ({block}), {_code(each.shared)})"
        )
    return found


def _conditions(variant: Variant, sizes: str) -> Iterator[str]:
    yield from map(_condition, variant.require)
    yield from (f"not {_condition(text)}" for text in variant.forbid)
    if variant.failed:
        yield f"({sizes},) not in {{{', '.join(str(tuple(each)) for each in variant.failed)}}}"


def _test(node: Node) -> str:
    size = " * ".join(map(_local, node.names))
    return f"{size} % {node.multiple_of} == 0" if node.multiple_of else f"{size} <= {node.at_most}"


def _local(name: str) -> str:
    return f"size_{name}_" if name in _RESERVED or name.startswith("_") else name


def _condition(text: str) -> str:
    return f"_holds(lambda: {_code(text)})" if may_fail(parse(text)) else f"({_code(text)})"


def _code(text: str) -> str:
    return ast.unparse(_Rewriter().visit(parse(text)))


class _Rewriter(ast.NodeTransformer):
    """Renames the sizes, and bounds the operations that could take any amount of time."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(_local(node.id))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return ast.Call(node.func, list(map(self.visit, node.args)), [])

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = self.visit(node.left), self.visit(node.right)
        if isinstance(node.op, ast.Pow | ast.LShift):
            name = "_power" if isinstance(node.op, ast.Pow) else "_shift"
            return ast.Call(ast.Name(name), [left, right], [])
        return ast.BinOp(left, node.op, right)
