"""Beam search over a menu of moves."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from pydantic import Field

from tuner.core.config import Config, key_of
from tuner.strategies import base
from tuner.strategies.rounds import InRounds, branches, changed, free_knobs, steps

T = TypeVar("T")


def round_robin(kinds: Iterable[Iterator[T]]) -> Iterator[T]:
    """Yields one of each kind in turn, so that under a cap no long list crowds out the rest."""
    turns = deque(kinds)
    while turns:
        for item in islice(turn := turns.popleft(), 1):
            yield item
            turns.append(turn)


class Beam(InRounds):
    """Keeps the best few configs, and tries a capped menu of moves from each."""

    class Settings(base.Settings):
        width: int = Field(default=2, ge=1, le=1000, description="configs kept from round to round")
        cap: int = Field(
            default=5, ge=1, description="moves tried from each, shared among the kinds"
        )

    settings: Settings

    def rounds(self) -> Iterator[list[Config]]:
        width = self.settings.width
        beam = [config for _ in range(width) if (config := self.start())]
        yield beam
        while True:
            offered: dict[str, Config] = {}
            for config in beam:
                # Filter first, so that impossible moves do not use up the cap.
                kinds = [
                    (c for c in kind if key_of(c) not in offered and c in self.region)
                    for kind in self._menu(config)
                ]
                for move in islice(round_robin(kinds), self.settings.cap):
                    offered[key_of(move)] = move
            if not offered:
                return
            yield list(offered.values())
            beam = sorted([*beam, *offered.values()], key=self.cost)[:width]

    def _menu(self, config: Config) -> list[Iterator[Config]]:
        space, rng = self.region.space, self.rng
        free = free_knobs(space, config)
        sizes = [n for n in free if space.knobs[n].rising and len(space.knobs[n]) > 2]

        def moved(names: list[str], direction: int) -> list[Config]:
            return [{n: v} for n in names for v in steps(space.knobs[n], config[n], direction)]

        def shuffled(moves: list[Config]) -> Iterator[Config]:
            return (changed(space, config, move) for move in rng.sample(moves, len(moves)))

        switches = [name for name in free if name not in sizes]
        grow, shrink = moved(sizes, 1), moved(sizes, -1)
        trade = [up | down for up in grow for down in shrink if up.keys() != down.keys()]
        jump = [{name: value} for name in sizes for value in branches(space.knobs[name], rng)]
        kinds = [grow, shrink, moved(switches, 1) + moved(switches, -1), trade, jump]
        return [shuffled(kind) for kind in rng.sample(kinds, len(kinds))]
