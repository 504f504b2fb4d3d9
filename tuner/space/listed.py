"""A space whose legal configs are given one by one, as a recording gives them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from random import Random
from typing import Self

import numpy as np

from tuner.core.config import Config, Shape, Value
from tuner.space.expression import Rule
from tuner.space.space import Space


class ListedSpace(Space):
    """A `Space` that contains only the given configs."""

    def __init__(
        self, knobs: Mapping[str, Iterable[Value]], configs: Iterable[Config], shape: Shape
    ) -> None:
        super().__init__(knobs, [], shape)
        self._whole = self.knobs
        self._legal = set(map(self.places, configs))
        self._rows = np.array(sorted(self._legal), dtype=np.int32)

    def __contains__(self, config: Config) -> bool:
        return (
            config.keys() == self.knobs.keys()
            and self.places(config) in self._legal
            and ((self.knobs is self._whole and not self.rules) or super().__contains__(config))
        )

    def narrowed(self, fixed: Mapping[str, Value]) -> Self:
        part = super().narrowed(fixed)
        for name, value in fixed.items():
            column = part._rows[:, self.order.index(name)]
            part._rows = part._rows[column == self._whole[name].place(value)]
        return part

    def restricted(self, rules: Sequence[Rule]) -> Self:
        part = super().restricted(rules)
        if rules:
            part._rows = self._rows[[part.broken_rule(config) is None for config in self.walk()]]
        return part

    def count_up_to(self, most: int) -> int:
        return min(most, len(self._rows))

    def draw(self, rng: Random) -> Config:
        if not len(self._rows):
            return super().draw(rng)
        return self._config(rng.randrange(len(self._rows)))

    def walk(self, rng: Random | None = None, patience: int | None = None) -> Iterator[Config]:
        rows = np.arange(len(self._rows))
        if rng:
            np.random.default_rng(rng.getrandbits(64)).shuffle(rows)
        return (self._config(int(row)) for row in rows)

    def places(self, config: Config) -> tuple[int | None, ...]:
        return tuple([values.place(config[name]) for name, values in self._whole.items()])

    def _config(self, row: int) -> Config:
        places = zip(self._whole.items(), self._rows[row].tolist(), strict=True)
        return {name: values[place] for (name, values), place in places}
