"""Asks the C compiler for a function's parameter types.

The probe is the preprocessed source up to the function's body, with a new body that writes each
parameter's class and size into the assembly. So typedefs and macros mean what they do in the build.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.backends.arguments import ParameterType
from tuner.task.tokens import closing, split, unit_of

# The values of __builtin_classify_type.
_INTEGERS, _POINTER, _FLOAT = (1, 2, 3, 4), 5, 8
_ELEMENTS = {
    "float": "float32",
    "double": "float64",
    "_Float16": "float16",
    "__fp16": "float16",
    "__bf16": "bfloat16",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "long long": "int64",
}
_ELEMENTS |= {f"unsigned {c}": f"u{name}" for c, name in _ELEMENTS.items() if "int" in name}
_ATTRIBUTE = re.compile(r"__attribute__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_BODY = re.compile(r"\s*(?:noexcept\s*)?\{")
_ANSWER = re.compile(r'fleet \D?(\d+) [$#]?(-?\d+) \D?(\d+) \D?(\d+)"')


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

    def probe(self, is_cpp: bool) -> str:
        # A compiler need not have a type that the source does not name.
        known = [] if is_cpp else [c for c in _ELEMENTS if c[0] != "_" or c in self.head]
        lines = []
        for at, name in enumerate(map(name_of, self.parameters)):
            kind = f"__builtin_classify_type({name})"
            element = f"__typeof__(*__builtin_choose_expr({kind} == {_POINTER}, {name}, (char *)0))"
            tests = (
                f"__builtin_types_compatible_p({element}, {form}) ? {number} : "
                for number, c in enumerate(_ELEMENTS, 1)
                if c in known
                for form in (c, f"{c}[]", f"const {c}[]")
            )
            values = at, kind, f"sizeof({name})", f"{''.join(tests)}0"
            operands = ", ".join(f'"i"({value})' for value in values)
            lines.append(rf'__asm__ volatile(".ascii \"fleet %0 %1 %2 %3\"" : : {operands});')
        # The function may be in a block of extern "C".
        depth = (code := unit_of(self.head).code).count("{") - code.count("}") if is_cpp else 0
        return "\n".join([self.head, "{", *lines, "}" * (1 + depth), ""])

    def types(self, assembly: str) -> list[ParameterType]:
        """Reads the probe's output. A type that is not in it is unknown."""
        types = [ParameterType(spelt=spelt) for spelt in self.parameters]
        for found in _ANSWER.finditer(assembly):
            at, kind, size, element = map(int, found.groups())
            number = ["", *_ELEMENTS.values()][element]
            if kind == _FLOAT or kind in _INTEGERS:
                number = f"{'float' if kind == _FLOAT else 'int'}{8 * size}"
            types[at] = ParameterType(kind == _POINTER, number, size, self.parameters[at])
        return types


def name_of(parameter: str) -> str:
    """The last word, apart from an array's sizes and a function pointer's own parameters."""
    words = re.findall(r"\w+", re.sub(r"\[.*|\)\s*\(.*|=.*", "", parameter))
    return str(words[-1]) if words else ""
