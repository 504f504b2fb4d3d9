"""Reads what NVIDIA's assembler says with -v. Spills are bytes stored, for each thread."""

import re

_FIGURES = {
    "registers": r"Used (\d+) registers",
    "shared_bytes": r"(\d+) bytes smem",
    "spills": r"(\d+) bytes spill stores",
    "local_bytes": r"(\d+) bytes (?:stack frame|cumulative stack size)",
}


def most_threads(registers: int) -> int:
    """In a block. A multiprocessor has 4 x 16,384 registers, and allots them to warps by 256."""
    return 4 * 32 * (16384 // (256 * max(1, -(-registers // 8))))


def ptxas_statistics(log: str) -> dict[str, dict[str, int]]:
    """By symbol. A function that was not inlined follows its caller, and counts for it."""
    _, *parts = re.split(r"Compiling entry function '([^']+)'", log)
    return {
        symbol: {
            name: max(map(int, re.findall(pattern, text)), default=0)
            for name, pattern in _FIGURES.items()
        }
        for symbol, text in zip(parts[::2], parts[1::2], strict=True)
    }
