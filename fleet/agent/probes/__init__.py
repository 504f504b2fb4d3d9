"""Probes: they read how busy a device is, and how much of that load is from other programs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tuner.measure.meters import Meters


@dataclass(frozen=True)
class Load:
    """A device's state. None is unknown. The first three are 0 to 1. `busy` includes `foreign`."""

    busy: float | None = None
    foreign: float | None = None
    memory: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    clock_mhz: float | None = None
    throttled: bool | None = None


class Probe(Protocol):
    def load(self) -> Load:
        """The load since the last call."""

    def meters(self) -> Meters: ...


def number_in(file: Path, unit: float = 1) -> float | None:
    """The number in a sysfs file. None if the file is missing, unreadable or invalid."""
    try:
        return unit * int(file.read_text())
    except (OSError, ValueError, OverflowError):
        return None


def first_number(folder: Path, pattern: str, unit: float = 1) -> float | None:
    numbers = (number_in(file, unit) for file in sorted(folder.glob(pattern)))
    return next((number for number in numbers if number is not None), None)
