"""The seam between a search and wherever its results are kept."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from tuner.core.config import Config
from tuner.core.trial import Trial, Winner


class Claim(StrEnum):
    GRANTED = "granted"
    TAKEN = "taken"
    FULL = "full"


@dataclass(frozen=True)
class PeerUpdate:
    """From another search of the task: its trials since the last news, and its winner if any."""

    source: str
    trials: list[Trial]
    winner: Config | None


class Journal(Protocol):
    """The trials and the winner of one search, shared with any twins of this box."""

    def unread(self) -> list[Trial]:
        """The trials recorded since the last call, by anyone."""

    def peer_updates(self) -> list[PeerUpdate]:
        """What other devices, shapes and versions have found since the last call."""

    def record(self, trial: Trial) -> None:
        """Keeps the trial for good, and gives up the claim on its config."""

    def claim(self, key: str, room: int | None) -> Claim:
        """`TAKEN` if a twin holds the key or has an unread trial of it.

        `FULL` if the twins' claims and the unread trials come to `room` or more.
        """

    def release(self) -> None:
        """Gives up all of this box's claims."""

    def attempt(self, config: Config) -> AbstractContextManager[int]:
        """Notes durably that the config is about to run; gives how often it never came back."""

    def winner(self) -> Winner | None: ...

    def store_winner(self, winner: Winner) -> None: ...
