"""Offers of basins: what a search shows its caller, so that the caller can choose where to work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tuner.core.config import Config
from tuner.space.space import Region
from tuner.strategies.base import Strategy


@dataclass(frozen=True)
class BasinOption:
    """A basin that the next config could come from.

    `promise` is the gain expected there, as a share of the gain in the best basin. `config` is the
    proposal for the basin, if the strategy has already made one.
    """

    basin: Config
    promise: float = 1.0
    banned: bool = False
    config: Config | None = None


@dataclass(frozen=True)
class BasinOffer:
    """The basins to choose among for one proposal. At least one is not banned.

    `likeness` says, by the key of each peer search, how much of this search's results the peer
    explains, from 0 to 1. `restarts` is true if the strategy starts over in another basin.
    """

    options: Sequence[BasinOption]
    likeness: Mapping[str, float] = field(default_factory=dict)
    restarts: bool = False


class GlobalStrategy(Strategy):
    """A strategy that always gets the whole space. The search never restricts it to a basin."""

    def offer(self, region: Region, basin_knobs: Sequence[str]) -> BasinOffer | Config | None:
        """Like `ask`, but a strategy that can compare basins returns a proposal for each."""
        return self.ask(region)
