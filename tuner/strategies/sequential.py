"""Coordinate descent over the tree of decisions."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee

from tuner.core.config import Config
from tuner.strategies.rounds import InRounds, branches, changed


class Sequential(InRounds):
    """Knob by knob: tries every branch, keeps the best, and goes on to the next knob."""

    def width(self) -> int | None:
        return None

    def rounds(self) -> Iterator[Iterable[Config]]:
        if (current := self.start()) is None:
            return
        yield [current]
        before = None
        while current != before:
            before, prefix = current, Config()
            for name in self.space.order:
                if name in current:
                    # Lazily, since a rule can make each branch slow to find.
                    configs = islice(self._branches(current, prefix, name), self.width())
                    batch, options = tee(configs)
                    if first := next(batch, None):
                        yield chain([first], batch)
                    current = min([current, *options], key=self.cost)
                    prefix[name] = current[name]

    def _branches(self, current: Config, prefix: Config, name: str) -> Iterator[Config]:
        """Yields a config for each other value. Later knobs change only if a rule requires it."""
        space = self.region.space
        for value in branches(space.knobs[name], self.rng):
            if value == current[name]:
                continue
            if (config := changed(space, current, {name: value})) in space:
                yield config
            elif other := next(self.region.narrowed(prefix | {name: value}).walk(self.rng), None):
                yield self._closest(current, other)

    def _closest(self, current: Config, config: Config) -> Config:
        """`config`, with as many later knobs reset to `current`'s values as the rules allow."""
        space = self.region.space
        differing = [n for n in space.order if n in config and config[n] != current.get(n)]
        for name in differing[1:]:
            if name in current and (back := changed(space, config, {name: current[name]})) in space:
                config = back
        return config
