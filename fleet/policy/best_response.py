"""Best response: value - congestion - kappa * switching cost. All of it is pure.

A value is the share of its best time that a device may expect a minute's work to take off.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.field.records import Decision
from tuner.core.config import Config, Shape

KAPPA = 0.5
HORIZON_S = 60.0
# The gain that a search is taken to have in it at first, and for how many trials that counts.
FRESH_GAIN = 0.5
FRESH_TRIALS = 4
# A twin in another basin still takes some of the gain, as it works on the same winner.
TWIN_ELSEWHERE = 0.5
# Another device tells of a basin, but cannot measure this device's winner for it.
MAX_LIKENESS = 0.5
PRIORITY_RATIO = 1000.0
DOUBLING_S = 30.0
MAX_EXPONENT = 500.0

# Switching costs, as shares of the best that is to be had. From 1 / KAPPA up, none is paid.
MOVE_BASIN = 0.4
MOVE_RESTART = 0.6
MOVE_SEARCH = 1.0


@dataclass(frozen=True)
class Option:
    """`crowd` is the others in the basin, and `twins` those anywhere in the search.

    `value` includes `urgency`.
    """

    task: str
    shape: Shape
    basin: Config | None
    value: float
    crowd: float = 0.0
    twins: float = 0.0
    move: float = 0.0
    banned: bool = False
    urgency: float = 1.0


def weigh(options: Sequence[Option]) -> list[Decision]:
    """The three terms of each. A move is paid for in what the agent could gain meanwhile."""
    at_stake = max(0, *(option.value - congestion(option) for option in options))
    return [
        Decision(
            o.task, o.shape, o.basin, o.value, congestion(o), KAPPA * o.move * at_stake, o.urgency
        )
        for o in options
    ]


def best_response(choices: Sequence[Decision]) -> int:
    """The place of the best, or of the first among equals."""
    return max(range(len(choices)), key=lambda at: choices[at].payoff)


def congestion(option: Option) -> float:
    """The part of the value that others get to first."""
    if option.banned:
        return math.inf
    sharers = (1 + option.crowd) * (1 + TWIN_ELSEWHERE * option.twins)
    return option.value * (1 - 1 / sharers)


def expected_gain(tried: int, late_gain: float, searched_s: float) -> float:
    """A search gains about as much each time that its length doubles."""
    per_doubling = (tried * late_gain + FRESH_TRIALS * FRESH_GAIN) / (tried + FRESH_TRIALS)
    return per_doubling * HORIZON_S / (HORIZON_S + searched_s)


def urgency(ranks_below: int, waited_s: float) -> float:
    """Multiplies a task's gain. Waiting outgrows any difference, so that no task starves."""
    doublings = waited_s / DOUBLING_S - ranks_below * math.log2(PRIORITY_RATIO)
    return 2 ** max(-MAX_EXPONENT, min(doublings, MAX_EXPONENT))


def move_to_another_search(stayed_s: float, settling_s: float) -> float:
    """Too dear to pay until the stay has made up for the last move."""
    return MOVE_SEARCH * (1 + settling_s / max(stayed_s, 1e-3))
