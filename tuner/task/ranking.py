"""Choosing among configs by their scores alone."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from random import Random

from tuner.core.config import Config
from tuner.space.bounds import Spans
from tuner.space.expression import Scope
from tuner.space.space import QUICK, Space
from tuner.space.walk import TooSparse

MAX_LISTED = 20_000
SAMPLE = 2_000
MAX_MOVES = 64

Score = Callable[[Config], float | None]


class Shortlist:
    """A rule that keeps the best-scored share of a space, with all ties and all unscored."""

    place = "keep_fraction"

    def __init__(self, space: Space, score: Score, names: set[str], fraction: float) -> None:
        self._score = score
        self.names = names
        scores = sorted(each for each in map(score, _population(space)) if each is not None)
        # Rounded, since 0.07 * 100 is a little over 7.
        kept = max(1, math.ceil(round(fraction * len(scores), 9)))
        self._cutoff = scores[kept - 1] if scores else math.inf
        self.text = f"score <= {self._cutoff:g}"
        self.reason = f"not among the best-scored {fraction:.0%}"

    def holds(self, scope: Scope, inactive: bool = True) -> bool:
        score = self._score(dict(scope))
        return score is None or score <= self._cutoff

    def truth(self, spans: Spans) -> None:
        return None


def best_scored(space: Space, score: Score, default: Config) -> Config:
    """Among equals, the nearest to the default; and the default itself if that has no score."""

    def rank(config: Config) -> tuple[float, int]:
        found = score(config)
        changes = sum(default.get(name, value) != value for name, value in config.items())
        return math.inf if found is None else found, changes

    if score(default) is None:
        return default
    best = min([default, *_population(space)], key=rank)
    while True:
        moves = (
            space.fitted(default | best | {name: values[place]})
            for name, values in space.knobs.items()
            for place in range(0, len(values), math.ceil(len(values) / MAX_MOVES))
        )
        if (better := min([best, *filter(space.__contains__, moves)], key=rank)) is best:
            return best
        best = better


def _population(space: Space) -> list[Config]:
    """Every config; or, of a large space, the same sample on every box."""
    with suppress(TooSparse):
        if len(every := list(islice(space.walk(patience=QUICK), MAX_LISTED + 1))) <= MAX_LISTED:
            return every
    rng = Random(0)
    return list(islice(iter(lambda: space.find(rng, bool, draws=200), None), SAMPLE))
