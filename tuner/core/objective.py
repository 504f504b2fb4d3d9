"""The figure that a task is tuned for, and its cost as strategies and the gate see it."""

import math
from dataclasses import dataclass

TIME = "time_ms"
ENERGY = "energy_j"
POWER = "power_w"
WALL = "wall_ms"
"""The wall time of one measurement, where that is more than one launch."""

_NEAR_ZERO = 1e-9
_FAR = 1e100


@dataclass(frozen=True)
class Objective:
    """The figure to tune, and whether higher is better."""

    figure: str = TIME
    maximised: bool = False

    def cost(self, value: float) -> float:
        """A positive number that is lower for a better value, whatever the value's sign.

        For a positive value it is the value or its inverse, so a ratio of costs is a speed-up.
        """
        root = math.hypot(size := min(abs(value), _FAR), _NEAR_ZERO)
        positive = (size + root) / 2 if value >= 0 else _NEAR_ZERO**2 / (size + root) / 2
        return 1 / positive if self.maximised else positive
