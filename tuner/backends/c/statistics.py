"""What the compiler's own output says about a build, for x86-64 and Arm."""

import re

_FUNCTION = re.compile(r"^(?!\.L|L)[\w.$]+:", re.M)
_REGISTER = re.compile(r"%[xyz]mm(\d+)|\b[vqz](\d+)[.,]")
_SPILL = re.compile(
    r"^\s*(?:v?mov\w+\s+%[xyz]mm\d+,\s*-?\d*\(%r[sb]p\)|st[rp]\s+[qz]\d+,.*\[(?:sp|x29))", re.M
)


def statistics_of(assembly: str, stack_usage: str) -> dict[str, int]:
    """The worst function's vector registers, vector stores to its stack, and frame if bounded."""
    functions = _FUNCTION.split(assembly)
    statistics = {
        "registers": max(len({a or b for a, b in _REGISTER.findall(each)}) for each in functions),
        "spills": max(len(_SPILL.findall(function)) for function in functions),
    }
    if not re.search(r"\tdynamic$", stack_usage, re.M):
        statistics["local_bytes"] = max(map(int, re.findall(r"\t(\d+)\t", stack_usage)), default=0)
    return statistics
