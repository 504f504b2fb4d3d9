"""The CPU's power, clock and throttling, which most machines only tell in part."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from fleet.agent.probes.files import number_in


class Package:
    """Power is that of all the cores, and many kernels let only root read it."""

    def __init__(self, cores: list[int], root: Path = Path("/")) -> None:
        self._cores = [root / f"sys/devices/system/cpu/cpu{core}" for core in cores]
        self._zones = list(filter(_is_package, root.glob("sys/class/powercap/intel-rapl:*")))
        self._lock = threading.Lock()
        self._counters: dict[Path, float] = {}
        self._total_j = 0.0
        self._before = time.monotonic(), self.energy_j()
        self._throttles = self._count_throttles()

    def energy_j(self) -> float | None:
        with self._lock:
            for zone in self._zones:
                if (now_j := number_in(zone / "energy_uj", 1e-6)) is None:
                    return None
                gained_j, self._counters[zone] = now_j - self._counters.get(zone, now_j), now_j
                if gained_j < 0:  # The counter goes round every few minutes.
                    gained_j += number_in(zone / "max_energy_range_uj", 1e-6) or -gained_j
                self._total_j += gained_j
            return self._total_j if self._zones else None

    def power_w(self) -> float | None:
        """Since the last call."""
        (then, before_j), self._before = self._before, (time.monotonic(), self.energy_j())
        now, after_j = self._before
        if before_j is None or after_j is None or after_j == before_j or now == then:
            return None
        return (after_j - before_j) / (now - then)

    def clock_mhz(self) -> float | None:
        rates = (number_in(core / "cpufreq/scaling_cur_freq", 1e-3) for core in self._cores)
        return fmean(known) if (known := list(filter(None, rates))) else None

    def throttled(self) -> bool | None:
        """Since the last call."""
        before, self._throttles = self._throttles, self._count_throttles()
        return None if before is None or self._throttles is None else self._throttles > before

    def _count_throttles(self) -> float | None:
        files = (core / "thermal_throttle/core_throttle_count" for core in self._cores)
        counts = [count for count in map(number_in, files) if count is not None]
        return sum(counts) if counts else None


def _is_package(zone: Path) -> bool:
    with suppress(OSError):
        return (zone / "name").read_text().startswith("package")
    return False
