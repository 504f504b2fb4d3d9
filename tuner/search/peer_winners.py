"""Proposes the winners of other searches, to be measured again on this device."""

from collections import Counter

from tuner.core.config import Config
from tuner.search.memo import Memo
from tuner.space.space import Region

ORIGIN = "migrant"  # Stored as the strategy of these trials.
TRIALS_APART = 5
MAX_AT_ONCE = 5
MISS_RATIO = 1.5
MAX_MISSES = 2


class PeerWinners:
    """A queue of peers' winners. Up to 5 are proposed at the start, then 1 in every 5 trials.

    A miss is a winner that fails here or costs over 1.5 x the best. After 2 misses in a row, its
    source is ignored.
    """

    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self._waiting: dict[str, Config] = {}
        self._proposed: dict[str, Config] = {}
        self._misses: Counter[str] = Counter()
        self._due_at = 0
        self._at_once: int | None = None

    def offer(self, source: str, winner: Config) -> None:
        self._waiting[source] = winner

    def take(self, region: Region) -> Config | None:
        tried = len(self._memo.settled) + len(region.pending)
        if self._at_once is None:
            self._at_once = min(len(self._waiting), MAX_AT_ONCE)
        if tried < self._due_at and not self._at_once:
            return None
        self._count_misses()
        for source in sorted(self._waiting, key=self._misses.__getitem__):
            self._at_once = max(0, self._at_once - 1)
            if (config := self._waiting.pop(source)) in region and self._misses[
                source
            ] < MAX_MISSES:
                self._proposed[source], self._due_at = config, tried + TRIALS_APART
                return config
        return None

    def _count_misses(self) -> None:
        for source, config in list(self._proposed.items()):
            if self._memo.status(config) and (best := self._memo.best()):
                cost = self._memo.cost(self._proposed.pop(source))
                good = cost is not None and cost <= MISS_RATIO * (best[0].cost or 0)
                self._misses[source] = 0 if good else self._misses[source] + 1
