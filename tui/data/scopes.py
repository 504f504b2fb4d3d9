"""Each shape of each task, with its results. A changed record renews only its own shape."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from fleet.control.reader import FieldReader, WinnerView
from fleet.field.base import Field
from fleet.field.codec import decode
from fleet.field.records import (
    Ban,
    History,
    PeaksRecord,
    Progress,
    Subject,
    Submission,
    WinnerRecord,
)
from fleet.results.workload import ShapeSummary
from tui.data.labels import ShapeLabel, labels_of, short_names
from tuner.core.config import Shape, key_of
from tuner.core.objective import TIME

# A large field is asked only for newer revisions. That misses what was deleted, and what a spool
# delivers late, so it is listed whole now and then.
ALWAYS_LISTED = 50
LIST_EVERY_S = 60.0
RECORDS_PER_SCOPE = 5

Result = Progress | WinnerRecord | History


def scope_key(task: str | None, shape: Shape | None) -> str:
    return key_of([task, shape])


class ShapeResult(ShapeSummary):
    """A shape on one device, with the history of its time."""

    @cached_property
    def first_ms(self) -> float:
        """The time before tuning: the gate's, or else that of the baseline's or the first trial."""
        search, now_ms = self.search, self.time_ms or 0
        if self.winner or not (search and search.curve and self.figure == TIME):
            return self.before_ms or now_ms
        return max(now_ms, self.calls * (search.baseline_cost or search.curve[0][1]))

    @cached_property
    def savings(self) -> list[tuple[float, float]]:
        """The date of each step from `first_ms` down to `time_ms`, and the time that it saved."""
        bests = self.search.bests if self.search else []
        steps, level, now_ms = [], self.first_ms, self.time_ms or 0
        for date, cost in bests[:-1] if self.figure == TIME else ():
            if now_ms < (lower := self.calls * cost) < level:
                steps.append((date, level - lower))
                level = lower
        return [*steps, (bests[-1][0] if bests else 0, level - now_ms)]


@dataclass(frozen=True, eq=False)
class Scope:
    """One shape of one task. A task that has only imported results has no `submission`.

    `calls` is 0 if the current run leaves the shape out. `results` is by `Subject.where`.
    """

    key: str
    task: str
    shape: Shape
    label: ShapeLabel
    calls: float
    submission: Submission | None
    searches: list[Progress] = field(default_factory=list)
    winners: list[WinnerView] = field(default_factory=list)
    imports: list[History] = field(default_factory=list)
    results: dict[str, ShapeResult] = field(default_factory=dict)

    @property
    def devices(self) -> list[str]:
        found: list[Progress | History] = [*self.searches, *self.imports]
        return list(dict.fromkeys(each.subject.device for each in found))

    @cached_property
    def untried(self) -> ShapeResult:
        return ShapeResult(self.task, self.shape, self.calls)


class _Changes:
    """The ids of one kind's documents that have changed, and are still to be read."""

    def __init__(self, source: Field, kind: type[Result]) -> None:
        self.kind = kind
        self.unread: dict[str, None] = {}
        self._field = source
        self._revisions: dict[str, int] = {}
        self._latest = -1
        self._listed_at = -math.inf

    def poll(self, everything: bool) -> None:
        known, now = self._revisions, time.monotonic()
        if everything or len(known) <= ALWAYS_LISTED or now > self._listed_at + LIST_EVERY_S:
            listed = self._field.revisions(self.kind.KIND)
            self.unread |= dict.fromkeys(known.keys() - listed.keys())
            self._revisions, self._latest, self._listed_at = {}, -1, now
        else:
            listed = self._field.revisions(self.kind.KIND, self._latest)
        self.unread |= {id: None for id, revision in listed.items() if known.get(id) != revision}
        self._revisions |= listed
        self._latest = max([self._latest, *listed.values()])

    def take(self, most: int | None) -> list[tuple[str, Result | None]]:
        """The records, oldest revision first. One that is gone or unreadable is None."""
        ids = list(islice(self.unread, most))
        documents = self._field.documents(self.kind.KIND, ids) if ids else []
        found: dict[str, Result | None] = {d.id: decode(self.kind, d.body) for d in documents}
        for id in ids:
            del self.unread[id]
        return [*found.items(), *((id, None) for id in ids if id not in found)]


