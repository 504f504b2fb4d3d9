"""Run-time compilers have no system headers. This stands for the one that kernels most include."""

INTEGERS = "#pragma once\n" + "".join(
    f"typedef signed {name} int{bits}_t;\ntypedef unsigned {name} uint{bits}_t;\n"
    for bits, name in {8: "char", 16: "short", 32: "int", 64: "long"}.items()
)
