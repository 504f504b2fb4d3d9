"""What the views show of all shapes together, worked out here so that no key waits for it."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from fleet.advisors.status import AdvisorOverview, AdvisorReader
from fleet.control.bans.store import suggested
from fleet.control.reader import FieldReader, TaskView, WinnerView
from fleet.core.text import heading
from fleet.field.base import Field
from fleet.field.records import Ban, BanText, Presence, Submission
from tui.data.scopes import Scope
from tui.data.workloads import Workload, WorkloadReader
from tuner.core.config import label_of


@dataclass(frozen=True)
class TaskRow:
    """A task over all its devices. Only a workload has a `fraction`.

    `gains` are the least and the greatest speed-up. `skipped` has each box's reason.
    """

    submission: Submission
    state: str
    tried: int
    total: int
    fraction: float | None
    left_s: float
    devices: int
    failed: int
    failure: str
    skipped: dict[str, str]
    gains: list[float]


@dataclass(frozen=True, eq=False)
class WinnerList:
    """All winners, with their keys, their text for a filter, and their figure's title."""

    views: list[WinnerView] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    figure: str = ""


@dataclass(frozen=True)
class Totals:
    tasks: list[TaskRow] = field(default_factory=list)
    workloads: list[Workload] = field(default_factory=list)
    winners: WinnerList = field(default_factory=WinnerList)
    suggestions: list[BanText] = field(default_factory=list)
    advisors: AdvisorOverview = field(default_factory=AdvisorOverview)
    tried: int = 0


class TotalsReader:
    def __init__(self, source: Field, reader: FieldReader) -> None:
        self._reader = reader
        self._workloads, self._advisors = WorkloadReader(source), AdvisorReader(reader)
        self._winners = WinnerList()

    def read(self, scopes: dict[str, Scope], boxes: list[Presence], bans: list[Ban]) -> Totals:
        by_task: defaultdict[str, list[Scope]] = defaultdict(list)
        for scope in scopes.values():
            by_task[scope.task].append(scope)
        submissions = self._reader.submissions().values()
        together: defaultdict[str, list[Submission]] = defaultdict(list)
        for each in submissions:
            together[each.workload_id].append(each)
        workloads = [
            self._workloads.read(members, shapes, boxes, bans)
            for members in together.values()
            if len(shapes := [s for each in members for s in by_task[each.name] if s.calls]) > 1
        ]
        searches = [search for scope in scopes.values() for search in scope.searches]
        won = [view for scope in scopes.values() for view in scope.winners]
        if won != self._winners.views:
            keys = [view.subject.key for view in won]
            before = self._winners
            known = dict(zip(map(id, before.views), before.words, strict=True))
            words = [known.get(id(view)) or _words(view) for view in won]
            self._winners = WinnerList(won, keys, words, heading(v.winner for v in won))
        return Totals(
            [_row(each, by_task[each.name], workloads, boxes) for each in submissions],
            workloads,
            self._winners,
            [suggested(*hint) for hint in self._reader.hints(searches)],
            self._advisors.read(searches, won),
            sum([search.tried for search in searches]),
        )


def _words(view: WinnerView) -> str:
    subject, winner = view.subject, view.winner
    values = label_of(subject.shape), label_of(winner.config)
    return " ".join([subject.task, *values, subject.where, winner.verdict]).lower()


def _row(
    submission: Submission, scopes: list[Scope], workloads: list[Workload], boxes: list[Presence]
) -> TaskRow:
    name, results = submission.name, [r for scope in scopes for r in scope.results.values()]
    searches = [each.search for each in results if each.search and each.opened]
    active = {box.device for box in boxes if box.task == name and box.state != "lost"}
    state = TaskView(submission, searches, active).state
    every = [row.summary for each in workloads if name in each.tasks for row in each.devices]
    # The devices that have begun this run, or else the others.
    begun = [each for each in every if any(shape.opened for shape in each.shapes)]
    parts = [each.progress for each in begun or every]
    gains = [each.winner.speedup for each in results if each.winner]
    return TaskRow(
        submission,
        state,
        tried=sum([each.tried for each in parts or searches]),
        total=sum([each.total for each in parts or searches]),
        fraction=fmean(each.fraction for each in parts) if parts else None,
        left_s=max((each.left_s or 0 for each in parts), default=0),
        devices=len({search.subject.device for search in searches}),
        failed=sum([search.failed for search in searches]),
        failure=next((s.failure.detail for s in searches if s.failure), "")
        if state == "failed"
        else "",
        skipped={box.box: box.skips[name] for box in boxes if name in box.skips},
        gains=[min(gains), max(gains)] if gains else [],
    )
