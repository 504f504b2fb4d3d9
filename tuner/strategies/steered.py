"""The seam by which an agent has a say in the basin that a strategy proposes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tuner.core.config import Config
from tuner.space.space import Region
from tuner.strategies.base import Strategy


@dataclass(frozen=True)
class Prospect:
    """`promise` is the gain expected in the basin, as a share of that in the best one."""

    basin: Config
    promise: float = 1.0
    banned: bool = False


class Helm(Protocol):
    @property
    def knobs(self) -> Sequence[str]:
        """The basin knobs."""

    def choose(self, prospects: Sequence[Prospect], likeness: Mapping[str, float]) -> int:
        """The place of the one to work in.

        `likeness` is how much each source that the strategy hears says of its results, 0 to 1.
        """

    def ask(self, strategy: Strategy, region: Region) -> Config | None:
        """Any strategy's proposal, from the basin that is best for this agent."""


class Forecaster(Strategy):
    """A strategy that can say what each basin promises, and loses nothing by moving."""

    def ask_at(self, helm: Helm, region: Region) -> Config | None:
        raise NotImplementedError


class Roamer(Strategy):
    """A strategy that is an order over the whole space, and so is never kept to a basin."""
