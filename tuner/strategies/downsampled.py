"""Coordinate descent that samples each knob's values."""

from pydantic import Field

from tuner.strategies import base
from tuner.strategies.sequential import Sequential


class Downsampled(Sequential):
    """Knob by knob, trying a few of its branches at random."""

    class Settings(base.Settings):
        branches: int = Field(default=2, ge=1, description="tried for each knob")

    settings: Settings

    def width(self) -> int:
        return self.settings.branches
