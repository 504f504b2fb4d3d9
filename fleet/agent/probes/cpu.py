"""The load on a box's cores."""

import math
import time
from contextlib import suppress
from functools import lru_cache

import psutil

from fleet.agent.probes import Load
from fleet.agent.probes.package import Package
from tuner.backends.cpu import usable_cores
from tuner.measure.gauges import Gauges

# The kernel counts idle time in hundredths of a second, which says little about a shorter span.
MIN_SPAN_S = 0.1
SENSORS_EVERY_S = 10
CPU_SENSORS = "coretemp", "k10temp", "zenpower", "cpu_thermal", "acpitz"


class CpuProbe:
    """Measures from its making or its last `start`. Also serves as the ladder's `LoadMeter`."""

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

    def foreign_share(self, busy_s: float) -> float | None:
        span_s, idle_cores = self._reading()
        if idle_cores is None:
            return None
        # A job on a core that the kernel has no use for takes nothing from it.
        used = busy_s / span_s
        wanted = max(1, math.ceil(used - 0.1))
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


class CpuWatch:
    """Tells the load of this process and its descendants from that of all others."""

    def __init__(self, cores: list[int]) -> None:
        self._probe = CpuProbe(cores)
        self._package = Package(cores)
        self._cores = cores
        # Children are pinned to the box's cores, but this process may run on any.
        self._share_here = min(1, len(cores) / len(usable_cores()))
        self._process = psutil.Process()
        self._before = time.monotonic(), self._own_s()

    def load(self) -> Load:
        if (busy := self._probe.occupancy()) is None:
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

    def gauges(self) -> Gauges:
        readable = self._package.energy_j() is not None
        return Gauges(CpuProbe(self._cores), self._package if readable else None)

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
    """Once in each period, since psutil reads every sensor of the machine."""
    with suppress(AttributeError, OSError):
        sensors = psutil.sensors_temperatures()
        for name in filter(sensors.get, CPU_SENSORS):
            return float(max(each.current for each in sensors[name]))
    return None
