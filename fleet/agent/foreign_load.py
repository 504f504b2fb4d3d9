"""Decides when an agent stands down because other programs are using its device."""

from collections.abc import Sequence

# Shares of the whole device. A program that shares a core with the agent's kernel gets half of it.
HIGH_SHARE = 0.4
LOW_SHARE = 0.25
READINGS = 3
MAX_WAIT_S = 30.0


class ForeignLoadGuard:
    """Waits while foreign load is high, for at most `MAX_WAIT_S`, as a probe may always read busy.

    After a wait times out, only a contended timing starts another, until the load has gone.
    """

    def __init__(self) -> None:
        self._since: float | None = None
        self._timed_out = False

    @property
    def is_waiting(self) -> bool:
        return self._since is not None

    def stands_down(self, foreign: Sequence[float | None], contended: bool, now: float) -> bool:
        """Whether to wait now. `foreign` has the load at the latest ticks, oldest first."""
        shares = [share or 0 for share in foreign[-READINGS:]] or [0]
        if max(shares[1 - READINGS :]) < LOW_SHARE:
            self._since, self._timed_out = None, False
        elif self._since is None:
            lasting = len(shares) == READINGS and min(shares) >= HIGH_SHARE and not self._timed_out
            if lasting or (contended and shares[-1] >= LOW_SHARE):
                self._since = now
        elif now - self._since >= MAX_WAIT_S:
            self._since, self._timed_out = None, True
        return self._since is not None
