"""Names this machine's CPU, or some of its cores. It uses only the standard library."""

import os
import platform
import re
import subprocess
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path("/")


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def cpu_model(cores: Iterable[int] | None = None, root: Path = ROOT) -> str:
    """The device name of these cores: by default, of those that this process may use.

    It is the CPU's model, unless they are only a part of a CPU whose cores differ.
    """
    kinds = _core_kinds(root)
    if len(set(kinds.values())) < 2:
        return _chip_model(root)
    chosen = Counter(kinds[core] for core in cores or usable_cores() if core in kinds)
    if chosen.total() in (0, len(kinds)):
        return _chip_model(root)
    if len(chosen) == 1:
        return next(iter(chosen))
    return " + ".join(f"{count} x {kind}" for kind, count in sorted(chosen.items()))


@cache
def _chip_model(root: Path) -> str:
    # Arm kernels give only part numbers, which lscpu knows by name.
    found = re.search(r"^model name\s*:\s*(\S.*)", _text(root / "proc/cpuinfo"), re.M)
    if found := found or re.search(r"^Model name:\s*(\w.*)", _output("lscpu"), re.M):
        name = found[1]
    else:
        name = _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    return " ".join(re.sub(r"\((R|TM)\)| CPU\b|@.*|\d+-Core|Processor", "", name).split())


@cache
def _core_kinds(root: Path) -> dict[int, str]:
    """Each core's kind, by design and L3 size. Top clocks vary within a kind, so are ignored."""
    designs, sizes = _core_designs(root), {}
    for core in designs:
        size = _text(root / f"sys/devices/system/cpu/cpu{core}/cache/index3/size")
        sizes[core] = f"{int(size[:-1]) / 1024:g} MB" if re.fullmatch(r"\d+K", size) else "no"
    variants = Counter(design for design, _ in {(designs[core], sizes[core]) for core in designs})
    return {
        core: f"{design} with {sizes[core]} L3" if variants[design] > 1 else design
        for core, design in designs.items()
    }


def _core_designs(root: Path) -> dict[int, str]:
    parts = {}
    for block in _text(root / "proc/cpuinfo").split("\n\n"):
        if core := re.search(r"^processor\s*: (\d+)", block, re.M):
            parts[int(core[1])] = "".join(re.findall(r"^CPU part\s*: (\w+)", block, re.M))
    if len(set(parts.values())) > 1:
        listed = _output("lscpu", "--sysroot", str(root), "--parse=CPU,MODELNAME")
        names = dict(re.findall(r"^(\d+),(\w.*)", listed, re.M))
        return {core: f"{names.get(str(core), f'Arm {part}')} core" for core, part in parts.items()}
    chip = _chip_model(root)
    ranges = re.findall(r"(\d+)(?:-(\d+))?", _text(root / "sys/devices/cpu_atom/cpus"))
    small = {core for low, high in ranges for core in range(int(low), int(high or low) + 1)}
    if small:  # Intel's hybrid CPUs give every core the same model name.
        return {core: f"{chip} {'E' if core in small else 'P'}-core" for core in parts}
    return dict.fromkeys(parts, chip)


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text().strip()
    return ""


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    except OSError:
        return ""
    return done.stdout.decode(errors="replace").strip()
