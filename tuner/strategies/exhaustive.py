"""Every config, in the order of the knob lists."""

from collections.abc import Iterator
from random import Random

from tuner.config import Config
from tuner.space.region import Region


class Exhaustive:
    def __init__(self, rng: Random) -> None:
        self._rest: Iterator[Config] = iter(())

    def ask(self, region: Region) -> Config | None:
        config = next((config for config in self._rest if config in region), None)
        if config is None:
            # Start over before giving up: a config that was passed may have come open again.
            self._rest = region.walk()
            config = next(self._rest, None)
        return config

    def tell(self, config: Config, cost: float | None) -> None:
        """Results change nothing: the region already leaves out what was tried."""
