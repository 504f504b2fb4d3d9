"""The resources of a multiprocessor for each compute capability, and a kernel's occupancy."""

import re
from dataclasses import dataclass

from tuner.backends.base import round_up

WARP = 32
REGISTERS = 65536
PARTITIONS = 4
REGISTER_STEP = 256
STATIC_SHARED_BYTES = 48 * 1024


@dataclass(frozen=True)
class Architecture:
    threads: int
    blocks: int
    shared_kib: int
    reserved_bytes: int = 1024
    shared_step: int = 128

    @property
    def shared_bytes(self) -> int:
        """The most that one block may ask for."""
        return 1024 * self.shared_kib - self.reserved_bytes

    def occupancy(self, threads: int, registers: int, shared_bytes: int) -> int:
        """The resident warps, in percent of those that a multiprocessor can hold."""
        warps = -(-threads // WARP)
        per_warp = round_up(max(1, registers) * WARP, REGISTER_STEP)
        by_registers = PARTITIONS * (REGISTERS // PARTITIONS // per_warp) // warps
        shared = round_up(shared_bytes + self.reserved_bytes, self.shared_step)
        by_shared = 1024 * self.shared_kib // max(1, shared)
        resident = min(self.blocks, self.threads // WARP // warps, by_registers, by_shared)
        return round(100 * resident * round_up(threads, WARP) / self.threads)


ARCHITECTURES = {
    70: Architecture(2048, 32, 96, 0, 256),
    75: Architecture(1024, 16, 64, 0, 256),
    80: Architecture(2048, 32, 164),
    86: Architecture(1536, 16, 100),
    87: Architecture(1536, 16, 164),
    88: Architecture(1536, 16, 100),
    89: Architecture(1536, 24, 100),
    90: Architecture(2048, 32, 228),
    100: Architecture(2048, 32, 228),
    103: Architecture(2048, 32, 228),
    110: Architecture(1536, 24, 228),
    120: Architecture(1536, 24, 100),
    121: Architecture(1536, 24, 100),
}


def capability(arch: str) -> int:
    return int(re.sub(r"\D", "", arch))


def native_target(arch: str) -> str:
    """The target to build for: a driver reports sm_90, but only sm_90a has all instructions."""
    return f"{arch}a" if arch[-1].isdigit() and capability(arch) >= 90 else arch


def runs_on(built_for: str, arch: str) -> bool:
    """A cubin runs on later minor versions too, unless its name ends in `a`."""
    built, device = capability(built_for), capability(arch)
    later = built // 10 == device // 10 and built < device
    return built == device or (later and not built_for.endswith("a"))
