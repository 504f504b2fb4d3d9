"""What a ladder reads of its device beside the clock: foreign load, and power."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from tuner.core.objective import ENERGY, POWER
from tuner.isolate.child import Halt

MAX_FOREIGN_SHARE = 0.25
PAUSES_BEFORE_WINDOWS_S = (0, 0.05, 0.25)
COUNTER_PATIENCE_S = 0.3
IDLE_S = 0.2
# Some gauges give the mean of the last second.
GAUGE_LAG_S = 1.0

Refusal = tuple[str, str]
"""The cause and the detail, for a timing that should not be believed."""


class LoadMeter(Protocol):
    def start(self) -> None: ...

    def foreign_share(self, busy_s: float) -> float | None:
        """Of what our kernel wanted of the device since `start`, the part that others took.

        `busy_s` is the host's time that we used. None means unknown.
        """


class PowerMeter(Protocol):
    """A device has a counter, a gauge, both or neither. None means unknown."""

    def energy_j(self) -> float | None: ...

    def power_w(self) -> float | None: ...


@dataclass(frozen=True)
class Meters:
    """`power` is None where it cannot be read. Kernels only run within `running`."""

    load: LoadMeter | None = None
    power: PowerMeter | None = None
    running: Callable[[], AbstractContextManager[None]] = nullcontext

    def start(self) -> None:
        if self.load:
            self.load.start()

    def refusal(self, busy_s: float) -> Refusal | None:
        foreign = self.load.foreign_share(busy_s) if self.load else None
        if not foreign or foreign <= MAX_FOREIGN_SHARE:
            return None
        return (
            "foreign load",
            f"other processes took {foreign:.0%} of what the kernel would have used",
        )


class PowerSampler:
    """The device's mean power from its making on: by the counter, or else by looks at the gauge.

    A counter may move only ten times a second, so it is read from one of its steps to another.
    """

    def __init__(self, meter: PowerMeter | None) -> None:
        self._meter = meter
        self._before_j = meter.energy_j() if meter else None
        self._started = time.monotonic()
        self._looks: list[float] = []
        self._steps: list[tuple[float, float]] = []

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    @property
    def awaits_a_step(self) -> bool:
        return self._before_j is not None and len(self._steps) < 2

    def look(self) -> None:
        if self._meter and self._before_j is not None:
            last_j = self._steps[-1][1] if self._steps else self._before_j
            if (now_j := self._meter.energy_j()) is not None and now_j > last_j:
                self._steps.append((self.elapsed_s, now_j))
        elif self._meter and (watts := self._meter.power_w()):
            self._looks.append(watts)

    def looking(self, halt: Halt) -> Halt:
        """For a long call, which asks its `halt` ten times a second."""

        def look_and_ask() -> bool:
            self.look()
            return halt()

        return look_and_ask

    def mean_w(self) -> float:
        """It is 0 if the power cannot be read."""
        if self._meter is None:
            return 0
        if len(self._steps) > 1:
            (first_s, first_j), (last_s, last_j) = self._steps[0], self._steps[-1]
            return (last_j - first_j) / (last_s - first_s)
        return fmean(self._looks or [self._meter.power_w() or 0])


def idle_power_w(meter: PowerMeter) -> float:
    """Waits while the device does nothing, and gives the power that it draws then."""
    if meter.energy_j() is None:
        time.sleep(GAUGE_LAG_S)
    power = PowerSampler(meter)
    while power.elapsed_s < IDLE_S + COUNTER_PATIENCE_S * power.awaits_a_step:
        time.sleep(0.005)
        power.look()
    return power.mean_w()


def working_power_w(mean_w: float, idle_w: float, duty: float) -> float:
    """The power of a device while it works, if it worked for the part `duty` of the time."""
    return mean_w + max(0, mean_w - idle_w) * (1 - duty) / duty


def energy_figures(watts: float, launch_s: float) -> dict[str, float]:
    return {ENERGY: watts * launch_s, POWER: watts} if watts > 0 else {}
