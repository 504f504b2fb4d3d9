"""When an agent leaves its device to other programs' load, and when it comes back."""

from collections.abc import Sequence

# Of the whole device. A program that shares a core with the agent's kernel gets half of it.
HIGH_SHARE = 0.4
LOW_SHARE = 0.25
READINGS = 3
MAX_WAIT_S = 30.0


class ForeignLoadGuard:
    """A probe can read busy for ever, so each wait is bounded.

    After one that ran out, only a refused timing window starts another, until the load has gone.
    """

    def __init__(self) -> None:
        self._since: float | None = None
        self._doubted = False

    @property
    def is_waiting(self) -> bool:
        return self._since is not None

    def stands_down(self, foreign: Sequence[float | None], refused: bool, now: float) -> bool:
        """`foreign` is the share at each of the latest ticks, oldest first."""
        shares = [share or 0 for share in foreign[-READINGS:]] or [0]
        if max(shares[1 - READINGS :]) < LOW_SHARE:
            self._since, self._doubted = None, False
        elif self._since is None:
            lasting = len(shares) == READINGS and min(shares) >= HIGH_SHARE and not self._doubted
            if lasting or (refused and shares[-1] >= LOW_SHARE):
                self._since = now
        elif now - self._since >= MAX_WAIT_S:
            self._since, self._doubted = None, True
        return self._since is not None
