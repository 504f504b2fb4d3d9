"""What an agent shares among its jobs."""

from dataclasses import dataclass

from fleet.agent.hardware import Hardware
from fleet.agent.heartbeat import Heartbeat
from fleet.agent.link import Link
from fleet.core.clock import Clock
from fleet.policy.base import Policy

PERIOD_S = 1.0
GAP_S = 4.0


class SuspendDetector:
    """Notices that the process was stopped for a while, as by Ctrl-Z or a paused virtual machine.

    A measurement that spans such a gap is invalid, and the lease may have expired.
    """

    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self._seen_at = self._now()
        self._suspended = False
        self.close = clock.every(PERIOD_S, self._check)

    @property
    def suspended(self) -> bool:
        """Whether there was a gap since the last `reset`, even if the timer has not yet fired."""
        return self._now() - self._seen_at > GAP_S or self._suspended

    def reset(self) -> None:
        self._seen_at, self._suspended = self._now(), False

    def _check(self) -> None:
        self._suspended, self._seen_at = self.suspended, self._now()


@dataclass(frozen=True)
class Services:
    """Services shared by an agent's jobs. `salt` makes its random draws differ from its twins'."""

    link: Link
    hardware: Hardware
    salt: str
    heartbeat: Heartbeat
    suspension: SuspendDetector
    policy: Policy
