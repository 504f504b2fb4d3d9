"""What a Triton kernel's body does with each of its parameters."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping

from tuner.interop.drafting.python.reader import names_in, parameters_of

PROGRAM_ID = "program_id"
# Each of these gives a pointer into the same tensor as its first argument.
_SAME_TENSOR = "make_block_ptr", "make_tensor_descriptor", "advance", "multiple_of"
_RANGES = "range", "static_range", "arange"


class Accesses:
    """Follows names through the assignments of the kernel and its helpers, in any order.

    `read` and `written` are pointers, and `indices` those whose values go into an address.
    `sizes` are the names that decide an address, a mask or a loop. `addresses` has those of each
    pointer, with `PROGRAM_ID` if it differs between programs. `steps` are multiplied or stepped by,
    and `grid_axes` has the axis of those that multiply a program's id. `axes` counts the grid's.
    """

    def __init__(self, kernel: ast.FunctionDef, helpers: Mapping[str, ast.FunctionDef]) -> None:
        self._parameters = parameters_of(kernel.args)
        self._assigned: dict[str, list[ast.expr]] = defaultdict(list)
        self.read: set[str] = set()
        self.written: set[str] = set()
        self.indices: set[str] = set()
        self.sizes: set[str] = set()
        self.steps: set[str] = set()
        self.addresses: dict[str, set[str]] = defaultdict(set)
        self.grid_axes: dict[str, int] = {}
        nodes = [node for statement in kernel.body for node in ast.walk(statement)]
        self.axes = 1 + max(_axes(nodes), default=0)
        for node in nodes:
            self._note_assignment(node)
        for node in nodes:
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
                for factor, other in (node.left, node.right), (node.right, node.left):
                    if isinstance(factor, ast.Name):
                        self.steps.add(factor.id)
                        if axes := _axes(self._behind([other])):
                            self.grid_axes[factor.id] = min(axes)
            elif isinstance(node, ast.Call):
                self._note_call(node, {n: f for n, f in helpers.items() if f is not kernel})

    @property
    def pointers(self) -> set[str]:
        return self.read | self.written

    def _note_assignment(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                for name in (name for target in targets for name in names_in(target)):
                    self._assigned[name].append(value)
            case (
                ast.AugAssign(ast.Name(name), _, value)
                | ast.AnnAssign(ast.Name(name), _, ast.expr() as value)
                | ast.For(ast.Name(name), value)
            ):
                self._assigned[name].append(value)

    def _note_call(self, call: ast.Call, helpers: Mapping[str, ast.FunctionDef]) -> None:
        name, keywords = _called(call), {each.arg: each.value for each in call.keywords}
        if name in _RANGES:
            self.sizes |= self._inputs(call.args)
            self.steps |= {each for step in call.args[2:] for each in names_in(step)}
        elif isinstance(call.func, ast.Name) and name in helpers:
            inner = Accesses(helpers[name], helpers)
            given = dict(zip(inner._parameters, call.args, strict=False))
            for parameter, value in (given | {k: v for k, v in keywords.items() if k}).items():
                self.sizes |= self._inputs([value] if parameter in inner.sizes else [])
                if parameter in inner.pointers:
                    others = [given[n] for n in inner.addresses[parameter] if n in given]
                    self._note_access(
                        value, others, parameter in inner.read, parameter in inner.written
                    )
        elif name in ("load", "store") or name.startswith("atomic_"):
            pointer = keywords.get("pointer") or next(iter(call.args), call)
            if isinstance(call.func, ast.Attribute) and self._tensors(call.func.value):
                self._note_access(call.func.value, [pointer], name != "store", name != "load")
            else:
                self._note_access(pointer, [], name != "store", name != "load")
            masks = [keywords["mask"]] if "mask" in keywords else []
            self.sizes |= self._inputs(masks or call.args[1 if name == "load" else 2 :][:1])

    def _note_access(
        self, at: ast.expr, offsets: list[ast.expr], reads: bool, writes: bool
    ) -> None:
        inputs, tensors = self._inputs([at, *offsets]), self._tensors(at)
        self.sizes |= inputs
        self.read |= tensors if reads else set()
        self.written |= tensors if writes else set()
        for tensor in tensors:
            self.addresses[tensor] |= inputs
        for node in self._behind([at, *offsets]):
            if isinstance(node, ast.Call) and _called(node) == "load" and node.args:
                self.indices |= self._tensors(node.args[0])

    def _behind(self, roots: Iterable[ast.expr]) -> list[ast.AST]:
        """The nodes of these expressions, and of all that was assigned to the names in them."""
        nodes, seen = [node for root in roots for node in ast.walk(root)], set()
        for node in nodes:  # The list grows as names are found.
            if isinstance(node, ast.Name) and node.id not in seen:
                seen.add(node.id)
                nodes += (each for value in self._assigned[node.id] for each in ast.walk(value))
        return nodes

    def _inputs(self, roots: Iterable[ast.expr]) -> set[str]:
        names = {getattr(node, "id", getattr(node, "attr", "")) for node in self._behind(roots)}
        return names & {*self._parameters, PROGRAM_ID}

    def _tensors(self, node: ast.expr, seen: frozenset[str] = frozenset()) -> set[str]:
        """The parameters that a pointer points into: the leftmost of a sum that has any."""
        parts: list[ast.expr] = []
        match node:
            case ast.Name(name) if name in self._parameters:
                return {name}
            case ast.Name(name) if name not in seen:
                parts, seen = self._assigned[name], seen | {name}
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                parts = [left, right]
            case ast.Subscript(value) | ast.Call(ast.Attribute(value, "advance" | "to")) if (
                found := self._tensors(value, seen)
            ):
                return found
            case ast.Call(args=args, keywords=keywords) if _called(node) in _SAME_TENSOR:
                parts = [*args[:1], *(each.value for each in keywords if each.arg == "base")]
        return next(filter(None, (self._tensors(part, seen) for part in parts)), set())


def _axes(nodes: Iterable[ast.AST]) -> list[int]:
    """The axes of which these nodes ask for the program's id."""
    calls = (n for n in nodes if isinstance(n, ast.Call) and _called(n) == PROGRAM_ID)
    given = (a for call in calls for a in (*call.args, *(each.value for each in call.keywords)))
    return [int(text) for axis in given if (text := ast.unparse(axis)) in ("0", "1", "2")]


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))
