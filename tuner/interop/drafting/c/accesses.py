"""Follows a kernel's code once, in order, to see how it indexes each array.

Every integer and pointer is a `Sum`. Both sides of a branch are taken, and a variable that a loop
changes gains a varying name. What cannot be followed becomes a varying name too.
"""

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tree_sitter import Node

from tuner.interop.drafting.c.polynomial import ONE, Sum
from tuner.interop.drafting.c.signature import Signature
from tuner.interop.drafting.c.syntax import (
    Unit,
    descendants,
    name_of,
    part,
    parts,
    text_of,
    whole_number,
    words_of,
)

AXES = "xyz"
READ, WRITE, UPDATE, PASSED_ON = "read", "write", "update", "passed on"
MAX_LENGTH = 1000
MAX_CALLS = 200
_OPENCL = {
    "get_local_id": "@threadIdx",
    "get_group_id": "@blockIdx",
    "get_local_size": "blockDim",
    "get_num_groups": "gridDim",
}
_LOADS = "__ldg", "__ldcs", "__ldca", "__ldcg", "__builtin_prefetch", "prefetch"


@dataclass(frozen=True)
class Access:
    array: str
    kind: str
    index: Sum


@dataclass(frozen=True)
class Bound:
    """The code tests that `varying` is below `limit`."""

    varying: Sum
    limit: Sum


@dataclass
class Trace:
    """What the code does.

    `steps` has what each loop adds to its counter, and `loaded` the array that a varying name was
    read from. `seen` has every value that a variable took.
    """

    accesses: list[Access] = field(default_factory=list)
    bounds: list[Bound] = field(default_factory=list)
    steps: dict[str, Sum] = field(default_factory=dict)
    loaded: dict[str, str] = field(default_factory=dict)
    seen: list[Sum] = field(default_factory=list)
    has_dynamic_array: bool = False


def role_shown(accesses: Iterable[Access], array: str) -> str | None:
    """None if the array is unused, or is passed on and not seen to be written."""
    kinds = [each.kind for each in accesses if each.array == array]
    if WRITE in kinds or UPDATE in kinds:
        return "out" if kinds[0] == WRITE else "inout"
    return "in" if set(kinds) == {READ} else None


