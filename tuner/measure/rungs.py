"""The seam between the ladder and the two ways of running a build: as a kernel, or by commands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tuner.backends.base import Binary, Sample
from tuner.core.config import Config
from tuner.core.trial import Trial
from tuner.isolate.child import Halt
from tuner.measure.instrument import SearchState


@dataclass(frozen=True)
class Built:
    config: Config
    binary: Binary


class Rungs(Protocol):
    """Each method raises `Refused` if the config fails."""

    queued: bool

    def renew(self, halt: Halt, always: bool) -> None:
        """Replaces the process that runs builds, always or if it has run many."""

    def check(self, built: Built, halt: Halt) -> None: ...

    def measure(
        self,
        built: Built,
        standing: SearchState | None,
        binary_of: Callable[[Config], Binary],
        halt: Halt,
    ) -> Trial:
        """Follows `check`. The trial has figures, or is contended."""

    def sample(self, built: Built, halt: Halt, launches: int) -> Sample:
        """For the gate."""

    def check_again(self, built: Built, halt: Halt) -> None:
        """One call, of a build that has passed `check`."""
