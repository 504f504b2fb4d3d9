"""Enumeration."""

from collections.abc import Iterator

from tuner.core.config import Config
from tuner.space.space import Region
from tuner.strategies.base import Enumeration


class Exhaustive(Enumeration):
    """Every config, in the order of the knob lists."""

    def configs(self, region: Region) -> Iterator[Config]:
        return region.space.walk()
