"""Holds the lease and publishes the box's presence, on ticks that no build or kernel delays."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fleet.agent.crowds import Crowds
from fleet.clock import Clock
from fleet.errors import BoxTaken, FieldError
from fleet.field.base import LEASE_TTL_S, Field, Holder, Spot
from fleet.field.codec import decode, encode, fetch_all
from fleet.field.records import Ban, Presence, Submission, Ticket
from fleet.probes import Load

TICK_S = 1.0
READINGS_KEPT = 5


class Heartbeat:
    """Raises `BoxTaken` at once if the box is held. If it is lost later, `usurped` says to whom.

    It keeps the tasks, the bans and the box's hold current, so that each can stop a long build or
    trial. `foreign` has the foreign load at the latest ticks.
    """

    def __init__(
        self, field: Field, holder: Holder, idle: Presence, load: Callable[[], Load], clock: Clock
    ) -> None:
        self._field = field
        self._holder = holder
        self._idle = idle
        self._read_load = load
        self._load = Load()
        self._ticking = threading.Lock()
        self._said: tuple[Presence, Spot | None] = idle, None
        self._revisions = 0, 0
        self.watched: Sequence[str] = ()
        self.submissions: list[Submission] = []
        self.bans: list[Ban] = []
        self.hold: Ticket | None = None
        self.crowds = Crowds()
        self.foreign: list[float | None] = []
        self.usurped: BoxTaken | None = None
        self._tick()
        self._cancel = clock.every(TICK_S, self._beat)

    def publish(self, spot: Spot | None = None, **activity: Any) -> None:
        """Sets what the next ticks say. Whatever is left out is as for an idle box."""
        self._said = replace(self._idle, **activity), spot

    def hurry(self) -> None:
        """Ticks now."""
        try:
            if self.usurped is None:
                with self._ticking:
                    self._tick()
        except FieldError:
            pass  # The search meets the same failure, and reports it.
        except BoxTaken as taken:
            self.usurped = taken

    def close(self) -> None:
        self._cancel()
        with suppress(FieldError):
            self._field.leave(self._holder)

    def _beat(self) -> None:
        self._load = self._read_load()
        self.foreign = [*self.foreign, self._load.foreign][-READINGS_KEPT:]
        self.hurry()

    def _tick(self) -> None:
        presence, spot = self._said
        presence = replace(presence, occupancy=self._load.busy, foreign=self._load.foreign)
        tick = self._field.tick(self._holder, encode(presence), spot, self.watched)
        if tick.rival is not None:
            rival = decode(Presence, tick.rival)
            who = f" on {rival.host} (pid {rival.pid}, {rival.selector})" if rival else ""
            raise BoxTaken(
                f"box {self._holder.box!r} is held by an agent{who}. Stop it, or name another "
                f"--box. A dead agent's box comes free in {LEASE_TTL_S:g} s."
            )
        self.crowds.note(tick.crowds, spot)
        self.hold = decode(Ticket, tick.hold) if tick.hold else None
        if tick.bans_revision != self._revisions[1]:
            self.bans = fetch_all(self._field, Ban)
        if tick.tasks_revision != self._revisions[0]:
            self.submissions = fetch_all(self._field, Submission)
        self._revisions = tick.tasks_revision, tick.bans_revision
