"""What a workload tells the search of one of its shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from tuner.core.config import Config
from tuner.core.trial import TOO_BUSY

Predicted = Sequence[tuple[Config, float]]
"""Configs with their promises, best first."""


class Ending(StrEnum):
    BUDGET = "budget spent"
    SPACE = "space exhausted"
    STRATEGY = "strategy has nothing more"
    PROVEN = "optimum proven, given the task's bound or groups"
    TIME = "out of time"
    CONTENTION = TOO_BUSY


@dataclass(frozen=True)
class Guidance:
    """It holds until the search has tried the configs that it claims under it.

    The search may make `trials` new trials. It takes them from `predicted` before it asks its
    strategy, and may build `builds_ahead` more of those meanwhile. With `ending` it gates and ends,
    and with `gates_now` it gates and goes on. `gate_worth_s` is as in `GateInput`. A trial that
    `is_last` at its shape never goes to a predicted baseline, which the gate times anyway.
    """

    trials: int
    predicted: Predicted = ()
    builds_ahead: int = 0
    ending: Ending | None = None
    gates_now: bool = False
    gate_worth_s: float = math.inf
    is_last: bool = False
