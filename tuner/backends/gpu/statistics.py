"""Reads a kernel's statistics from an AMD code object, or from the log of NVIDIA's ptxas."""

import re
import struct
from contextlib import suppress
from typing import Any

import msgpack

_MAGIC = b"\x7fELF\x02\x01"
_METADATA = 32
_FIGURES = {
    "registers": r"Used (\d+) registers",
    "shared_bytes": r"(\d+) bytes smem",
    "spills": r"(\d+) bytes spill stores",
    "local_bytes": r"(\d+) bytes (?:stack frame|cumulative stack size)",
}


def elf_sections(elf: bytes) -> dict[str, bytes]:
    """The sections by name. Empty for anything but a 64-bit little-endian ELF file."""
    with suppress(struct.error, IndexError, ValueError):
        if elf.startswith(_MAGIC):
            (start,) = struct.unpack_from("<Q", elf, 0x28)
            size, count, names = struct.unpack_from("<3H", elf, 0x3A)
            heads = [struct.unpack_from("<I20xQQ", elf, start + at * size) for at in range(count)]
            text = elf[heads[names][1] :]
            return {
                text[name : text.index(0, name)].decode(): elf[offset : offset + length]
                for name, offset, length in heads
            }
    return {}


def amdgpu_kernels(elf: bytes) -> dict[str, dict[str, Any]]:
    """Each kernel's metadata, by symbol."""
    notes, at = elf_sections(elf).get(".note", b""), 0
    with suppress(struct.error, ValueError, KeyError, TypeError):
        while at < len(notes):
            name_size, size, kind = struct.unpack_from("<3I", notes, at)
            at += 12 + name_size + -name_size % 4
            if kind == _METADATA:
                listed = msgpack.unpackb(notes[at : at + size])["amdhsa.kernels"]
                return {kernel[".name"]: kernel for kernel in listed}
            at += size + -size % 4
    return {}


def amdgpu_statistics(kernel: dict[str, Any]) -> dict[str, int]:
    """Spills are bytes for each thread. Scalar registers spill to vector ones, and do not count."""
    found = {
        "registers": kernel[".vgpr_count"],
        "shared_bytes": kernel[".group_segment_fixed_size"],
        "spills": 4 * kernel.get(".vgpr_spill_count", 0),
    }
    if not kernel.get(".uses_dynamic_stack"):
        found["local_bytes"] = kernel[".private_segment_fixed_size"]
    return found


def amdgpu_shared_bytes(arch: str) -> int:
    """The most that one block may have."""
    return 1024 * (160 if arch.startswith("gfx95") else 64)


def most_threads(registers: int) -> int:
    """The largest block. A multiprocessor has 4 x 16,384 registers, allotted in steps of 256."""
    return 4 * 32 * (16384 // (256 * max(1, -(-registers // 8))))


def ptxas_statistics(log: str) -> dict[str, dict[str, int]]:
    """Statistics by symbol, from `ptxas -v`. Spills are bytes stored, for each thread.

    A function that was not inlined follows its caller in the log, and counts for it.
    """
    _, *parts = re.split(r"Compiling entry function '([^']+)'", log)
    return {
        symbol: {
            name: max(map(int, re.findall(pattern, text)), default=0)
            for name, pattern in _FIGURES.items()
        }
        for symbol, text in zip(parts[::2], parts[1::2], strict=True)
    }