class ScopeIndex:
    """Keeps `scopes` current, in the order of tasks and sizes. It is replaced, never changed.

    `generation` rises when a task, a ban or the list of shapes changes. `on_change` gets each
    renewed scope, and its task's short name.
    """

    def __init__(
        self, source: Field, reader: FieldReader, on_change: Callable[[Scope, str], None]
    ) -> None:
        self.scopes: dict[str, Scope] = {}
        self.short_names: dict[str, str] = {}
        self.generation = 0
        self._reader, self._on_change = reader, on_change
        self._changes = [_Changes(source, kind) for kind in (Progress, WinnerRecord, History)]
        self._records: defaultdict[str, dict[tuple[str, str], Result]] = defaultdict(dict)
        self._keys: dict[tuple[str, str], str] = {}
        self._submissions: dict[str, Submission] = {}
        self._inputs: dict[str, object] = {}
        self._outdated: dict[str, None] = {}
        self._needs_layout = True

    @property
    def backlog(self) -> int:
        """How many records and shapes are still to be read."""
        return len(self._outdated) + sum(len(each.unread) for each in self._changes)

    def update(self, most: int | None, everything: bool = False) -> None:
        """Renews at most so many scopes. `everything` looks for changes of any age."""
        bans, peaks = self._reader.records(Ban), self._reader.records(PeaksRecord)
        if (submissions := self._reader.submissions()) != self._submissions:
            self._submissions, self._needs_layout, everything = submissions, True, True
        for changes in self._changes:
            changes.poll(everything)
            for id, record in changes.take(most and most * RECORDS_PER_SCOPE):
                self._file((changes.kind.KIND, id), record)
        if any(each.unread for each in self._changes):
            return
        if self._needs_layout:
            self._lay_out()
        inputs: dict[str, object] = {
            name: (each, [ban for ban in bans if ban.text.task == name], peaks)
            for name, each in submissions.items()
        }
        if changed := {name for name in inputs if inputs[name] != self._inputs.get(name)}:
            self._outdated |= {key: None for key, s in self.scopes.items() if s.task in changed}
            self.generation += 1
        self._inputs = inputs
        for at, key in enumerate(list(islice(self._outdated, most))):
            self.scopes = self.scopes if at else dict(self.scopes)
            if key in self.scopes:
                self.scopes[key] = self._renewed(self.scopes[key], bans)
                self._on_change(scope := self.scopes[key], self.short_names[scope.task])
            del self._outdated[key]

    def _file(self, id: tuple[str, str], record: Result | None) -> None:
        if key := self._keys.pop(id, None):
            del self._records[key][id]
        if record:
            key = self._keys[id] = scope_key(record.subject.task, record.subject.shape)
            self._records[key][id] = record
        if key:
            self._outdated[key] = None
            self._needs_layout |= not record or (key not in self.scopes and self._counts(record))

    def _counts(self, record: Result) -> bool:
        return isinstance(record, History) or self._version(record.subject) is not None

    def _version(self, subject: Subject) -> Submission | None:
        submission = self._submissions.get(subject.task)
        return submission and submission.version_for(subject)

    def _lay_out(self) -> None:
        """Lists the submitted shapes, and any others that have results."""
        tasks: defaultdict[str, dict[str, tuple[Shape, float]]] = defaultdict(dict)
        for name, submission in self._submissions.items():
            tasks[name] = {scope_key(name, s): (s, n) for s, n in submission.shapes_with_calls}
        for key, records in self._records.items():
            if record := next(filter(self._counts, records.values()), None):
                tasks[record.subject.task].setdefault(key, (record.subject.shape, 0))
        scopes = {}
        for name, found in sorted(tasks.items()):
            shapes = sorted(found.items(), key=lambda each: _sizes(each[1][0]))
            labels = labels_of(self._with_defaults(name, [shape for _, (shape, _) in shapes]))
            for (key, (shape, calls)), label in zip(shapes, labels, strict=True):
                new = Scope(key, name, shape, label, calls, self._submissions.get(name))
                old = self.scopes.get(key)
                scopes[key] = replace(old, label=label, calls=calls) if old else new
                if old is None or name not in self._submissions:
                    self._outdated[key] = None
        self.scopes, self._needs_layout = scopes, False
        self.short_names = short_names(tasks)
        self.generation += 1

    def _with_defaults(self, name: str, shapes: list[Shape]) -> list[Shape]:
        """The shapes, each with the default of any variable that only others give."""
        names, submission = {key for shape in shapes for key in shape}, self._submissions.get(name)
        if submission is None or all(len(shape) == len(names) for shape in shapes):
            return shapes
        task = self._reader.readable_task(submission)
        defaults = {k: v for k, v in task.spec.defaults.items() if k in names} if task else {}
        return [shape | {k: v for k, v in defaults.items() if k not in shape} for shape in shapes]

    def _renewed(self, scope: Scope, bans: list[Ban]) -> Scope:
        """The scope with the latest valid search and winner of each device."""
        submission = self._submissions.get(scope.task)
        searches: dict[str, Progress] = {}
        allowed: dict[str, Progress] = {}
        winners: dict[str, WinnerView] = {}
        imports = []
        for record in self._records.get(scope.key, {}).values():
            if isinstance(record, History):
                imports.append(record)
            elif version := self._version(record.subject):
                where = record.subject.where
                if isinstance(record, Progress):
                    searches[where] = record
                    allowed[where] = self._reader.with_bans(bans, record, version)
                elif view := self._reader.winner_view(record, version):
                    winners[where] = view
        results = {}
        for where in sorted(searches.keys() | winners.keys()):
            search, view = allowed.get(where), winners.get(where)
            opened = bool(search and submission and search.run == submission.run)
            own = scope.task, scope.shape, scope.calls, search, opened
            results[where] = ShapeResult(*own, view.winner if view else None)
        return replace(
            scope,
            submission=submission,
            searches=[searches[where] for where in sorted(searches)],
            winners=[winners[where] for where in sorted(winners)],
            imports=sorted(imports, key=lambda each: each.subject.device),
            results=results,
        )


def _sizes(shape: Shape) -> list[tuple[str, bool, int | str]]:
    return [(name, isinstance(value, str), value) for name, value in shape.items()]


def find(scopes: Sequence[Scope], text: str) -> list[Scope]:
    """The scopes that have every typed word. Those with the most whole matches come first."""
    if not (words := text.lower().replace(",", " ").split()):
        return list(scopes)
    # A number or a variable starts a word: `64` must not find 1664, nor `n=8` find `BN=8`.
    starts = [f" {word}" if word[0].isdigit() or "=" in word else word for word in words]
    names = {scope.task for scope in scopes}
    tasks = {name: f" {name} {re.sub('[-._]', ' ', name)}".lower() for name in names}
    found = [(scope, tasks[scope.task] + scope.label.words) for scope in scopes]
    for start in starts:
        found = [each for each in found if start in each[1]]
    wholes = [f" {word} " for word in words]
    found.sort(key=lambda each: -sum(whole in each[1] for whole in wholes))
    return [scope for scope, _ in found]
