"""The element types of a task's arguments. It imports no numpy, since builders use it."""

from collections.abc import Iterable

from tuner.core.errors import suggestion

FLOAT, COMPLEX, INTEGER, STRUCT = "float", "complex", "integer", "struct"
FLOAT8 = "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"
# numpy lacks these, and ml_dtypes has them.
NARROW = "bfloat16", *FLOAT8
TYPE_BYTES = {
    **dict.fromkeys(FLOAT8, 1),
    "bfloat16": 2,
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": 1,
    "complex64": 8,
    "complex128": 16,
}
# What people write from habit, and what they mean.
IN_C = {"half": "float16", "float": "float32", "double": "float64", "int": "int32", "long": "int64"}


def unknown_type(name: str, known: Iterable[str]) -> str:
    return f"unknown type {name!r:.100}. {suggestion(IN_C.get(name, name), known)}"


def kind_of(name: str) -> str:
    """A bool counts as an integer. Any name that is not built in is a struct's."""
    if name not in TYPE_BYTES:
        return STRUCT
    return FLOAT if FLOAT in name else COMPLEX if COMPLEX in name else INTEGER


def real_type(name: str) -> str:
    """The type of each part of a complex number. Any other type is its own."""
    return {"complex64": "float32", "complex128": "float64"}.get(name, name)
