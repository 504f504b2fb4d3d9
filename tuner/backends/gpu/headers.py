"""Run-time compilers have no system headers. This stands for the one that kernels most include."""

_SIZES = {8: "char", 16: "short", 32: "int", 64: "long long"}
_LINES = [
    "#pragma once",
    *(f"typedef signed {name} int{bits}_t;" for bits, name in _SIZES.items()),
    *(f"typedef unsigned {name} uint{bits}_t;" for bits, name in _SIZES.items()),
    "typedef uint64_t uintptr_t;",
    "typedef int64_t intptr_t;",
    *(f"namespace std {{ using ::{u}int{bits}_t; }}" for bits in _SIZES for u in ("", "u")),
]
for _bits in _SIZES:
    _most, _long = 2 ** (_bits - 1) - 1, "LL" * (_bits == 64)
    _limits = {
        f"INT{_bits}_MAX": f"{_most}{_long}",
        f"INT{_bits}_MIN": f"(-{_most}{_long} - 1)",
        f"UINT{_bits}_MAX": f"{2 * _most + 1}{'U' * (_bits >= 32)}{_long}",
    }
    _LINES += [f"#ifndef {name}\n#define {name} {text}\n#endif" for name, text in _limits.items()]

INTEGERS = "\n".join(_LINES) + "\n"
