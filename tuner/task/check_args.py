"""The errors in a task's `args` and `[types]`. Only the first is reported."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tuner.core.config import label_of
from tuner.core.errors import suggestion
from tuner.core.problem import LOCAL, Argument, Problem
from tuner.core.types import IN_C, INTEGER, TYPE_BYTES
from tuner.task.spec import ArgSpec
from tuner.task.task import Task


def spec_errors(task: Task) -> Iterator[str]:
    spec = task.spec
    yield from _named_twice("args", [arg.name for arg in spec.args])
    for symbol, count in Counter(arg.symbol for arg in spec.args if arg.symbol).items():
        if count > 1:
            yield f"args: two fill the symbol {symbol!r}. Remove one."
    for name, struct in (spec.types or {}).items():
        if name in TYPE_BYTES or name in IN_C or name in task.variables:
            yield f"types.{name}: a built-in type or a shape variable has this name. Rename it."
        yield from _named_twice(f"types.{name}", [member.name for member in struct.members])
    for index, arg in enumerate(spec.args):
        yield from (f"args[{index}]: {error}" for error in _key_errors(arg))
    outputs = [arg.name for arg in spec.args if "out" in arg.role]
    if not outputs:
        yield 'args: none is an output, so nothing can be checked. Give one role = "out".'
    for name in spec.constant if isinstance(spec.constant, list) else ():
        if name not in outputs:
            yield f"constant: unknown output {name!r}. {suggestion(name, outputs)}"
    for backend in spec.kernel:
        for name in sorted(task.argument_knobs - task.knobs(backend).keys()):
            yield f"args: the knob {name} is not one of [kernel.{backend}]. Move it to [knobs]."
    if task.trusts_baseline and task.case_knobs:
        yield (
            f"reference: the knob {task.case_knobs[0]} changes the inputs or the size of an "
            "output, so one config's output says nothing of another's. Write a reference, or for "
            "an output a 'reduce' function."
        )


def _named_twice(key: str, names: list[str]) -> Iterator[str]:
    twice = (name for name, count in Counter(names).items() if count > 1)
    return (f"{key}: two are named {name!r}. Rename one." for name in twice)


def _key_errors(arg: ArgSpec) -> Iterator[str]:
    if (arg.shape is None) == (arg.value is None):
        yield "give either 'shape', for an array, or 'value'."
    if arg.shape is None and (arg.role != "in" or arg.range):
        yield "a 'value' cannot be an output or have a range. Make it an array: shape = [1]."
    if arg.data is not None and (arg.shape is None or "in" not in arg.role or arg.range):
        yield "'data' is for an input array that has no 'range'."
    if arg.strides is not None and len(arg.strides) != len(arg.shape or []):
        yield "'strides' needs a 'shape' with as many axes. Give one stride for each."
    if arg.symbol and (arg.role != "in" or arg.same_as):
        yield "a 'symbol' is filled from an input of its own. Remove 'role' and 'same_as'."
    if arg.role == LOCAL and (arg.range or arg.strides or arg.same_as or arg.tolerance):
        yield "local memory has only a 'type' and a 'shape'. Remove the other keys."


def size_errors(problem: Problem) -> Iterator[str]:
    at = f"at {label_of(problem.shape | problem.knobs)}"
    for index, argument in enumerate(problem.arguments):
        key = f"args[{index}]"
        if min(argument.extents or [0]) < 0:
            yield f"{key}.shape: {argument.extents} {at} has a negative size."
        if argument.strides and _overlaps(argument):
            yield (
                f"{key}.strides: {argument.strides} {at} make elements of the shape "
                f"{argument.extents} overlap or run backwards. Each stride must span the axes "
                "with smaller strides."
            )
        yield from _number_errors(key, argument, argument.value, at)
        if argument.same_as:
            yield from _alias_errors(key, argument, problem, at)


def _overlaps(array: Argument) -> bool:
    span, extents = 1, array.extents or []
    for stride, size in sorted(zip(array.strides or [], extents, strict=True)):
        if stride < 0 or (size > 1 and stride < span and all(extents)):
            return True
        span += stride * max(0, size - 1)
    return False


def _number_errors(key: str, argument: Argument, value: Any, at: str) -> Iterator[str]:
    if argument.bounds and argument.bounds[0] > argument.bounds[1]:
        yield f"{key}.range: {argument.bounds} {at} is empty. Put the lower bound first."
    if isinstance(value, list) and argument.extents:
        for each in value:
            yield from _number_errors(
                key, replace(argument, extents=argument.extents[1:]), each, at
            )
    elif argument.kind == INTEGER:
        low, high = argument.integer_range
        for number in [*(argument.bounds or []), value or 0]:
            if not low <= number <= high:
                yield f"{key}: {number} {at} does not fit {argument.type}. Widen the type."
    else:
        for member in argument.members or []:
            yield from _number_errors(
                f"{key}.{member.name}", member, value and value[member.name], at
            )


def _alias_errors(key: str, alias: Argument, problem: Problem, at: str) -> Iterator[str]:
    arrays = {each.name: each for each in problem.arrays if not each.symbol}
    if (owner := arrays.get(name := str(alias.same_as))) is None:
        yield f"{key}.same_as: unknown array {name!r}. {suggestion(name, arrays)}"
        return
    if alias.role != "in" or alias.bounds or alias.data:
        yield f"{key}: its role, range and data are those of {owner.name}. Remove them."
    if alias.extents is None or (alias.type, alias.size_bytes) != (owner.type, owner.size_bytes):
        yield (
            f"{key}.same_as: {alias.name} and {owner.name} differ in type or size {at}. "
            "Make them match."
        )
    if (alias.strides or owner.strides) and (
        (alias.strides, alias.extents) != (owner.strides, owner.extents)
    ):
        yield f"{key}.same_as: {alias.name} and {owner.name} differ in strides. Make them match."
