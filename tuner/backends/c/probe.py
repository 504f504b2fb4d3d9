"""Asks the C compiler for a function's parameter types.

The probe is the preprocessed source up to the function's body, with a new body that writes each
parameter's class and size into the assembly. So typedefs and macros mean what they do in the build.
"""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.backends.arguments import MemberType, ParameterType, members_of
from tuner.task.tokens import closing, split

MAX_AXES = 4
# The values of __builtin_classify_type.
_INTEGERS, _POINTER, _FLOAT = (1, 2, 3, 4), 5, 8
_ELEMENTS = {
    "float": "float32",
    "double": "float64",
    "_Float16": "float16",
    "__fp16": "float16",
    "__bf16": "bfloat16",
    "float _Complex": "complex64",
    "double _Complex": "complex128",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "long long": "int64",
}
_ELEMENTS |= {f"unsigned {c}": f"u{name}" for c, name in _ELEMENTS.items() if "int" in name}
_ATTRIBUTE = re.compile(r"__attribute__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_BODY = re.compile(r"\s*\{")
_ANSWER = re.compile(r'fleet \D?(\d+) [$#]?(-?\d+) \D?(\d+) \D?(\d+) \D?(\d+)"')


@dataclass(frozen=True)
class Declaration:
    """`head` is the preprocessed text up to the function's body."""

    head: str
    parameters: Sequence[str]

    @classmethod
    def find(cls, text: str, entry: str) -> "Declaration | None":
        """None if the text does not define the function with a fixed list of parameters."""
        for found in re.finditer(rf"{entry}(?<!\w{entry})\s*\(", text):
            end = closing(text, found.end() - 1)
            if _BODY.match(text, end + 1):
                inside = _ATTRIBUTE.sub(" ", text[found.end() : end])
                parameters = [" ".join("".join(part).split()) for part in split(inside, ",")]
                if "..." in parameters:
                    return None
                return cls(text[: end + 1], [] if parameters in ([""], ["void"]) else parameters)
        return None

    def key(self) -> str:
        """The parameters and the typedefs that they use, which decide their types."""
        texts = list(self.parameters)
        typedefs = re.findall(r"typedef\b(?:[^;{}]|\{[^{}]*\})*+", self.head)
        by_name: dict[str, list[str]] = {}
        for typedef in typedefs:
            for name in re.findall(r"(\w+)\s*(?=$|[,\[)]|__attribute__)", typedef):
                by_name.setdefault(name, []).append(typedef)
        for text in texts:  # The list grows as typedefs are found.
            for name in re.findall(r"\w+", text):
                texts += by_name.pop(name, [])
        return "\n".join(texts)

    def probe(self, structs: Container[int] = ()) -> str:
        """`structs` are the places of the pointers whose elements' size matters."""
        lines = []
        for at, name in enumerate(map(name_of, self.parameters)):
            kind = f"__builtin_classify_type({name})"
            element = f"*__builtin_choose_expr({kind} == {_POINTER}, {name}, &{name})"
            size = f"sizeof({element})" if at in structs else "0"
            lines.append(_report(at, kind, f"sizeof({name})", _number(element, self.head), size))
        return "\n".join([self.head, "{", *lines, "}", ""])

    def members_probe(self, args: Sequence[Mapping[str, Any]], absent: Container[int]) -> str:
        """An error in a member's line is at `member:N`, where N is its place plus one."""
        lines = []
        for at, (place, member) in enumerate(members_of(args)):
            if at not in absent:
                *above, (name, axes) = member["path"]
                owner = name_of(self.parameters[place]) + "[0]" * args[place]["is_array"]
                owner += "".join(f".{each}{'[0]' * count}" for each, count in above)
                offset = f"__builtin_offsetof(__typeof__({owner}), {name})"
                number = _number(f"{owner}.{name}{'[0]' * (axes - 1)}", self.head)
                report = _report(at, offset, f"sizeof({owner}.{name})", number, 0)
                lines += [f'# {at + 1} "member"', f"{{ {report} }}"]
        return "\n".join([self.head, "{", *lines, "}", ""])

    def types(self, assembly: str) -> list[ParameterType]:
        """Reads the probe's output. A type that is not in it is unknown."""
        types = [ParameterType(spelt=spelt) for spelt in self.parameters]
        for at, kind, size, number, element_bytes in _answers(assembly):
            if kind in _INTEGERS or (kind == _FLOAT and not number):
                number = f"{'float' if kind == _FLOAT else 'int'}{8 * size}"
            spelt = self.parameters[at]
            types[at] = ParameterType(kind == _POINTER, number, size, spelt, element_bytes or None)
        return types


def globals_probe(text: str, symbols: Sequence[str]) -> str:
    """The whole preprocessed source, and a function that reports on each of these globals."""
    lines: list[str] = []
    for at, name in enumerate(symbols):
        element = name
        for _ in range(MAX_AXES):  # Only an array changes its type when it is used as a value.
            decayed = f"__typeof__((void)0, {element})"
            is_array = f"!__builtin_types_compatible_p(__typeof__({element}), {decayed})"
            first = f"__builtin_choose_expr({is_array}, {element}, &{element})[0]"
            element = f"(*fleet_{len(lines)})"
            lines.append(f"__typeof__({first}) {element};")
        is_const = (
            f"__builtin_types_compatible_p(__typeof__(&{element}), const __typeof__({element}) *)"
        )
        is_fixed = f"{is_const} || __builtin_classify_type({element}) == {_POINTER}"
        lines.append(_report(at, is_fixed, "0", _number(element, text), f"sizeof({element})"))
    return "\n".join([text, "void fleet_probe(void) {", *lines, "}", ""])


def global_types(assembly: str) -> list[ParameterType]:
    return [
        ParameterType(True, number, element_bytes=element_bytes, is_fixed=bool(is_fixed))
        for _, is_fixed, _, number, element_bytes in sorted(_answers(assembly))
    ]


def member_types(assembly: str) -> dict[int, MemberType]:
    return {at: MemberType(offset, size, of) for at, offset, size, of, _ in _answers(assembly)}


def _number(value: str, text: str) -> str:
    """An expression for the place in `_ELEMENTS` of the type of a value, or of an array's items."""
    # A compiler need not have a type that the source does not name.
    tests = (
        f"__builtin_types_compatible_p(__typeof__({value}), {form}) ? {number} : "
        for number, c in enumerate(_ELEMENTS, 1)
        if c[0] != "_" or c in text
        for form in (c, f"{c}[]", f"const {c}[]")
    )
    return f"{''.join(tests)}0"


def _report(*values: object) -> str:
    operands = ", ".join(f'"i"({value})' for value in values)
    return rf'__asm__ volatile(".ascii \"fleet %0 %1 %2 %3 %4\"" : : {operands});'


def _answers(assembly: str) -> list[tuple[int, int, int, str, int]]:
    names = ["", *_ELEMENTS.values()]
    found = (map(int, each.groups()) for each in _ANSWER.finditer(assembly))
    return [(at, kind, size, names[number], element) for at, kind, size, number, element in found]


def name_of(parameter: str) -> str:
    """The last word, apart from an array's sizes and a function pointer's own parameters."""
    words = re.findall(r"\w+", re.sub(r"\[.*|\)\s*\(.*|=.*", "", parameter))
    return str(words[-1]) if words else ""
