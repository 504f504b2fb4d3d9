"""What a strategy may propose from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from tuner.core.config import Config, Value
from tuner.space.space import Space

UNIFORM_DRAWS = 200


@dataclass(frozen=True)
class Region:
    """A space, or a basin of it, less the configs that the search has closed.

    `pending` are this box's proposals that are yet to be tried. They are closed too.
    """

    space: Space
    is_open: Callable[[Config], bool]
    pending: Sequence[Config] = ()

    def __contains__(self, config: Config) -> bool:
        return config in self.space and self.is_open(config)

    def narrowed(self, fixed: Mapping[str, Value]) -> "Region":
        return replace(self, space=self.space.narrowed(fixed))

    def walk(self, rng: Random | None = None) -> Iterator[Config]:
        return filter(self.is_open, self.space.walk(rng))

    def sample(self, rng: Random, draws: int = UNIFORM_DRAWS) -> Config | None:
        """A random open config, or None if there is none.

        Uniform while draws hit often enough; a sparse region falls back on a shuffled walk.
        """
        return self.space.find(rng, self.is_open, draws)
