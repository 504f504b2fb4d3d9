"""The seam between a search and its strategies."""

from typing import Protocol

from tuner.config import Config
from tuner.space.region import Region


class Strategy(Protocol):
    """Proposes configs. The budget, the clock and the memo belong to the search."""

    def ask(self, region: Region) -> Config | None:
        """A config in the region, or None if the strategy has nothing there."""

    def tell(self, config: Config, cost: float | None) -> None:
        """A result, None for a failure. It may be late, another box's, or a correction."""
