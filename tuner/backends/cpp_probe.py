"""Asks a C++ compiler for the types of a kernel's parameters and globals, in the build itself.

Templates after the source turn each type into a number, and the numbers into the name of an empty
function. Every name in them starts with `fleet_`, since a knob may be called anything else.
"""

import re
from collections.abc import Mapping

from tuner.backends.arguments import POINTER_BYTES, MemberType, ParameterType, members_of
from tuner.backends.base import Source

_NUMBERS = {
    "float": "float32",
    "double": "float64",
    "bool": "uint8",
    "char": "int8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
}
# A type's code is (size * 64 + number) * 4 + one of these. Size and number are its elements'.
_VALUE, _POINTER, _REFERENCE, _FIXED = range(4)
_TEMPLATES = """
template <class fleet_t> struct fleet_number { enum { fleet_is = 0 }; };
template <class fleet_t> struct fleet_number<const fleet_t> : fleet_number<fleet_t> {};
template <class fleet_t> struct fleet_number<volatile fleet_t> : fleet_number<fleet_t> {};
template <class fleet_t> struct fleet_number<const volatile fleet_t> : fleet_number<fleet_t> {};
%(numbers)s
template <class fleet_t, class = void> struct fleet_size { enum { fleet_is = 0 }; };
template <class fleet_t> struct fleet_size<fleet_t, decltype(void(sizeof(fleet_t)))> {
    enum { fleet_is = sizeof(fleet_t) };
};
template <class fleet_t, int fleet_how> struct fleet_code {
    static const long long fleet_is =
        (fleet_size<fleet_t>::fleet_is * 64LL + fleet_number<fleet_t>::fleet_is) * 4 + fleet_how;
};
template <class fleet_t, decltype(sizeof 0) fleet_n, int fleet_how>
struct fleet_code<fleet_t[fleet_n], fleet_how> : fleet_code<fleet_t, fleet_how> {};
template <class fleet_t> struct fleet_type : fleet_code<fleet_t, 0> {};
template <class fleet_t> struct fleet_type<fleet_t *> : fleet_code<fleet_t, 1> {};
template <class fleet_t> struct fleet_type<fleet_t &> : fleet_code<fleet_t, 2> {};
template <class fleet_t> struct fleet_global : fleet_code<fleet_t, 3> {};
template <class fleet_t> struct fleet_global<fleet_t *> : fleet_code<fleet_t, 1> {};
template <class fleet_t> struct fleet_global<const fleet_t *> : fleet_code<fleet_t, 3> {};
template <class fleet_t> struct fleet_global<fleet_t **> : fleet_code<fleet_t, 3> {};
template <long long...> struct fleet_list {};
template <class fleet_t> struct fleet_types { typedef fleet_list<> fleet_is; };
template <class fleet_r, class... fleet_t> struct fleet_types<fleet_r (*)(fleet_t...)> {
    typedef fleet_list<fleet_type<fleet_t>::fleet_is...> fleet_is;
};
#ifdef __cpp_noexcept_function_type
template <class fleet_r, class... fleet_t>
struct fleet_types<fleet_r (*)(fleet_t...) noexcept> : fleet_types<fleet_r (*)(fleet_t...)> {};
#endif
template <class fleet_t> %(kernel)s void fleet_signature() {}
template <class fleet_t> %(kernel)s void fleet_symbols() {}
"""
_MEMBERS = """
#ifndef __CUDACC_RTC__
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
#endif
template <class fleet_t> struct fleet_item { typedef fleet_t fleet_of; };
template <class fleet_t> struct fleet_item<fleet_t *> : fleet_item<fleet_t> {};
template <class fleet_t> struct fleet_item<fleet_t &> : fleet_item<fleet_t> {};
template <class fleet_t, decltype(sizeof 0) fleet_n>
struct fleet_item<fleet_t[fleet_n]> : fleet_item<fleet_t> {};
template <int fleet_n, class... fleet_t> struct fleet_nth : fleet_item<void> {};
template <int fleet_n, class fleet_h, class... fleet_t>
struct fleet_nth<fleet_n, fleet_h, fleet_t...> : fleet_nth<fleet_n - 1, fleet_t...> {};
template <class fleet_h, class... fleet_t>
struct fleet_nth<0, fleet_h, fleet_t...> : fleet_item<fleet_h> {};
template <int fleet_n, class fleet_r, class... fleet_t>
%(device)s fleet_nth<fleet_n, fleet_t...> fleet_parameter(fleet_r (*)(fleet_t...));
template <long long...> %(kernel)s void fleet_members() {}
"""
# A member's code is (size << 32 | offset) << 6 | number, or 0 if the struct has no such member.
_MEMBER = """
template <class fleet_t, class = void> struct fleet_has_%(name)s : fleet_item<void> {
    static const long long fleet_is = 0;
};
#if !defined(%(name)s) && %(is_name)d
template <class fleet_t>
struct fleet_has_%(name)s<fleet_t, decltype(void(sizeof(fleet_t::%(name)s)))>
    : fleet_item<decltype(fleet_t::%(name)s)> {
    static const long long fleet_is = ((long long)sizeof(fleet_t::%(name)s) << 38)
        + %(offset)s * 64 + fleet_code<decltype(fleet_t::%(name)s), 0>::fleet_is / 4 %% 64;
};
#endif
"""
# A task's member may have such a name, and the source's cannot.
_KEYWORDS = re.compile(
    r"align(as|of)|and|asm|auto|bit(and|or)|bool|break|case|catch|char|class|compl|concept|const"
    r"|continue|default|delete|do|double|else|enum|explicit|export|extern|false|float|for|friend"
    r"|goto|if|inline|int|long|mutable|namespace|new|not|operator|x?or|private|protected|public"
    r"|register|requires|return|short|(un)?signed|sizeof|static|struct|switch|template|this|throw"
    r"|true|try|type(def|id|name|of)|union|using|virtual|void|volatile|while"
)


