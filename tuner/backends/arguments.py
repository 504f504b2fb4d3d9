"""Compares a task's `args` with the parameters that a compiler reports for its kernel.

The count, pointer against scalar, and each number's kind and width must agree. These may differ:
signedness; the elements behind a pointer to void, char, a vector or a struct; complex numbers read
as their parts; 16-bit floats held as 16-bit integers; narrow elements read as packed words; a
scratch array of bytes for any pointer; and a 64-bit 0 for a null pointer. A variadic or K&R
function is not compared, nor one in a file that the flags add.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tuner.backends.base import Source
from tuner.core.trial import Refused, Rejection, Status
from tuner.core.types import FLOAT8, STRUCT, TYPE_BYTES, kind_of, real_type

ARGUMENTS_DIFFER = "arguments differ"
POINTER_BYTES = 8
_LAYOUT = (
    "Give types.{} the source's members, in order. Where the source has alignas or a vector such "
    "as float4, give that member an 'align'; where it has #pragma pack(1), set packed = true"
)

# Words that hold several narrower values, or a 16-bit float's bits: the kernel's type, then args'.
_PACKED = {
    "uint32": {"int8", "uint8", "int16", "uint16", "float16", "bfloat16", *FLOAT8},
    "uint64": {"int8", "uint8", *FLOAT8},
    "int32": {"int8"},
    **{name: {"float16", "bfloat16"} for name in ("int16", "uint16")},
    **{name: {"int16", "uint16"} for name in ("float16", "bfloat16")},
}


@dataclass(frozen=True)
class ParameterType:
    """A parameter's type, as far as the compiler tells it.

    `number` is the type of a scalar or of a pointer's elements, as a task would name it. It is
    empty for `void`, a struct or a vector. `is_pointer` is None where either would do. `spelt` is
    the source's own text. `element_bytes` is the size of what a pointer points to. A global is
    described as a pointer to it, and `is_fixed` if it is const or is itself a pointer.
    """

    is_pointer: bool | None = None
    number: str = ""
    size_bytes: int | None = None
    spelt: str = ""
    element_bytes: int | None = None
    is_fixed: bool = False
    is_local: bool = False

    def __str__(self) -> str:
        what = self.number or f"a value of {self.size_bytes} bytes"
        if self.is_pointer:
            target = self.number or (self.element_bytes and f"{self.element_bytes} bytes each")
            what = (
                f"a {'local ' if self.is_local else ''}pointer{f' to {target}' if target else ''}"
            )
        return f"{what} ({self.spelt})" if self.spelt else what


class MemberType(NamedTuple):
    """A struct's member. `number` is as in `ParameterType`."""

    offset: int
    size_bytes: int
    number: str

    def __str__(self) -> str:
        what = f" of {self.number}" if self.number else ""
        return f"{self.size_bytes} bytes{what} at offset {self.offset}"


def check_arguments(
    entry: str,
    parameters: Sequence[ParameterType],
    args: Sequence[Mapping[str, Any]],
    in_registers: bool = False,
) -> None:
    """Raises `Refused` at the first difference. `args` are as in `Source`.

    With `in_registers`, floats and integers are passed apart, so neither can hold the other.
    """
    if len(parameters) != len(args):
        own = ", ".join(filter(None, (each.spelt for each in parameters)))
        takes = f"{len(parameters)} argument{'' if len(parameters) == 1 else 's'}"
        names = ", ".join(arg["name"] for arg in args)
        raise mismatch(
            f"{entry} takes {takes}{f' ({own})' if own else ''}, and args has {len(args)} ({names})"
        )
    for at, (parameter, arg) in enumerate(zip(parameters, args, strict=True)):
        fits = (
            _array_fits(parameter, arg) if arg["is_array"] else _fits(parameter, arg, in_registers)
        )
        if not fits or parameter.is_local != arg.get("is_local", False):
            given = f"args[{arg.get('index', at)}]: {arg['name']!r} is {_described(arg)}"
            is_struct = kind_of(arg["type"]) == STRUCT and not parameter.number
            remedy = [_LAYOUT.format(arg["type"])] if is_struct else []
            raise mismatch(f"{given}, and {entry} takes {parameter}", *remedy)


def members_of(args: Sequence[Mapping[str, Any]]) -> list[tuple[int, Mapping[str, Any]]]:
    """The members of every struct, each with its argument's place."""
    return [(at, member) for at, arg in enumerate(args) for member in arg.get("members", [])]


