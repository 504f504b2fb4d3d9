"""The event feed."""

import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from fleet.control.bans.scope import scope_text
from fleet.core.text import counted, gain_text, value_text
from fleet.field.records import Ban, Presence, Release
from tui.data.scopes import Scope
from tui.draw.glyphs import knobs, short_device
from tuner.core.config import Config
from tuner.core.trial import Verdict

MAX_EVENTS = 500
PROBLEM_STATES = "lost", "standing down", "paused"


@dataclass(frozen=True, eq=False)
class Event:
    """`brief` is a shorter form of a long `text`."""

    at: float
    kind: str
    text: str
    brief: str = ""


class EventFeed:
    """The event list, newest first.

    Events from dated records are listed from the start. Others are found by comparing readings, so
    they begin when the dashboard opens.
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._new: list[Event] = []
        self._seen: set[Hashable] = set()
        self._states: dict[str, str] | None = None
        self._migrants: dict[str, int] = {}

    def note(self, boxes: list[Presence], bans: list[Ban], releases: list[Release]) -> None:
        new = [*self._new, *self._from_records(bans, releases), *self._from_boxes(boxes)]
        if new:
            self.events = sorted([*new, *self.events], key=lambda each: -each.at)[:MAX_EVENTS]
        self._new = []

    def note_scope(self, scope: Scope, short_task: str) -> None:
        def add(at: float, kind: str, result: str, where: str, more: str, config: Config) -> None:
            name = f"{scope.task} {scope.label.text}".strip()
            text = f"{name}: {result} on {where}{more}, with {knobs(config)}"
            name = f"{short_task} {scope.label.brief}" if scope.label.differs else short_task
            brief = f"{name}: {result} on {short_device(where)}, {knobs(config, 0)}"
            self._new.append(Event(at, kind, text, brief))

        for record in (view.record for view in scope.winners):
            subject, winner = record.subject, record.winner
            if self._is_new(subject.key, *winner.config.values()):
                tied = winner.verdict is Verdict.TIED
                kind, result = (
                    ("tie", "baseline kept") if tied else ("new winner", gain_text(winner.speedup))
                )
                add(
                    record.at, kind, result, subject.where, f", {value_text(winner)}", winner.config
                )
        for search in scope.searches:
            subject, trial = search.subject, search.last_migrant
            if trial and search.migrants > self._migrants.get(subject.key, search.migrants):
                result = value_text(trial) if trial.time_ms else trial.status
                is_best = search.best and search.best.config == trial.config
                best = ", its best so far" if is_best else ""
                add(time.time(), "migration", result, subject.where, best, trial.config)
            self._migrants[subject.key] = search.migrants

    def _is_new(self, *key: Hashable) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def _from_records(self, bans: list[Ban], releases: list[Release]) -> Iterator[Event]:
        for ban in bans:
            for number, change in enumerate(ban.changes):
                if self._is_new(ban.id, number):
                    text = f"{change.text.where}, for {scope_text(change.text)}, by {change.author}"
                    yield Event(change.at, "ban lifted" if change.lifted else "ban", text)
        for each in releases:
            if self._is_new(each.id):
                winners = counted(len(each.winners), "winner")
                yield Event(each.at, "release", f"{each.version}, with {winners}, by {each.author}")

    def _from_boxes(self, boxes: list[Presence]) -> Iterator[Event]:
        now, before = time.time(), self._states
        self._states = {b.box: b.state if b.state in PROBLEM_STATES else "back" for b in boxes}
        for box in boxes:
            was, state = (before or {}).get(box.box), self._states[box.box]
            if was != state and (before is not None or state == "lost"):
                kind = "joined" if was is None and state == "back" else state
                text = f"{box.box}: {box.detail}" if box.detail and state != "back" else box.box
                yield Event(now, f"box {kind.removeprefix('standing ')}", text)
        for name in (before or {}).keys() - self._states.keys():
            yield Event(now, "box left", name)
