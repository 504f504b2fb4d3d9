"""What a strategy may propose from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

from tuner.config import Config
from tuner.space.space import Space

UNIFORM_DRAWS = 200


@dataclass(frozen=True)
class Region:
    """A space, or a basin of it, less the configs that the search has closed."""

    space: Space
    is_open: Callable[[Config], bool]

    def __contains__(self, config: Config) -> bool:
        return config in self.space and self.is_open(config)

    def walk(self, rng: Random | None = None) -> Iterator[Config]:
        return filter(self.is_open, self.space.walk(rng))

    def sample(self, rng: Random) -> Config | None:
        """A random open config, or None if there is none.

        Uniform while draws hit often enough; a sparse region falls back on a shuffled walk.
        """
        for _ in range(UNIFORM_DRAWS):
            config = {name: rng.choice(values) for name, values in self.space.knobs.items()}
            if config in self:
                return config
        return next(self.walk(rng), None)
