"""How knobs and a shape's element types reach a source in C, C++, CUDA, HIP or OpenCL."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tuner.backends.base import Source
from tuner.core.config import Config, macro_of
from tuner.core.types import FLOAT8
from tuner.task.tokens import unit_of

CPP_SUFFIXES = ".cpp", ".cc", ".cxx", ".C"

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
# The compiler's own names, which are those behind int32_t and the like. An 8-bit float is its bits.
C_TYPES = {
    **{f"{u}int{n}": f"__{u.upper()}INT{n}_TYPE__" for u in ("", "u") for n in _INTEGERS},
    **dict.fromkeys(FLOAT8, "unsigned char"),
    "float16": "_Float16",
    "bfloat16": "__bf16",
    "float32": "float",
    "float64": "double",
    "bool": "_Bool",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}
CPP_TYPES = C_TYPES | {
    "bool": "bool",
    "complex64": "std::complex<float>",
    "complex128": "std::complex<double>",
}
GPU_TYPES = CPP_TYPES | {
    **{f"int{n}": f"signed {name}" for n, name in (_INTEGERS | {64: "long long"}).items()},
    **{f"uint{n}": f"unsigned {name}" for n, name in (_INTEGERS | {64: "long long"}).items()},
    "float16": "__half",
    "complex64": "float2",
    "complex128": "double2",
}
# Each narrow float's struct, and the header that has it.
CUDA_FLOATS = {
    "float16": ("__half", "cuda_fp16.h"),
    "bfloat16": ("__nv_bfloat16", "cuda_bf16.h"),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "cuda_fp8.h"),
    "float8_e5m2": ("__nv_fp8_e5m2", "cuda_fp8.h"),
}
CUDA_TYPES = GPU_TYPES | {name: struct for name, (struct, _) in CUDA_FLOATS.items()}
CUDA_HEADERS = {name: header for name, (_, header) in CUDA_FLOATS.items()}
OPENCL_TYPES = GPU_TYPES | {
    **{f"{u}int{n}": f"{u}{name}" for u in ("", "u") for n, name in _INTEGERS.items()},
    **dict.fromkeys([*FLOAT8, "bool"], "uchar"),
    "float16": "half",
    "bfloat16": "ushort",
}


def type_macros(types: Mapping[str, str], spellings: Mapping[str, str]) -> Config:
    """For `T = "float16"`: T as the language spells it, and `T_float16` for an `#ifdef`."""
    macros: Config = {}
    for variable, name in types.items():
        macros |= {variable: spellings.get(name, name), f"{variable}_{name}": 1}
    return macros


def cpp_prelude(
    types: Mapping[str, str], spellings: Mapping[str, str], headers: Mapping[str, str]
) -> str:
    """The lines before a C++ source. `headers` has the one that a type needs, if any.

    The macro stands for a typedef, so that any `template <class T>` still compiles.
    """
    needed = dict.fromkeys(headers[name] for name in types.values() if name in headers)
    lines = [f"#include <{header}>" for header in needed]
    for macro, text in type_macros(types, spellings).items():
        if types.get(macro) in spellings:
            lines.append(f"typedef {text} fleet_{macro};")
            text = f"fleet_{macro}"
        lines.append(f"#define {macro} {text}")
    return "".join(f"{line}\n" for line in lines)


def instance(entry: str, config: Config) -> str:
    """The entry, with the values of the knobs that are its template arguments."""
    name, bracket, arguments = entry.partition("<")

    def value(word: re.Match[str]) -> str:
        return macro_of(config[word[0]]) if word[0] in config else word[0]

    return name + bracket + re.sub(r"(?<![\w:])[A-Za-z_]\w*", value, arguments)


def template_knobs(source: Source) -> set[str]:
    """The names that an entry passes and a template declares. As macros, they would break it."""
    entries = [source.entry, *(each["entry"] for each in source.table.get("then", []))]
    if not (passed := set(re.findall(r"\w+", " ".join(e.partition("<")[2] for e in entries)))):
        return passed
    texts = (Path(source.folder, path).read_text(errors="replace") for path in source.files)
    return passed.intersection(name for text in texts for name in _declared(unit_of(text).code))


def _declared(tokens: Iterable[str]) -> Iterator[str]:
    """In each `template <...>`, the words that follow a type."""
    depth, before = 0, ""
    for token in tokens:
        if depth or (before, token) == ("template", "<"):
            depth = max(
                0, depth + {"<": 1, ">": -1, ">>": -2, ";": -depth, "{": -depth}.get(token, 0)
            )
            if token.isidentifier() and before.isidentifier():
                yield token
        before = token
