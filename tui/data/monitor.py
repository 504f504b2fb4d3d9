"""Reads the field's summaries into frames."""

import math
import time
from dataclasses import dataclass, field

from fleet.advisors.status import AdvisorOverview, AdvisorReader
from fleet.control.bans.scope import is_stale
from fleet.control.bans.store import suggested
from fleet.control.reader import FieldReader, Snapshot
from fleet.field.base import Field
from fleet.field.records import Ban, BanText, Presence, Progress, Release, Submission
from tui.data.events import Event, Feed
from tui.draw.marks import Reading
from tuner.core.config import Shape, key_of

READINGS_KEPT = 120
READING_EVERY_S = 2.0
_ORDER = {"lost": 0, "standing down": 1, "paused": 2}


@dataclass(frozen=True)
class Scope:
    """One shape of one task, with each device's search of it."""

    submission: Submission
    shape: Shape
    searches: list[Progress]

    @property
    def key(self) -> str:
        return key_of([self.submission.name, self.shape])


@dataclass(frozen=True)
class BanRow:
    ban: Ban
    state: str


@dataclass(frozen=True)
class Frame:
    """`boxes` has those in trouble first."""

    snapshot: Snapshot
    boxes: list[Presence]
    loads: dict[str, tuple[Reading, ...]]
    scopes: list[Scope]
    bans: list[BanRow]
    suggestions: list[BanText]
    releases: list[Release]
    events: list[Event]
    advisors: AdvisorOverview
    read_at: float = field(compare=False)


class Monitor:
    def __init__(self, source: Field) -> None:
        self._field = source
        self._reader = FieldReader(source)
        self._feed = Feed()
        self._advisor_reader = AdvisorReader(self._reader)
        self._loads: dict[str, tuple[Reading, ...]] = {}
        self._sampled_at = -math.inf
        self._stale: dict[tuple[str, int, str], bool] = {}

    def read(self) -> Frame:
        reader = self._reader
        with reader.at_one_moment():
            snapshot, searches, hints = reader.snapshot(), reader.searches(), reader.hints()
            bans, releases = reader.records(Ban), reader.records(Release)
            advisors = self._advisor_reader.read(searches, snapshot.winners)
        self._feed.note(snapshot, bans, releases)
        self._sample(snapshot.boxes)
        submissions = {task.submission.name: task.submission for task in snapshot.tasks}
        scopes = {
            (scope := Scope(each, shape, [])).key: scope
            for each in submissions.values()
            for shape in each.shapes
        }
        for search in searches:
            if found := scopes.get(key_of([search.subject.task, search.subject.shape])):
                found.searches.append(search)
        rows = [BanRow(ban, self._state_of(ban, submissions.get(ban.text.task))) for ban in bans]
        return Frame(
            snapshot,
            sorted(snapshot.boxes, key=lambda box: _ORDER.get(box.state, len(_ORDER))),
            self._loads,
            list(scopes.values()),
            sorted(rows, key=lambda row: (row.ban.lifted, -row.ban.changes[0].at)),
            [suggested(*hint) for hint in hints],
            sorted(releases, key=lambda release: -release.version),
            self._feed.events,
            advisors,
            time.monotonic(),
        )

    def _sample(self, boxes: list[Presence]) -> None:
        if (now := time.monotonic()) - self._sampled_at >= READING_EVERY_S:
            self._sampled_at, before = now, self._loads
            self._loads = {
                box.box: (*before.get(box.box, ())[1 - READINGS_KEPT :], reading)
                for box in boxes
                for reading in [
                    None if box.occupancy is None else (box.occupancy, box.foreign or 0)
                ]
                if reading or box.box in before
            }

    def _state_of(self, ban: Ban, submission: Submission | None) -> str:
        if ban.lifted:
            return "lifted"
        key = ban.id, len(ban.changes), submission.version if submission else ""
        if key not in self._stale:
            task = self._reader.readable_task(submission) if submission else None
            self._stale[key] = is_stale(ban.text, task)
        return "stale" if self._stale[key] else "in force"
