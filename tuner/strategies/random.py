"""Random sampling without replacement."""

from random import Random

from tuner.config import Config
from tuner.space.region import Region


class RandomSampling:
    def __init__(self, rng: Random) -> None:
        self._rng = rng

    def ask(self, region: Region) -> Config | None:
        return region.sample(self._rng)

    def tell(self, config: Config, cost: float | None) -> None:
        """Results change nothing: the region already leaves out what was tried."""
