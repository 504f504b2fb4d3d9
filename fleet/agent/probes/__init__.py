"""How busy a device is, and whose load that is."""

from dataclasses import dataclass
from typing import Protocol

from tuner.measure.gauges import Gauges


@dataclass(frozen=True)
class Load:
    """None is unknown. The first three are shares, from 0 to 1. `foreign` is part of `busy`."""

    busy: float | None = None
    foreign: float | None = None
    memory: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    clock_mhz: float | None = None
    throttled: bool | None = None


class Probe(Protocol):
    def load(self) -> Load:
        """Since the last reading."""

    def gauges(self) -> Gauges: ...
