"""This machine's CPU as a device."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from tuner.backends.base import Device
from tuner.core.cpu_model import cpu_model
from tuner.core.errors import InputError

ASSUMED_CACHE_BYTES = 32 * 2**20


def cpu_device(core: int | None = None, option: str = "--device") -> Device:
    cores = usable_cores()
    if core is not None and core not in cores:
        listed = ", ".join(map(str, cores))
        raise InputError(f"{option} cpu:{core}: there is no such core here. Choose from: {listed}.")
    cores = cores if core is None else [core]
    return Device(
        selector="cpu" if core is None else f"cpu:{core}",
        name=cpu_model(),
        backend="c",
        cores=cores,
        cache_bytes=_largest_cache(),
        memory_bytes=psutil.virtual_memory().total,
        ids=[f"cpu-{each}" for each in cores],
    )


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _largest_cache() -> int:
    sizes = []
    for file in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        with suppress(OSError, ValueError):
            sizes.append(int(file.read_text().strip().removesuffix("K")) * 1024)
    return max(sizes, default=0) or ASSUMED_CACHE_BYTES
