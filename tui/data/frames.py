"""Reads the field's summaries into frames."""

import gc
import math
import time
from dataclasses import dataclass, field

from fleet.control.bans.scope import is_stale
from fleet.control.reader import FieldReader, HoldView
from fleet.field.base import Field
from fleet.field.records import Ban, DismissedHint, Presence, Release, Subject, Submission
from tui.data.events import PROBLEM_STATES, Event, EventFeed
from tui.data.scopes import Scope, ScopeIndex, scope_key
from tui.data.totals import Totals, TotalsReader
from tui.draw.glyphs import LoadSample

FEW_SHAPES = 10
SAMPLES_KEPT = 120
SAMPLE_EVERY_S = 2.0
# Totals that take longer than this to work out are renewed less often, to fit this share of a core.
QUICK_TOTALS_S = 0.005
TOTALS_SHARE = 0.005
_ORDER = {state: at for at, state in enumerate(PROBLEM_STATES)}


@dataclass(frozen=True)
class BanRow:
    ban: Ban
    state: str


@dataclass(frozen=True)
class Frame:
    """One reading of the field's summaries. In `boxes`, those with a problem come first.

    `backlog` counts the results that are still to be read. Until it has first been 0, the frame is
    not `ready`, and has no scopes or totals.
    """

    boxes: list[Presence]
    holds: list[HoldView]
    loads: dict[str, tuple[LoadSample, ...]]
    scopes: dict[str, Scope]
    short_names: dict[str, str]
    totals: Totals
    bans: list[BanRow]
    releases: list[Release]
    events: list[Event]
    ready: bool
    backlog: int
    read_at: float = field(compare=False)

    def scope_of(self, about: Subject | Presence) -> Scope | None:
        return self.scopes.get(scope_key(about.task, about.shape))


class FrameReader:
    def __init__(self, source: Field) -> None:
        self._reader = FieldReader(source)
        self._feed = EventFeed()
        self._index = ScopeIndex(source, self._reader, self._feed.note_scope)
        self._totals_reader = TotalsReader(source, self._reader)
        self._totals: Totals | None = None
        self._has_read = False
        self._totals_inputs: object = None
        self._totals_due_at = -math.inf
        self._loads: dict[str, tuple[LoadSample, ...]] = {}
        self._sampled_at = -math.inf
        self._stale: dict[tuple[str, int, str], bool] = {}

    def read(self, most: int | None = None, everything: bool = False) -> Frame:
        """Reads the results of at most so many shapes. `everything` is for after an outage.

        With a limit, the first frame of a large field has no results, so that it comes at once.
        """
        reader, boxes = self._reader, self._reader.boxes()
        with reader.at_one_moment():
            submissions, bans = reader.submissions(), reader.records(Ban)
            backlog = sum(len(each.shapes) for each in submissions.values())
            is_first, self._has_read = not self._has_read, True
            if not (most and is_first and backlog > FEW_SHAPES):
                self._index.update(most, everything)
                backlog = self._index.backlog
                if backlog:
                    gc.freeze()  # A full garbage collection over them would delay key presses.
                else:
                    self._renew_totals(boxes, bans)
        releases = reader.records(Release)
        self._feed.note(boxes, bans, releases)
        self._sample(boxes)
        rows = [BanRow(ban, self._state_of(ban, submissions.get(ban.text.task))) for ban in bans]
        return Frame(
            sorted(boxes, key=lambda box: _ORDER.get(box.state, len(_ORDER))),
            reader.holds(),
            self._loads,
            self._index.scopes if self._totals else {},
            self._index.short_names,
            self._totals or Totals(),
            sorted(rows, key=lambda row: (row.ban.lifted, -row.ban.changes[0].at)),
            sorted(releases, key=lambda release: -release.version),
            self._feed.events,
            self._totals is not None,
            backlog,
            time.monotonic(),
        )

    def _renew_totals(self, boxes: list[Presence], bans: list[Ban]) -> None:
        """What a person changes shows at once, and what the agents change when it is due."""
        inputs = self._index.generation, self._reader.records(DismissedHint)
        if inputs != self._totals_inputs or time.monotonic() >= self._totals_due_at:
            started_s, is_routine = time.thread_time(), inputs == self._totals_inputs
            self._totals = self._totals_reader.read(self._index.scopes, boxes, bans)
            took_s = time.thread_time() - started_s if is_routine else 0
            self._totals_due_at = time.monotonic() + (took_s - QUICK_TOTALS_S) / TOTALS_SHARE
            self._totals_inputs = inputs

    def _sample(self, boxes: list[Presence]) -> None:
        if (now := time.monotonic()) - self._sampled_at >= SAMPLE_EVERY_S:
            self._sampled_at, before = now, self._loads
            self._loads = {
                box.box: (*before.get(box.box, ())[1 - SAMPLES_KEPT :], sample)
                for box in boxes
                for sample in [None if box.occupancy is None else (box.occupancy, box.foreign or 0)]
                if sample or box.box in before
            }

    def _state_of(self, ban: Ban, submission: Submission | None) -> str:
        if ban.lifted:
            return "lifted"
        key = ban.id, len(ban.changes), submission.version if submission else ""
        if key not in self._stale:
            task = self._reader.readable_task(submission) if submission else None
            self._stale[key] = is_stale(ban.text, task)
        return "stale" if self._stale[key] else "in force"
