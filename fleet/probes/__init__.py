"""How busy a device is, and whose load that is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Load:
    """Shares of the device, from 0 to 1, or None where unknown. `foreign` is part of `busy`."""

    busy: float | None = None
    foreign: float | None = None
    memory: float | None = None
    temperature_c: float | None = None
