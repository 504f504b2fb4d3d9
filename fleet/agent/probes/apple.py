"""Apple's GPUs, through `ioreg`. Temperature, power and clock would need root, and are unknown."""

import plistlib
import re
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from xml.parsers.expat import ExpatError

from fleet.agent.probes import Load
from fleet.agent.probes.gpu import Rates, Reading, Sensors
from tuner.backends.base import Device

LIMIT_S = 2


class AppleSensors(Sensors):
    def __init__(self, device: Device, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(device)
        self._rates = Rates(clock)

    def read(self) -> Reading:
        figures = next(
            (each.get("PerformanceStatistics") for each in _listed("IOAccelerator")), None
        )
        load = Load(
            busy=_number(figures, "Device Utilization %", 0.01),
            memory=_number(figures, "In use system memory", 1 / self._device.memory_bytes),
        )
        totals_s: defaultdict[int, float] = defaultdict(float)
        for client in _listed("AGXDeviceUserClient"):
            if pid := re.match(r"pid (\d+)", str(client.get("IOUserClientCreator"))):
                uses = _tables(client.get("AppUsage"))
                totals_s[int(pid[1])] += sum(
                    _number(u, "accumulatedGPUTime", 1e-9) or 0 for u in uses
                )
        return Reading(load, self._rates.of(totals_s))


def _listed(kind: str) -> list[dict[str, Any]]:
    try:
        command = ["ioreg", "-r", "-d", "1", "-c", kind, "-a"]
        return _tables(
            plistlib.loads(subprocess.run(command, capture_output=True, timeout=LIMIT_S).stdout)
        )
    except (OSError, ValueError, ExpatError, subprocess.TimeoutExpired):
        return []


def _tables(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _number(table: Any, key: str, unit: float) -> float | None:
    value = table.get(key) if isinstance(table, dict) else None
    return unit * value if isinstance(value, int | float) else None
