"""Notices that the process was stopped for a while, as by Ctrl-Z or a paused virtual machine."""

from fleet.core.clock import Clock

PERIOD_S = 1.0
GAP_S = 4.0


class Vigil:
    """What was being measured across such a gap is void, and the lease may have gone."""

    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self._seen_at = self._now()
        self._slept = False
        self.close = clock.every(PERIOD_S, self._look)

    @property
    def slept(self) -> bool:
        """Since the last `reset`. It does not wait for its own thread to wake."""
        return self._now() - self._seen_at > GAP_S or self._slept

    def reset(self) -> None:
        self._seen_at, self._slept = self._now(), False

    def _look(self) -> None:
        self._slept, self._seen_at = self.slept, self._now()
