"""A GPU's load, from its vendor's sensors, split into ours and other programs'.

HIP reports no share for each process. Another HIP job therefore counts as foreign load only if the
GPU was busy before Fleet opened it, and then for `PRESUMED_LOAD_S`. After that, only the spread of
the samples and the gate's interleaved rounds guard against it.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import psutil

from fleet.agent.probes import Load
from tuner.backends.base import Device
from tuner.measure.meters import MAX_FOREIGN_SHARE, Meters

# A driver's busy share is a mean over as much as the last second.
BUSY_LAG_S = 1.5
MAX_READING_AGE_S = 1.5
# An idle process can leave the busy figure stuck at 100%, so presumed load expires.
PRESUMED_LOAD_S = 30.0

Users = Mapping[int, float | None]
"""The processes that have the device open, each with the share that it keeps busy, if known."""


@dataclass(frozen=True)
class Reading:
    load: Load = field(default_factory=Load)
    users: Users = field(default_factory=dict)


class Sensors:
    """A GPU's sensors. This base class reads nothing. No method raises."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def read(self) -> Reading:
        return Reading()

    def energy_j(self) -> float | None:
        return None

    def power_w(self) -> float | None:
        return None


class GpuProbe:
    def __init__(self, sensors: Sensors, clock: Callable[[], float] = time.monotonic) -> None:
        self._sensors = sensors
        self._now = clock
        self._lock = threading.Lock()
        self._ran_until = self._read_at = -math.inf
        self._foreign: float | None = None
        self._presumed_pids: set[int] = set()
        self._presumed_share = self._presumed_at = 0.0
        self.load()  # Counters only mean something from their second reading on.
        self._read_at = -math.inf

    def load(self) -> Load:
        with self._lock:
            ours, reading = own_pids(), self._sensors.read()
            load, self._read_at = _without_invalid(reading.load), self._now()
            ours |= own_pids()
            quiet = self._read_at > self._ran_until + BUSY_LAG_S
            if quiet and not ours & reading.users.keys():
                self._presume_load(reading.users, load.busy or 0)
            self._foreign = foreign_share(load.busy, reading.users, ours)
            unknown = {pid for pid, share in reading.users.items() if share is None}
            recent = self._read_at < self._presumed_at + PRESUMED_LOAD_S
            if recent and self._presumed_pids & unknown:
                presumed = min(load.busy or 0, self._presumed_share)
                self._foreign = max(self._foreign or 0, presumed)
            return replace(load, foreign=load.busy if quiet else self._foreign)

    def _presume_load(self, users: Users, busy: float) -> None:
        """Attributes load from before we opened the device to processes of unknown share."""
        unknown = {pid for pid, share in users.items() if share is None}
        pids = unknown if busy > MAX_FOREIGN_SHARE else set()
        if pids != self._presumed_pids:
            self._presumed_pids, self._presumed_at = pids, self._read_at
        self._presumed_share = busy

    def meters(self) -> Meters:
        sensors = self._sensors
        readable = sensors.energy_j() is not None or bool(sensors.power_w())
        return Meters(self, sensors if readable else None, self._running)

    def start(self) -> None:
        """Does nothing: a timing window is too short for a reading of its own."""

    def foreign_share(self, busy_s: float, waited_s: float = 0) -> float | None:
        """The load of other processes. It never uses `busy` alone, which can stick at 100%."""
        if self._now() - self._read_at > MAX_READING_AGE_S:
            self.load()
        return self._foreign

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._ran_until = math.inf
        try:
            yield
        finally:
            self._ran_until = self._now()


def own_pids() -> set[int]:
    with suppress(psutil.Error):
        return {os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}
    return {os.getpid()}


def foreign_share(busy: float | None, users: Users, ours: Collection[int]) -> float | None:
    """Other processes' load. Unknown if none of ours is listed, as in a PID namespace."""
    others = [share for pid, share in users.items() if pid not in ours]
    if busy is None or len(others) == len(users):
        return None
    known = min(busy, sum(filter(None, others)))
    return known if known or None not in others else None


class Rates:
    """Turns each process's total time on the device into its share since the last call."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._now = clock
        self._before: Mapping[int, float] = {}
        self._before_at = clock()

    def of(self, totals_s: Mapping[int, float]) -> dict[int, float | None]:
        before, span_s = self._before, self._now() - self._before_at
        self._before, self._before_at = totals_s, self._now()
        return {
            pid: max(0, total_s - before[pid]) / span_s if pid in before and span_s > 0 else None
            for pid, total_s in totals_s.items()
        }


def _without_invalid(load: Load) -> Load:
    """Drops impossible values: drivers report 0 or all ones for a missing sensor."""

    def within(value: float | None, least: float, most: float) -> float | None:
        return value if value is not None and least <= value <= most else None

    return replace(
        load,
        busy=within(load.busy, 0, 1),
        memory=within(load.memory, 0, 1),
        temperature_c=within(load.temperature_c, 1, 200),
        power_w=within(load.power_w, 0.001, 10_000),
        clock_mhz=within(load.clock_mhz, 1, 20_000),
    )
