"""This machine's CPU as a device."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from tuner.backends.base import Device
from tuner.core.cpu_model import ROOT, cpu_model
from tuner.core.cpu_model import usable_cores as usable_cores
from tuner.core.errors import InputError

ASSUMED_CACHE_BYTES = 32 * 2**20
# Other cores' caches count up to this size. It covers a system cache that the kernel does not
# list, as on GB10, and spares a one-core box on a large server a gigabyte of copies.
OTHER_CACHES_BYTES = 64 * 2**20


def cpu_device(core: int | None = None, option: str = "--device") -> Device:
    cores = usable_cores()
    if core is not None and core not in cores:
        listed = ", ".join(map(str, cores))
        raise InputError(f"{option} cpu:{core}: there is no such core here. Choose from: {listed}.")
    cores = cores if core is None else [core]
    return Device(
        selector="cpu" if core is None else f"cpu:{core}",
        name=cpu_model(cores),
        backend="c",
        cores=cores,
        cache_bytes=last_level_cache_bytes(cores),
        memory_bytes=psutil.virtual_memory().total,
        ids=[f"cpu-{each}" for each in cores],
    )


def last_level_cache_bytes(cores: list[int], root: Path = ROOT) -> int:
    """The sum of the last-level caches that could keep these cores' data."""
    caches = _last_level_caches(root)
    own = dict(caches[core] for core in cores if core in caches)
    every = dict(caches.values())
    size_bytes = max(sum(own.values()), min(sum(every.values()), OTHER_CACHES_BYTES))
    return size_bytes or ASSUMED_CACHE_BYTES


@cache
def _last_level_caches(root: Path) -> dict[int, tuple[str, int]]:
    """For each core, the cores that share its last cache, and that cache's size."""
    caches = {}
    for folder in sorted(root.glob("sys/devices/system/cpu/cpu[0-9]*/cache/index[0-9]")):
        with suppress(OSError, ValueError):
            size_bytes = int((folder / "size").read_text().strip().removesuffix("K")) * 1024
            core = int(folder.parent.parent.name.removeprefix("cpu"))
            caches[core] = (folder / "shared_cpu_list").read_text(), size_bytes
    return caches