class TypeProbe:
    """`floats` has the narrow floats that the compiler knows, by their names in C++.

    One that is in `conditions` is known only where that macro is defined. `offset` is how the
    compiler spells a member's offset.
    """

    def __init__(
        self,
        floats: Mapping[str, str],
        conditions: Mapping[str, str] | None = None,
        offset: str = "__builtin_offsetof(fleet_t, {})",
    ) -> None:
        self._numbers = _NUMBERS | dict(floats)
        self._conditions = conditions or {}
        self._offset = offset

    def text(self, source: Source, kernel: str = "__global__") -> str:
        lines = []
        for number, name in enumerate(self._numbers, 1):
            line = f"{name};" if name.startswith("struct ") else ""
            line += (
                f"template <> struct fleet_number<{name}> {{ enum {{ fleet_is = {number} }}; }};"
            )
            macro = self._conditions.get(name)
            lines.append(f"#ifdef {macro}\n{line}\n#endif" if macro else line)
        text = "\n" + _TEMPLATES % {"numbers": "\n".join(lines), "kernel": kernel}
        if names := sorted({member["path"][-1][0] for _, member in members_of(source.args)}):
            text += _MEMBERS % {"kernel": kernel, "device": kernel and "__device__"}
        for name in names:
            offset = self._offset.format(name)
            text += _MEMBER % {
                "name": name,
                "offset": offset,
                "is_name": not _KEYWORDS.fullmatch(name),
            }
        return text

    @staticmethod
    def members(source: Source, entry: str) -> list[str]:
        """One expression, or none if no argument is a struct."""
        codes = []
        for at, member in members_of(source.args):
            owner = f"decltype(fleet_parameter<{at}>(&{entry}))"
            for name, _ in member["path"]:
                owner = f"fleet_has_{name}<{owner}::fleet_of>"
            codes.append(f"{owner}::fleet_is")
        return [f"fleet_members<{', '.join(codes)}>"] if codes else []

    def member_types(self, symbol: str) -> dict[int, MemberType]:
        names, codes = ["", *self._numbers.values()], map(int, re.findall(r"Lx(\d+)E", symbol))
        found = ((at, code) for at, code in enumerate(codes) if code)
        return {at: MemberType(c % 2**38 // 64, c >> 38, names[c % 64]) for at, c in found}

    @staticmethod
    def expression(entry: str) -> str:
        return f"fleet_signature<fleet_types<decltype(&{entry})>::fleet_is>"

    @staticmethod
    def globals(source: Source) -> str:
        codes = (f"fleet_global<decltype(&{each['symbol']})>::fleet_is" for each in source.globals)
        return f"fleet_symbols<fleet_list<{', '.join(codes)}> >"

    def types(self, symbol: str, sizes: list[int] | None = None) -> list[ParameterType]:
        """`symbol` is a lowered expression, and `sizes` are the parameters' in a GPU's binary."""
        codes = list(map(int, re.findall(r"Lx(\d+)E", symbol)))
        if sizes is not None and len(codes) != len(sizes):
            return [ParameterType(size_bytes=size) for size in sizes]
        return list(map(self._type, codes))

    def _type(self, code: int) -> ParameterType:
        size, number, how = code // 256, ["", *self._numbers.values()][code // 4 % 64], code % 4
        return ParameterType(
            is_pointer={_VALUE: False, _REFERENCE: None}.get(how, True),
            number=number,
            size_bytes=POINTER_BYTES if how == _POINTER else size,
            element_bytes=None if how == _VALUE else size or None,
            is_fixed=how == _FIXED,
        )
