"""Finds the device that `--device` names."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tuner.backends import PLANNED
from tuner.backends.base import Device
from tuner.errors import InputError

ASSUMED_CACHE_BYTES = 32 * 2**20


def find_device(selector: str | None = None) -> Device:
    kind, colon, index = (selector or "cpu").partition(":")
    if kind in PLANNED:
        raise InputError(
            f"--device {selector}: this Fleet has no {kind} backend. Use cpu or cpu:K."
        )
    if kind != "cpu" or (colon and not re.fullmatch(r"[0-9]{1,9}", index)):
        raise InputError(f"--device: {selector!r} is not a device. Use cpu, or cpu:K for core K.")
    cores = usable_cores()
    if colon and int(index) not in cores:
        listed = ", ".join(map(str, cores))
        raise InputError(f"--device {selector}: there is no such core here. Choose from: {listed}.")
    return Device(
        selector=f"cpu:{int(index)}" if colon else "cpu",
        name=_cpu_model(),
        backend="c",
        cores=[int(index)] if colon else cores,
        cache_bytes=_largest_cache(),
        memory_bytes=psutil.virtual_memory().total,
    )


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _cpu_model() -> str:
    text = ""
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
    # Arm kernels give only part numbers, which lscpu knows by name.
    if found := re.search(r"^model name\s*:\s*(\S.*)", text, re.M) or re.search(
        r"^Model name:\s*(\w.*)", _output("lscpu"), re.M
    ):
        name = found[1]
    else:
        name = _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    return " ".join(re.sub(r"\((R|TM)\)| CPU\b|@.*|\d+-Core|Processor", "", name).split())


def _largest_cache() -> int:
    sizes = []
    for file in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        with suppress(OSError, ValueError):
            sizes.append(int(file.read_text().strip().removesuffix("K")) * 1024)
    return max(sizes, default=0) or ASSUMED_CACHE_BYTES


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    except OSError:
        return ""
    return done.stdout.decode(errors="replace").strip()
