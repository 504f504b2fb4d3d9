"""The load, power, clock and temperature of a box's CPU cores."""

import math
import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from statistics import fmean

import psutil

from fleet.agent.probes import Load, number_in
from tuner.backends.cpu import usable_cores
from tuner.measure.meters import Meters

# The kernel counts idle time in hundredths of a second, which says little about a shorter span.
MIN_SPAN_S = 0.1
SENSORS_EVERY_S = 10
CPU_SENSORS = "coretemp", "k10temp", "zenpower", "cpu_thermal", "acpitz"


class CoreLoadMeter:
    """The `LoadMeter` of some cores. It measures from its creation or the last `start`."""

    def __init__(self, cores: list[int]) -> None:
        self._cores = cores
        self.start()

    def start(self) -> None:
        self._started, self._idle_before_s = time.monotonic(), self._idle_s()

    def occupancy(self) -> float | None:
        """The busy share of the cores since the last reading."""
        _, idle_cores = self._reading()
        if idle_cores is None:
            return None
        self.start()
        return min(1.0, max(0.0, 1 - idle_cores / len(self._cores)))

    def foreign_share(self, busy_s: float, waited_s: float = 0) -> float | None:
        span_s, idle_cores = self._reading()
        if idle_cores is None:
            return None
        # Load on a core that the kernel does not need does not count.
        used = busy_s / span_s
        wanted = max(1, min(len(self._cores), math.ceil(used + waited_s / span_s - 0.1)))
        return max(0.0, 1 - (used + idle_cores) / wanted)

    def _reading(self) -> tuple[float, float | None]:
        span_s, idle_s = time.monotonic() - self._started, self._idle_s()
        if span_s < MIN_SPAN_S or idle_s is None or self._idle_before_s is None:
            return span_s, None
        return span_s, (idle_s - self._idle_before_s) / span_s

    def _idle_s(self) -> float | None:
        try:
            times = psutil.cpu_times(percpu=True)
            return sum(times[core].idle + getattr(times[core], "iowait", 0) for core in self._cores)
        except (OSError, IndexError):
            return None


class CpuProbe:
    """The probe of some cores. It separates the load of this process tree from all other load."""

    def __init__(self, cores: list[int]) -> None:
        self._meter = CoreLoadMeter(cores)
        self._package = Package(cores)
        self._cores = cores
        # Children are pinned to the box's cores, but this process may run on any.
        self._share_here = min(1, len(cores) / len(usable_cores()))
        self._process = psutil.Process()
        self._before = time.monotonic(), self._own_s()

    def load(self) -> Load:
        if (busy := self._meter.occupancy()) is None:
            return Load()
        (then, own_before_s), self._before = self._before, (time.monotonic(), self._own_s())
        now, own_s = self._before
        own = max(0, own_s - own_before_s) / (now - then) / len(self._cores)
        memory = psutil.virtual_memory().percent / 100
        return Load(
            busy,
            max(0.0, busy - own),
            memory,
            _temperature_c(int(now // SENSORS_EVERY_S)),
            self._package.power_w(),
            self._package.clock_mhz(),
            self._package.throttled(),
        )

    def meters(self) -> Meters:
        readable = self._package.energy_j() is not None
        return Meters(CoreLoadMeter(self._cores), self._package if readable else None)

    def _own_s(self) -> float:
        mine = self._process.cpu_times()
        total_s = self._share_here * (mine.user + mine.system)
        total_s += mine.children_user + mine.children_system
        with suppress(psutil.Error):
            for child in self._process.children(recursive=True):
                with suppress(psutil.Error):
                    total_s += sum(child.cpu_times()[:4])
        return float(total_s)


@lru_cache(maxsize=1)
def _temperature_c(period: int) -> float | None:
    """The CPU's temperature, cached for each period because psutil reads every sensor."""
    with suppress(AttributeError, OSError):
        sensors = psutil.sensors_temperatures()
        for name in filter(sensors.get, CPU_SENSORS):
            return float(max(each.current for each in sensors[name]))
    return None


class Package:
    """The CPU's power, clock and throttling. Power covers all cores, and often needs root."""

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
                if gained_j < 0:  # The counter wraps every few minutes.
                    gained_j += number_in(zone / "max_energy_range_uj", 1e-6) or -gained_j
                self._total_j += gained_j
            return self._total_j if self._zones else None

    def power_w(self) -> float | None:
        """The mean power since the last call."""
        (then, before_j), self._before = self._before, (time.monotonic(), self.energy_j())
        now, after_j = self._before
        if before_j is None or after_j is None or after_j == before_j or now == then:
            return None
        return (after_j - before_j) / (now - then)

    def clock_mhz(self) -> float | None:
        rates = (number_in(core / "cpufreq/scaling_cur_freq", 1e-3) for core in self._cores)
        return fmean(known) if (known := list(filter(None, rates))) else None

    def throttled(self) -> bool | None:
        """Whether a core was throttled since the last call."""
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
