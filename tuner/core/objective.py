"""The figure that a task is tuned for, and the cost that strategies and the gate see of it."""

import math
from dataclasses import dataclass

TIME = "time_ms"
ENERGY = "energy_j"
POWER = "power_w"
WALL = "wall_ms"
"""How long it took to get the figures once, where that is more than a launch."""

_NEAR_ZERO = 1e-9
_FAR = 1e100


@dataclass(frozen=True)
class Objective:
    figure: str = TIME
    maximised: bool = False

    def cost(self, value: float) -> float:
        """Positive, and lower for a better value, whatever its sign.

        For a positive value it is the value or its inverse, so ratios mean what they should.
        """
        root = math.hypot(size := min(abs(value), _FAR), _NEAR_ZERO)
        positive = (size + root) / 2 if value >= 0 else _NEAR_ZERO**2 / (size + root) / 2
        return 1 / positive if self.maximised else positive
