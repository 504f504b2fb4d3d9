"""Computes a task's `args` for a shape and a config: their types, layouts, sizes and values."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tuner.core.config import Value, at_text, label_of
from tuner.core.errors import InputError
from tuner.core.problem import Argument
from tuner.core.types import COMPLEX, FLOAT, INTEGER, TYPE_BYTES, kind_of, unknown_type
from tuner.space.expression import Expression, shared_expression
from tuner.task.spec import ArgSpec, StructSpec, TaskSpec

MAX_STRUCT_BYTES = 2**20
INFINITY = "1e999"


def formulas_in(value: Any) -> Iterator[str]:
    """The expressions of a key, which may be a list or a table of them."""
    if isinstance(value, str):
        yield value
    elif value is not None:
        for item in value.values() if isinstance(value, dict) else value:
            yield from formulas_in(item)


class ArgumentMaker:
    """`scope` has the shape variables and the active knobs. `names` are all that may be named."""

    def __init__(
        self, spec: TaskSpec, place: str, names: tuple[str, ...], scope: Mapping[str, Value]
    ) -> None:
        self._spec, self._place, self._names, self._scope = spec, place, names, scope

    def arguments(self) -> list[Argument]:
        made = [self._argument(arg, f"args[{at}]") for at, arg in enumerate(self._spec.args)]
        floats = any(part.is_inexact for each in made if each.is_output for part in each.parts())
        return [self._with_tolerance(each, floats) for each in made]

    def element(
        self, name: str, type_name: str, key: str, within: tuple[str, ...] = ()
    ) -> Argument:
        """One value of the type, which a shape variable may name."""
        structs, variables = self._spec.types or {}, self._spec.type_variables
        if type_name in variables:
            type_name = str(self._scope[type_name])
        if type_name in TYPE_BYTES:
            return Argument(name, type_name, "in")
        if type_name not in structs:
            known = [*self._spec.type_names, *variables]
            raise InputError(f"{self._place}: {key}: {unknown_type(type_name, known)}")
        if type_name in within:
            raise InputError(f"{self._place}: {key}: {type_name} contains itself. Fix its members.")
        return self._struct(name, structs[type_name], (*within, type_name))

    def number(self, text: str, key: str, whole: bool = False) -> int | float:
        expression = self.expression(text, key)
        try:
            value = expression(self._scope)
        except KeyError as name:
            raise InputError(
                f"{self._place}: {key}: {text!r} names {name}, which is not active at "
                f"{label_of(self._scope)}. Use it only where it is: a if condition else b"
            ) from None
        if not isinstance(value, int | float) or not math.isfinite(value) or (whole and value % 1):
            raise InputError(
                f"{self._place}: {key}: {text!r} is {value!r}{at_text(self._scope)}, but "
                + (
                    "should be a whole number. Divide with //."
                    if whole
                    else "should be a finite number."
                )
            )
        return int(value) if whole else value

    def expression(self, text: str, key: str) -> Expression:
        return shared_expression(text, self._names, f"{self._place}: {key}")

    def _argument(self, arg: ArgSpec, key: str) -> Argument:
        made = replace(self.element(arg.name, arg.type, f"{key}.type"), role=arg.role)
        if arg.shape is None:
            value = self._value(made, arg.value, f"{key}.value")
            return replace(made, value=value, symbol=arg.symbol)
        constant = self._spec.constant
        return replace(
            made,
            extents=self._sizes(arg.shape, f"{key}.shape"),
            strides=arg.strides and self._sizes(arg.strides, f"{key}.strides"),
            bounds=self._bounds(made, arg.range, key),
            tolerance=arg.tolerance,
            data=arg.data,
            constant=constant is True or arg.name in (constant or []),
            same_as=arg.same_as,
            symbol=arg.symbol,
        )

    def _struct(self, name: str, struct: StructSpec, within: tuple[str, ...]) -> Argument:
        """Lays the members out as a C compiler does."""
        members, end, alignment = [], 0, int(struct.align or 1)
        for at, spec in enumerate(struct.members):
            key = f"types.{within[-1]}[{at}]"
            member = self.element(spec.name, spec.type, f"{key}.type", within)
            step = max(spec.align or 1, 1 if struct.packed else member.alignment_bytes)
            bounds = self._bounds(member, spec.range, key)
            members.append(
                replace(member, extents=spec.shape, bounds=bounds, offset=end + -end % step)
            )
            end = members[-1].offset + math.prod(spec.shape or []) * member.item_bytes
            alignment = max(alignment, step)
        if end > MAX_STRUCT_BYTES:
            raise InputError(
                f"{self._place}: types.{within[-1]}: is over {MAX_STRUCT_BYTES >> 20} MiB. "
                "Pass its large members as arrays."
            )
        layout = [end + -end % alignment, alignment]
        return Argument(name, within[-1], "in", members=members, layout=layout)

    def _sizes(self, texts: list[str], key: str) -> list[int]:
        return [int(self.number(text, key, whole=True)) for text in texts]

    def _bounds(self, of: Argument, texts: list[str] | None, key: str) -> list[float] | None:
        if texts and of.members:
            raise InputError(
                f"{self._place}: {key}.range: {of.type} is a struct. Give its members a range."
            )
        return [self.number(t, f"{key}.range", of.kind == INTEGER) for t in texts or []] or None

    def _value(self, of: Argument, given: Any, key: str) -> Any:
        """A number, a pair for a complex one, a list for an array member, or a struct's table."""
        if of.extents:
            if isinstance(given, list) and len(given) == of.extents[0]:
                row = replace(of, extents=of.extents[1:])
                return [self._value(row, each, f"{key}[{at}]") for at, each in enumerate(given)]
            wanted = f"a list of {of.extents[0]} values"
        elif of.members:
            if isinstance(given, dict) and given.keys() == {each.name for each in of.members}:
                return {
                    m.name: self._value(m, given[m.name], f"{key}.{m.name}") for m in of.members
                }
            wanted = "{ " + ", ".join(f"{each.name} = ..." for each in of.members) + " }"
        elif kind_of(of.type) == COMPLEX:
            pair = given if isinstance(given, list) else [given, "0"]
            if len(pair) == 2 and all(isinstance(each, str) for each in pair):
                return [self.number(each, key) for each in pair]
            wanted = "a number, or [real, imaginary]"
        elif of.kind == FLOAT and given in (INFINITY, f"-{INFINITY}"):
            return float(given)
        elif isinstance(given, str):
            return self.number(given, key, of.kind == INTEGER)
        else:
            wanted = 'a number or an expression in quotes, such as "2 * N"'
        raise InputError(f"{self._place}: {key}: for {of.type}, it should be {wanted}.")

    def _with_tolerance(self, array: Argument, beside_floats: bool) -> Argument:
        """Integers beside float outputs are indices, and stay exact."""

        def settled(part: Argument) -> Argument:
            tolerance = array.tolerance
            if part.kind == INTEGER and array.members and beside_floats:
                tolerance = None
            elif tolerance is None and not (beside_floats and part.kind == INTEGER):
                tolerance = self._spec.tolerance
            atol = self._spec.atol if part.is_inexact else None
            members = part.members and list(map(settled, part.members))
            return replace(part, tolerance=tolerance, atol=atol, members=members)

        return array if array.extents is None else settled(array)