class Tracer:
    """`values` gives names another meaning than themselves."""

    def __init__(self, unit: Unit, values: Mapping[str, Sum]) -> None:
        self.trace = Trace()
        self._unit, self._count, self._calls = unit, itertools.count(), list[str]()
        self._calls_left = MAX_CALLS
        self._scope = ChainMap(dict(values))
        self._counters: dict[str, str] = {}
        self._choices: dict[str, list[Sum]] = {}
        for name, (_, declarator) in unit.variables.items():
            if (given := part(declarator, "value")) and whole_number(text_of(given)) is None:
                self._scope[name.rpartition(":")[2]] = self.value(given)

    def follow(self, entry: Signature) -> Trace:
        for each in entry.tables + entry.parameters:
            name = each.name.rpartition(":")[2]
            own = self._scope.get(each.name, Sum.of(each.name))
            self._scope[name] = Sum.of(f"&{each.name}") if each.is_array else own
        self._scope = self._scope.new_child()
        try:
            self.value(part(entry.function.node, "body"))
        except RecursionError:  # The rest of the code is unknown.
            self._escaped(self._scope.maps[-1].values())
        return self.trace

    def value(self, node: Node | None) -> Sum:
        if node is None:
            return Sum()
        if method := getattr(self, f"_{node.type}", None):
            return method(node)  # type: ignore[no-any-return]
        return self._escaped([self.value(each) for each in parts(node)])

    def _unknown(self) -> Sum:
        return Sum.of(f"@{next(self._count)}")

    def _escaped(self, values: Iterable[Sum]) -> Sum:
        for each in list(values):
            self._access(each, PASSED_ON)
        return self._unknown()

    def _access(self, address: Sum, kind: str) -> Sum:
        result = self._unknown()
        for name in (name for name in address.factors if name[0] == "&"):
            self.trace.accesses.append(Access(name[1:], kind, address - Sum.of(name)))
            self.trace.loaded[str(result)] = name[1:]
        return result

    def _address(self, node: Node | None) -> Sum:
        """Where an element is, or zero. A member or a row counts as the element that holds it."""
        inner = part(node, "argument")
        if node is None or node.type == "identifier":
            return Sum()
        if node.type == "parenthesized_expression":
            return self._address(parts(node)[0] if parts(node) else None)
        if node.type == "subscript_expression":
            index = self.value(next(iter(parts(part(node, "indices"))), part(node, "index")))
            is_part = inner and inner.type in ("subscript_expression", "field_expression")
            return self._address(inner) if is_part else self.value(inner) + index
        operator = text_of(part(node, "operator"))
        if node.type == "field_expression" and operator == ".":
            return self._address(inner)
        if node.type in ("field_expression", "pointer_expression") and operator != "&":
            return self.value(inner)
        self._escaped([self.value(node)])
        return Sum()

    def _number_literal(self, node: Node) -> Sum:
        number = whole_number(text_of(node))
        return self._unknown() if number is None else Sum.of(number)

    def _identifier(self, node: Node) -> Sum:
        return self._scope.get(name := text_of(node), Sum.of(name or 0))

    def _qualified_identifier(self, node: Node) -> Sum:
        return self._scope.get(text_of(node).rpartition(":")[2], self._unknown())

    def _parenthesized_expression(self, node: Node) -> Sum:
        return [Sum(), *map(self.value, parts(node))][-1]

    def _expression_statement(self, node: Node) -> Sum:
        return self._parenthesized_expression(node) * Sum()

    _condition_clause = _comma_expression = _expression_statement

    def _sizeof_expression(self, node: Node) -> Sum:
        return self._unknown()

    def _cast_expression(self, node: Node) -> Sum:
        return self._cast(self.value(part(node, "value")))

    def _cast(self, value: Sum) -> Sum:
        """A pointer's new elements may have another size, so its index is unknown."""
        address = value.where(lambda product: any(name[0] == "&" for name in product))
        return address + Sum.of("@cast") if address else value

    def _subscript_expression(self, node: Node) -> Sum:
        return self._access(self._address(node), READ)

    def _pointer_expression(self, node: Node) -> Sum:
        if text_of(part(node, "operator")) == "&":
            return self._address(part(node, "argument")) or self._unknown()
        return self._subscript_expression(node)

    def _field_expression(self, node: Node) -> Sum:
        owner, member = part(node, "argument"), text_of(part(node, "field"))
        if (name := text_of(owner)) in ("threadIdx", "blockIdx", "blockDim", "gridDim"):
            return self._seen(Sum.of(f"{'@' if 'Idx' in name else ''}{name}.{member}"))
        if name in self._scope and not (whole := self._scope[name]).varying:
            return self._scope.get(f"{whole}.{member}", Sum.of(f"{whole}.{member}"))
        return self._subscript_expression(node)

    def _seen(self, value: Sum) -> Sum:
        self.trace.seen.append(value)
        return value

    def _binary_expression(self, node: Node) -> Sum:
        chain = [node]  # A long sum is a deep tree.
        while (left := part(chain[-1], "left")) and left.type == node.type:
            chain.append(left)
        total = self.value(left)
        for each in reversed(chain):
            operator = text_of(part(each, "operator"))
            total = self._operation(total, operator, self.value(part(each, "right")))
        return total

    def _operation(self, left: Sum, operator: str, right: Sum) -> Sum:
        if left.length + right.length > MAX_LENGTH:
            return self._escaped([left, right])
        if operator in ("<<", ">>") and right.number in range(32):
            operator, right = "*" if operator == "<<" else "/", Sum.of(1 << right.constant)
        if operator in ("+", "-"):
            return left + right if operator == "+" else left - right
        if operator == "*" and (left.varying or right.varying):
            return _whole(left) * _whole(right)
        if operator == "*":
            return left * right
        if operator in ("/", "%") and right and not (left.varying or right.varying):
            if operator == "/" and len(right.terms) == 1 and left.over(right) * right == left:
                return left.over(right)
            return Sum.of(f"({left.operand} {operator.replace('/', '//')} {right.operand})")
        if operator in ("<", "<=", ">", ">="):
            self._bound(left, operator, right)
        return self._unknown()

    def _bound(self, left: Sum, operator: str, right: Sum) -> None:
        """`i >= n` is taken to guard a `return`, so it bounds `i` as `i < n` does."""
        for choice in self._choices.get(str(right), []):
            self._bound(left, operator, choice)
        varying = (left - right).varying
        if varying and all(factor < 0 for _, factor in varying.terms):
            self._bound(right, operator.translate(str.maketrans("<>", "><")), left)
            return
        limit = varying - left + right + Sum.of(int(operator in ("<=", ">")))
        if varying and (operator[0] == "<" or limit.factors):
            bounds = self.trace.bounds
            bounds.insert(0 if operator[0] == "<" else len(bounds), Bound(varying, limit))

    def _one_of(self, values: list[Sum]) -> Sum:
        self._choices[str(result := self._escaped(values))] = values
        return result

    def _conditional_expression(self, node: Node) -> Sum:
        return self._one_of([self.value(each) for each in parts(node)][1:])

    def _assignment_expression(self, node: Node) -> Sum:
        value, operator = self.value(part(node, "right")), text_of(part(node, "operator"))
        return self._assign(part(node, "left"), operator[:-1], value)

    def _update_expression(self, node: Node) -> Sum:
        return self._assign(part(node, "argument"), text_of(part(node, "operator"))[:1], ONE)

    def _gnu_asm_output_operand(self, node: Node) -> Sum:
        operator = "|" if "+" in text_of(part(node, "constraint")) else ""
        return self._assign(part(node, "value"), operator, self._unknown())

    def _assign(self, target: Node | None, operator: str, value: Sum) -> Sum:
        owner = next((each for each in self._scope.maps if text_of(target) in each), None)
        if owner is None:
            self._access(self._address(target), UPDATE if operator else WRITE)
            return self._escaped([value])
        before = owner[name := text_of(target)]
        if operator in ("+", "-"):
            counter = self._counters.get(name, "")
            if counter in before.factors and not self.trace.steps[counter]:
                self.trace.steps[counter] = value
        owner[name] = self._seen(self._operation(before, operator, value) if operator else value)
        return before if operator else value

    def _declaration(self, node: Node) -> Sum:
        self.trace.has_dynamic_array |= "extern" in words_of(node)
        for each in node.children_by_field_name("declarator"):
            given = part(each, "value")
            self._scope[name_of(each)] = self._seen(self.value(given)) if given else self._unknown()
        return Sum()

    def _compound_statement(self, node: Node) -> Sum:
        self._scope = self._scope.new_child()
        result = [Sum(), *map(self.value, parts(node))][-1]
        self._scope = self._scope.parents
        return result if parts(node)[-1:] and parts(node)[-1].type == "return_statement" else Sum()

    def _return_statement(self, node: Node) -> Sum:
        self._escaped([result := self._parenthesized_expression(node)])
        return result

    def _for_statement(self, node: Node) -> Sum:
        self._scope = self._scope.new_child()
        self.value(part(node, "initializer"))
        rest = [each for name in ("condition", "body", "update") if (each := part(node, name))]
        outer_counters = dict(self._counters)
        for name in dict.fromkeys(name for each in rest for name in _changed_in(each)):
            for owner in [each for each in self._scope.maps if name in each][:1]:
                self._counters[name] = str(counter := self._unknown())
                self.trace.steps[str(counter)] = Sum()
                owner[name] = self._seen(owner[name] + counter)
        for each in rest:
            self.value(each)
        self._scope, self._counters = self._scope.parents, outer_counters
        return Sum()

    _while_statement = _do_statement = _for_statement

    def _call_expression(self, node: Node) -> Sum:
        callee = part(node, "function")
        name = text_of(callee).partition("<")[0].rpartition(":")[2].strip("() ")
        values = [self.value(each) for each in parts(part(node, "arguments"))]
        if name.startswith("get_") and len(values) == 1 and values[0].number in range(3):
            return self._seen(self._work_item(name, AXES[values[0].constant]))
        if name.endswith("_cast") and values:
            return self._cast(values[0])
        if name in _LOADS and values:
            return self._access(values[0], READ)
        if name.startswith(("atomic", "atom_")) and values:
            return self._access(values[0], UPDATE)
        if name.startswith(("vload", "vstore")) and values:
            return self._access(self._cast(values[-1]), READ if "load" in name else WRITE)
        if name.removeprefix("__builtin_") in ("memset", "memcpy") and len(values) == 3:
            self._access(self._cast(values[1]), READ)
            return self._access(self._cast(values[0]), WRITE)
        if name == "min":
            return self._one_of(values)
        if callee and callee.type == "field_expression":
            self._escaped([self._address(callee)])
        return self._called(name, values)

    def _work_item(self, name: str, axis: str) -> Sum:
        thread, block, threads, blocks = (Sum.of(f"{each}.{axis}") for each in _OPENCL.values())
        known = {"get_global_id": block * threads + thread, "get_global_size": blocks * threads}
        return Sum.of(f"{_OPENCL[name]}.{axis}") if name in _OPENCL else known.get(name, ONE)

    def _called(self, name: str, values: list[Sum]) -> Sum:
        found = [each for each in self._unit.functions if each.short_name == name]
        self._calls_left -= bool(found)
        if len(found) != 1 or name in self._calls or self._calls_left < 0:
            return self._escaped(values)
        names = (name_of(part(each, "declarator")) for each in found[0].parameters)
        own = {text_of(parts(t)[-1]): self._unknown() for t in parts(found[0].template) if parts(t)}
        outer = self._scope
        self._scope = ChainMap(own | dict(zip(names, values, strict=False)), outer.maps[-1])
        self._calls.append(name)
        result = self.value(part(found[0].node, "body"))
        self._scope = outer
        self._calls.pop()
        return result or self._unknown()


def _whole(factor: Sum) -> Sum:
    """A stride such as `(n + 2)` is one name, so that it is not multiplied out."""
    return Sum.of(factor.operand) if len(factor.terms) > 1 and not factor.varying else factor


def _changed_in(root: Node) -> Iterable[str]:
    """The variables that a loop adds to."""
    for node in descendants(root):
        target = part(node, "left") or part(node, "argument")
        if node.type == "update_expression":
            yield text_of(target)
        elif node.type == "assignment_expression":
            own = (text_of(each) for each in descendants(part(node, "right") or node))
            if text_of(part(node, "operator")) != "=" or text_of(target) in own:
                yield text_of(target)
