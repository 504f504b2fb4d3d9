"""Enumeration."""

from collections.abc import Iterator

from tuner.core.config import Config
from tuner.space.space import Region
from tuner.strategies.base import GlobalStrategy


class Exhaustive(GlobalStrategy):
    """Every config, in the order of the knob lists."""

    _rest: Iterator[Config] = iter(())

    def ask(self, region: Region) -> Config | None:
        config = next((config for config in self._rest if config in region), None)
        if config is None:
            # Start over before giving up: a skipped config may be open again.
            self._rest = region.space.walk()
            config = next((config for config in self._rest if config in region), None)
        return config