def check_members(found: Mapping[int, MemberType], args: Sequence[Mapping[str, Any]]) -> None:
    """`found` has those that the source names too, by their place in `members_of`."""
    for at, (place, member) in enumerate(members_of(args)):
        if (own := found.get(at)) is None:
            continue
        arg, given = args[place], MemberType(member["offset"], member["size_bytes"], member["type"])
        fits = kind_of(given.number) == STRUCT or _holds(own.number, given.number)
        if not fits or own[:2] != given[:2]:
            name = ".".join([arg["name"], *(name for name, _ in member["path"])])
            what = f"args[{arg['index']}]: {name} is {given}, and in the source {own}"
            raise mismatch(what, _LAYOUT.format(arg["type"]))


def check_globals(types: Sequence[ParameterType], args: Sequence[Mapping[str, Any]]) -> None:
    """`args` are those with a `symbol`. Sizes depend on the shape, and are compared at a launch."""
    for own, arg in zip(types, args, strict=True):
        place, symbol = f"args[{arg['index']}]: {arg['name']!r}", arg["symbol"]
        if own.is_fixed:
            raise mismatch(f"{place} cannot fill {symbol}, which is const or a pointer")
        if not _array_fits(own, arg):
            holds = own.number or f"values of {own.element_bytes} bytes"
            raise mismatch(f"{place} is {_described(arg)}, and {symbol} holds {holds}")


def mismatch(what: str, remedy: str = "Fix one of them") -> Refused:
    return Refused(Rejection(Status.BUILD_ERROR, ARGUMENTS_DIFFER, f"{what}. {remedy}."))


def no_entry(path: str, what: str, entry: str) -> Refused:
    detail = f"{path} has no {what} {entry!r}. Set 'entry' to the kernel's name."
    return Refused(Rejection(Status.BUILD_ERROR, "no entry point", detail))


def unusable(source: Source, why: str, diagnostic: str = "") -> Refused:
    """For an error in Fleet's own lines around a source, which name what the task names."""
    keys = ["'entry'", *(["each 'symbol'"] if source.globals else []), *source.types]
    detail = f"with {source.path}: {why.rstrip('.')}. Check the task's {' and '.join(keys)}."
    return Refused(Rejection(Status.BUILD_ERROR, "no entry point", detail, diagnostic))


def _described(arg: Mapping[str, Any]) -> str:
    what = (
        "a local array of"
        if arg.get("is_local")
        else "an array of"
        if arg["is_array"]
        else "a scalar"
    )
    size = f" ({_bytes(arg)} bytes)" if kind_of(arg["type"]) == STRUCT else ""
    return f"{what} {arg['type']}{size}"


def _array_fits(parameter: ParameterType, arg: Mapping[str, Any]) -> bool:
    if parameter.is_pointer is False:  # A struct may wrap a pointer.
        return not parameter.number and parameter.size_bytes in (None, POINTER_BYTES)
    own, given = parameter.number, arg["type"]
    if own in ("int8", "uint8") or (arg["is_scratch"] and _bytes(arg) == 1):
        return True
    if kind_of(given) == STRUCT:
        if own:  # A struct of one type of number may be read as an array of those.
            return all(_same(own, real_type(each)) for each in arg["numbers"])
        return parameter.element_bytes in (None, 1, _bytes(arg))
    return _holds(own, given)


def _holds(own: str, given: str) -> bool:
    """Whether memory of the source's type may be filled with numbers of the task's."""
    is_same = _same(own, given) or own == real_type(given)
    return own in ("", "int8", "uint8") or is_same or given in _PACKED.get(own, ())


def _fits(parameter: ParameterType, arg: Mapping[str, Any], in_registers: bool) -> bool:
    own, given = parameter.number, arg["type"]
    if parameter.is_pointer:
        return bool(arg["is_null"])
    if not own:
        return parameter.size_bytes in (None, _bytes(arg))
    if parameter.size_bytes is None and kind_of(given) == STRUCT:  # As a shader reports a struct.
        return all(_same(own, each) for each in arg["numbers"])
    if TYPE_BYTES.get(own) != _bytes(arg):
        return False
    is_byte = own in ("int8", "uint8") and given in ("bool", *FLOAT8)
    as_bits = not in_registers and given in _PACKED.get(own, ())
    return is_byte or as_bits or _same(own, given)


def _same(one: str, other: str) -> bool:
    return one.removeprefix("u") == other.removeprefix("u")


def _bytes(arg: Mapping[str, Any]) -> int:
    return TYPE_BYTES.get(arg["type"]) or int(arg["item_bytes"])
