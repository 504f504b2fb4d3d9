"""Hill climbing with restarts."""

from collections.abc import Iterator

from pydantic import Field

from tuner.core.config import Config, key_of
from tuner.strategies import base
from tuner.strategies.rounds import InRounds, adjacent

MAX_EXPANDED = 32


class Greedy(InRounds):
    """Moves to the best of a few neighbours, and restarts at random."""

    class Settings(base.Settings):
        neighbours: int = Field(default=3, ge=1, description="tried in each round")
        distance: int = Field(
            default=1, ge=1, le=16, description="steps of a knob, summed over the knobs"
        )
        rounds: int = Field(default=10, ge=1, description="before a restart")

    settings: Settings

    def rounds(self) -> Iterator[list[Config]]:
        if (current := self.start()) is None:
            return
        yield [current]
        for _ in range(self.settings.rounds):
            near = [config for config in self._near(current) if config in self.region]
            if not near:
                return
            sample = self.rng.sample(near, min(len(near), self.settings.neighbours))
            yield sample
            current = min([current, *sample], key=self.cost)

    def _near(self, config: Config) -> list[Config]:
        """The configs within `distance` steps, found ring by ring."""
        space, found, ring = self.region.space, {key_of(config): config}, [config]
        for _ in range(self.settings.distance):
            self.rng.shuffle(ring)
            reached = (c for each in ring[:MAX_EXPANDED] for c in adjacent(space, each))
            ring = [c for c in reached if found.setdefault(key_of(c), c) is c]
        return list(found.values())
