"""Holds the lease and publishes the box's presence, on ticks that no build or kernel delays."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fleet.clock import Clock
from fleet.errors import BoxTaken, FieldError
from fleet.field.base import LEASE_TTL_S, Field, Holder
from fleet.field.codec import decode, encode, fetch_all
from fleet.field.records import Ban, Presence
from tuner.config import key_of

TICK_S = 1.0


class Heartbeat:
    """Raises `BoxTaken` at once if the box is held. If it is lost later, `usurped` says to whom.

    It keeps `bans` current, so that one can stop a long build or trial.
    """

    def __init__(
        self,
        field: Field,
        holder: Holder,
        idle: Presence,
        occupancy: Callable[[], float | None],
        clock: Clock,
    ) -> None:
        self._field = field
        self._holder = holder
        self._idle = idle
        self._occupancy = occupancy
        self.presence = idle
        self.tasks_revision = 0
        self.bans: list[Ban] = []
        self._bans_revision = 0
        self.usurped: BoxTaken | None = None
        self._tick()
        self._cancel = clock.every(TICK_S, self._beat)

    def publish(self, **activity: Any) -> None:
        """Sets what the next ticks say. Whatever is left out is as for an idle box."""
        self.presence = replace(self._idle, **activity)

    def close(self) -> None:
        self._cancel()
        with suppress(FieldError):
            self._field.leave(self._holder)

    def _beat(self) -> None:
        try:
            if self.usurped is None:
                self._tick()
        except FieldError:
            pass  # The search meets the same failure, and reports it.
        except BoxTaken as taken:
            self.usurped = taken

    def _tick(self) -> None:
        presence = replace(self.presence, occupancy=self._occupancy())
        basin = (
            "" if presence.basin is None else key_of([presence.task, list(presence.basin.items())])
        )
        tick = self._field.tick(self._holder, encode(presence), basin)
        self.tasks_revision = tick.tasks_revision
        if tick.bans_revision != self._bans_revision:
            self.bans, self._bans_revision = fetch_all(self._field, Ban), tick.bans_revision
        if tick.rival is not None:
            rival = decode(Presence, tick.rival)
            who = f" on {rival.host} (pid {rival.pid}, {rival.selector})" if rival else ""
            raise BoxTaken(
                f"box {self._holder.box!r} is held by an agent{who}. Stop it, or name another "
                f"--box. A dead agent's box comes free in {LEASE_TTL_S:g} s."
            )
