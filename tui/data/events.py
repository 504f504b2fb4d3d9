"""The feed. What the field dates is there from the start; the rest is noticed as it happens."""

import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from fleet.control.bans.scope import scope_text
from fleet.control.reader import Snapshot
from fleet.core.text import counted, gain_text, value_text
from fleet.field.records import Ban, Release

MAX_EVENTS = 500
_TROUBLES = "lost", "standing down", "paused"


@dataclass(frozen=True)
class Event:
    at: float
    kind: str
    text: str


class Feed:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._dated: set[Hashable] = set()
        self._states: dict[str, str] | None = None
        self._migrants: dict[str, int] = {}

    def note(self, snapshot: Snapshot, bans: list[Ban], releases: list[Release]) -> None:
        new = [*self._from_records(snapshot, bans, releases), *self._from_changes(snapshot)]
        if new:
            self.events = sorted([*new, *self.events], key=lambda each: -each.at)[:MAX_EVENTS]

    def _is_new(self, *key: Hashable) -> bool:
        new = key not in self._dated
        self._dated.add(key)
        return new

    def _from_records(
        self, snapshot: Snapshot, bans: list[Ban], releases: list[Release]
    ) -> Iterator[Event]:
        for record in (view.record for view in snapshot.winners):
            subject, winner = record.subject, record.winner
            if self._is_new(subject.key, *winner.config.values()):
                figures = f"{value_text(winner)}, {gain_text(winner.speedup)}, {winner.verdict}"
                yield Event(
                    record.at, "new winner", f"{subject.device}: {figures} ({subject.task})"
                )
        for ban in bans:
            for number, change in enumerate(ban.changes):
                if self._is_new(ban.id, number):
                    text = f"{change.text.where}, for {scope_text(change.text)}, by {change.author}"
                    yield Event(change.at, "ban lifted" if change.lifted else "ban", text)
        for each in releases:
            if self._is_new(each.id):
                text = (
                    f"{each.version}, with {counted(len(each.winners), 'winner')}, by {each.author}"
                )
                yield Event(each.at, "release", text)

    def _from_changes(self, snapshot: Snapshot) -> Iterator[Event]:
        now, before = time.time(), self._states
        self._states = {b.box: b.state if b.state in _TROUBLES else "back" for b in snapshot.boxes}
        for box in snapshot.boxes:
            was, state = (before or {}).get(box.box), self._states[box.box]
            if was != state and (before is not None or state == "lost"):
                kind = "joined" if was is None and state == "back" else state
                yield Event(
                    now,
                    f"box {kind.removeprefix('standing ')}",
                    ": ".join(filter(None, [box.box, box.detail * (state != "back")])),
                )
        for name in (before or {}).keys() - self._states.keys():
            yield Event(now, "box left", name)
        for search in (search for task in snapshot.tasks for search in task.searches):
            subject, trial = search.subject, search.last_migrant
            if (
                before is not None
                and trial
                and search.migrants > self._migrants.get(subject.key, 0)
            ):
                result = value_text(trial) if trial.time_ms else trial.status
                best = ", its best so far" * bool(
                    search.best and search.best.config == trial.config
                )
                text = f"{subject.device} tried another's winner: {result}{best} ({subject.task})"
                yield Event(now, "migration", text)
            self._migrants[subject.key] = search.migrants
