"""What a held box gives each of its jobs."""

from dataclasses import dataclass

from fleet.agent.hardware import Hardware
from fleet.agent.heartbeat import Heartbeat
from fleet.agent.link import Link
from fleet.core.clock import Clock
from fleet.field.base import Holder
from fleet.policy.base import Policy

PERIOD_S = 1.0
GAP_S = 4.0


class SuspendDetector:
    """What was being measured across such a gap is void, and the lease may have gone."""

    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self._seen_at = self._now()
        self._suspended = False
        self.close = clock.every(PERIOD_S, self._look)

    @property
    def suspended(self) -> bool:
        """Since the last `reset`. It does not wait for its own thread to wake."""
        return self._now() - self._seen_at > GAP_S or self._suspended

    def reset(self) -> None:
        self._seen_at, self._suspended = self._now(), False

    def _look(self) -> None:
        self._suspended, self._seen_at = self.suspended, self._now()


@dataclass(frozen=True)
class Services:
    """`salt` sets the box's draws apart from its twins'."""

    link: Link
    holder: Holder
    hardware: Hardware
    clock: Clock
    salt: str
    heartbeat: Heartbeat
    suspension: SuspendDetector
    policy: Policy
