"""Other searches' winners, which come here as configs and are measured again."""

from collections import Counter

from tuner.core.config import Config
from tuner.search.memo import Memo
from tuner.space.space import Region

ORIGIN = "migrant"
TRIALS_PER_MIGRANT = 5
MAX_AT_ONCE = 5
DUD_RATIO = 1.5
MAX_DUDS = 2


class PeerWinners:
    """A few that are there from the start come at once, and later ones take a bounded share.

    None comes from a source of repeated duds.
    """

    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self._waiting: dict[str, Config] = {}
        self._on_trial: dict[str, Config] = {}
        self._duds: Counter[str] = Counter()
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
        self._judge()
        for source in sorted(self._waiting, key=self._duds.__getitem__):
            self._at_once = max(0, self._at_once - 1)
            if (config := self._waiting.pop(source)) in region and self._duds[source] < MAX_DUDS:
                self._on_trial[source], self._due_at = config, tried + TRIALS_PER_MIGRANT
                return config
        return None

    def _judge(self) -> None:
        for source, config in list(self._on_trial.items()):
            if self._memo.status(config) and (best := self._memo.best()):
                cost = self._memo.cost(self._on_trial.pop(source))
                good = cost is not None and cost <= DUD_RATIO * (best[0].cost or 0)
                self._duds[source] = 0 if good else self._duds[source] + 1
