"""Random sampling without replacement."""

from tuner.core.config import Config
from tuner.space.space import Region
from tuner.strategies.base import GlobalStrategy


class RandomSampling(GlobalStrategy):
    """Uniformly at random, without replacement."""

    def ask(self, region: Region) -> Config | None:
        return region.sample(self.rng)
