"""Views of the field for people, with only the results that are valid for each current task."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeVar

from fleet.control.bans.scope import allowed_in, rules_for
from fleet.control.bans.store import region_of, suggested
from fleet.control.tasks import no_such_task, task_of
from fleet.core.text import duration_text
from fleet.field.base import Field
from fleet.field.codec import RecordCache, decode, decode_all, read_log, warn_once
from fleet.field.records import (
    IMPORTED,
    Ban,
    DismissedHint,
    History,
    PeaksRecord,
    Presence,
    Progress,
    RunState,
    Subject,
    Submission,
    Ticket,
    TrialRecord,
    WinnerRecord,
)
from tuner.core.activity import counting
from tuner.core.config import Config, Value, canonical, key_of
from tuner.core.errors import InputError
from tuner.core.trial import Oracle, Winner
from tuner.measure.limits import Limits
from tuner.search.hints import Hint
from tuner.task.roofline import Peaks, Roof, Roofline
from tuner.task.task import Task

SearchRecord = TypeVar("SearchRecord", Progress, WinnerRecord)


@dataclass(frozen=True)
class Explorers:
    """The number of agents in one basin of a task."""

    task: str
    basin: Config
    explorers: int


@dataclass(frozen=True)
class TaskView:
    """A task and the searches of its current run.

    `active_devices` are those of the boxes that work on it. `skipped` has the reason of each box
    that cannot run it. `earlier` has the searches of earlier runs that are still valid.
    """

    submission: Submission
    searches: Sequence[Progress] = ()
    active_devices: Collection[str] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    earlier: Sequence[Progress] = ()

    def state_of(self, search: Progress) -> str:
        return search.result or self.unfinished(search.subject.device in self.active_devices)

    def unfinished(self, active: bool = False) -> str:
        """The state of a search that has not stopped. `active` if a box works on it."""
        order = self.submission.order
        return order if order is not RunState.ACTIVE else "searching" if active else "waiting"

    @property
    def state(self) -> str:
        """The task's state, over the devices that have started it."""
        devices = {search.subject.where for search in self.searches}
        expected = (len(devices) or 1) * len(self.submission.shapes)
        busy = any(search.result == "contended" for search in self.searches)
        if sum(search.stopped for search in self.searches) < expected:
            state = self.unfinished(bool(self.active_devices))
            return "contended" if busy and state == "waiting" else state
        if busy:
            return "contended"
        return "failed" if all(search.failure for search in self.searches) else "done"


@dataclass(frozen=True)
class WinnerView:
    """A valid winner, with its task's version, its flops and its roofline bound."""

    record: WinnerRecord
    flops: float | None
    version: str
    roof: Roof | None = None

    @property
    def subject(self) -> Subject:
        return self.record.subject

    @property
    def winner(self) -> Winner:
        return self.record.winner

    @property
    def gflops(self) -> float | None:
        return self.flops / self.record.winner.time_ms / 1e6 if self.flops else None


@dataclass(frozen=True)
class TrialView:
    """A trial with its search, basin and roofline bound."""

    subject: Subject
    record: TrialRecord
    basin: Config
    roof: Roof | None = None
    oracle: Oracle | None = None

    @property
    def imported(self) -> bool:
        return self.subject.backend == IMPORTED


@dataclass(frozen=True)
class HoldView:
    """The ticket that holds a resource, and those that wait for it."""

    holder: Ticket
    waiting: list[Ticket]


@dataclass(frozen=True)
class Snapshot:
    """Everything that `fleet status` shows."""

    boxes: list[Presence]
    basins: list[Explorers]
    tasks: list[TaskView]
    winners: list[WinnerView]
    holds: list[HoldView]


def valid_winner(
    task: Task, record: WinnerRecord | None, bans: Iterable[Ban], peaks: Peaks | None
) -> WinnerView | None:
    """The winner, or None if a ban or a change of the task means that it needs the gate again."""
    if record is None:
        return None
    subject, winner = record.subject, record.winner
    space, declared = allowed_in(task, subject, bans), task.baseline(subject.backend, subject.shape)
    baseline = declared if declared and declared in space else winner.baseline
    limits = Limits({}, task.limits(subject.backend), {})
    valid = (
        not winner.withdrawn
        and winner.config in space
        and key_of(baseline) == key_of(winner.baseline)
        and winner.terms == task.gate_terms
        and limits.violation(winner.statistics) is None
    )
    model = Roofline(task, subject.backend, subject.shape)
    roof = model.roof(winner.config, winner.time_ms, peaks)
    return WinnerView(record, model.flops(winner.config), task.version, roof) if valid else None


class FieldReader:
    """Reads views from a field. It caches records and tasks, so repeated reads are cheap."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._tasks: dict[str, dict[str, Task]] = {}
        self._checked_winners: dict[str, tuple[object, WinnerView | None]] = {}
        cache = RecordCache(field)
        self.records, self.at_one_moment = cache.all, cache.at_one_moment

    def snapshot(self) -> Snapshot:
        """The whole field's state. It reads summaries, and no trials."""
        boxes = self.boxes()
        with self.at_one_moment():
            tasks, winners = self._task_views(boxes), self.winners()
        return Snapshot(boxes, _explorers(boxes), tasks, winners, self.holds())

    def boxes(self) -> list[Presence]:
        return [
            _as_lost(presence, box.silent_s) if box.lost else presence
            for box in self._field.boxes()
            if (presence := decode(Presence, box.presence))
        ]

    def holds(self) -> list[HoldView]:
        queues: dict[str, list[Ticket]] = {}
        for ticket in decode_all(Ticket, self._field.tickets()):
            queues.setdefault(ticket.resource, []).append(ticket)
        return [HoldView(first, rest) for first, *rest in queues.values()]

    def tasks(self) -> list[TaskView]:
        return self._task_views(self.boxes())

    def winners(self, name: str | None = None) -> list[WinnerView]:
        with self.at_one_moment():
            views = self.every_winner(self.submissions(name))
        latest = {address_of(view.record.subject): view for view in views}
        return [latest[address] for address in sorted(latest)]

    def every_winner(self, submissions: dict[str, Submission]) -> list[WinnerView]:
        """Oldest first, with those that a later toolchain or core count has replaced."""
        current = self._current(WinnerRecord, submissions)
        return list(filter(None, (self.winner_view(*each) for each in current)))

    def searches(self, name: str | None = None) -> list[Progress]:
        return _latest(search for search, _ in self._current(Progress, self.submissions(name)))

    def hints(self, searches: Iterable[Progress] | None = None) -> list[tuple[Subject, Hint]]:
        """The bans that agents suggest, without those that were accepted or dismissed."""
        bans = self.records(Ban)
        dismissed = {each.region for each in self.records(DismissedHint) if each.dismissed}
        return [
            (subject, hint)
            for search in (self.searches() if searches is None else searches)
            for subject in [search.subject]
            for hint in search.hints
            if hint.where not in rules_for(bans, subject.task, subject.device, subject.shape)
            and region_of(suggested(subject, hint)) not in dismissed
        ]

    def trials(self, name: str | None = None) -> list[TrialView]:
        """The latest trial for each task, shape, device and config, oldest first.

        A measured trial replaces an imported result, however old the trial is.
        """
        histories = [each for each in self.records(History) if name in (None, each.subject.task)]
        # A task that has only imported results is not an unknown one.
        submissions = self.submissions(None if histories else name)
        submissions = {key: each for key, each in submissions.items() if name in (None, key)}
        views = {}
        for subject in (each.subject for each in counting("Reading imported results", histories)):
            submission, address = submissions.get(subject.task), address_of(subject)
            knobs = submission.basins if submission else {}
            spelling = _spelling_in(self.readable_task(submission) if submission else None)
            for record in self.log(subject.key):
                config = record.trial.config  # It was decoded just now, so nothing else has it.
                config.update(zip(config, map(spelling, config, config.values()), strict=True))
                basin = {knob: config[knob] for knob in knobs if knob in config}
                views[address, key_of(config)] = TrialView(subject, record, basin)
        with self.at_one_moment():
            for search, version in counting(
                "Reading searches", self._current(Progress, submissions)
            ):
                if (task := self._usable_task(version, subject := search.subject)) is None:
                    continue
                space, address = task.space(subject.backend, subject.shape), address_of(subject)
                model, peaks = Roofline(task, subject.backend, subject.shape), self.peaks(subject)
                oracle = task.oracle(subject.backend)
                for record in self.log(subject.key):
                    if (config := record.trial.config) in space:
                        roof = model.roof(config, record.trial.time_ms, peaks)
                        view = TrialView(subject, record, task.basin_of(config), roof, oracle)
                        views[address, key_of(config)] = view
        return sorted(views.values(), key=lambda view: view.record.at)

    def peaks(self, subject: Subject) -> Peaks | None:
        where = subject.device, subject.backend, subject.cores
        records = self.records(PeaksRecord)
        return next((r.peaks for r in records if (r.device, r.backend, r.cores) == where), None)

    def trial_of(self, search: str, config: Config) -> TrialRecord | None:
        body = self._field.latest(search, key_of(config))
        return None if body is None else decode(TrialRecord, body)

    def log(self, search: str) -> Iterator[TrialRecord]:
        for page in read_log(self._field, search):
            yield from decode_all(TrialRecord, page)

    def submissions(self, name: str | None = None) -> dict[str, Submission]:
        found = {each.name: each for each in self.records(Submission)}
        if name is not None and name not in found:
            raise no_such_task(name, found)
        return {key: found[key] for key in sorted(found) if name in (None, key)}

    def task(self, submission: Submission) -> Task:
        known = self._tasks.setdefault(submission.name, {})
        if submission.version not in known:
            for version in known.keys() - {each.version for each in submission.earlier}:
                del known[version]
            known[submission.version] = task_of(self._field, submission)
        return known[submission.version]

    def task_for(self, subject: Subject) -> Task:
        submission = self.submissions(subject.task)[subject.task]
        return self.task(submission.version_for(subject) or submission)

    def readable_task(self, submission: Submission) -> Task | None:
        """The task, or None with a warning if it is corrupt or from a newer Fleet."""
        try:
            return self.task(submission)
        except InputError as error:
            warn_once(f"Skipping the results of {error}")
            return None

    def winner_view(self, record: WinnerRecord, version: Submission) -> WinnerView | None:
        subject, bans, peaks = record.subject, self.records(Ban), self.peaks(record.subject)
        rules = rules_for(bans, subject.task, subject.device, subject.shape)
        inputs = record, version.version, rules, peaks
        if self._checked_winners.get(subject.key, [None])[0] != inputs:
            if (task := self._usable_task(version, subject)) is None:
                return None
            self._checked_winners[subject.key] = inputs, valid_winner(task, record, bans, peaks)
        return self._checked_winners[subject.key][1]

    def _usable_task(self, version: Submission, subject: Subject) -> Task | None:
        """The task, if it can be read and its rules and sizes evaluated for the subject."""
        if (task := self.readable_task(version)) is None:
            return None
        given = set(task.needed_variables) <= subject.shape.keys() <= set(task.variables)
        given &= task.spec.captured is None or task.has_call(subject.shape)
        if subject.backend not in task.spec.kernel or not given:
            return None
        try:
            task.baseline(subject.backend, subject.shape)
            task.space(subject.backend, subject.shape)
            Roofline(task, subject.backend, subject.shape)
        except InputError as error:
            warn_once(f"Skipping some results of {error}")
            return None
        return task

    def _task_views(self, boxes: list[Presence]) -> list[TaskView]:
        submissions, bans = self.submissions(), self.records(Ban)
        current = self._current(Progress, submissions)
        searches: dict[str, list[Progress]] = {name: [] for name in submissions}
        for search, version in current:
            searches[search.subject.task].append(self.with_bans(bans, search, version))
        return [
            TaskView(
                each,
                _latest(search for search in searches[each.name] if search.run == each.run),
                {box.device for box in boxes if box.task == each.name and box.state != "lost"},
                {box.box: box.skips[each.name] for box in boxes if each.name in box.skips},
                _latest(search for search in searches[each.name] if search.run != each.run),
            )
            for each in submissions.values()
        ]

    def with_bans(self, bans: list[Ban], search: Progress, version: Submission) -> Progress:
        """Marks a search as unfinished if its bans have changed, and drops a banned best config."""
        subject = search.subject
        if search.bans == rules_for(bans, subject.task, subject.device, subject.shape):
            return search
        task = self._usable_task(version, subject)
        if task and search.best and search.best.config not in allowed_in(task, subject, bans):
            search = replace(search, best=None, fastest_ms=None)
        return replace(search, ending=None, failure=None)

    def _current(
        self, kind: type[SearchRecord], submissions: dict[str, Submission]
    ) -> list[tuple[SearchRecord, Submission]]:
        """The records whose kernels are still current, oldest first, with their tasks' versions."""
        return [
            (record, version)
            for record in self.records(kind)
            if (submission := submissions.get(record.subject.task))
            and (version := submission.version_for(record.subject))
        ]


def _spelling_in(task: Task | None) -> Callable[[str, Value], Value]:
    """Gives an imported value of a knob as the task spells it, or else in its canonical form."""
    menus = [task.knobs(backend) for backend in task.spec.kernel] if task else []

    @lru_cache(maxsize=None, typed=True)
    def spelling(name: str, value: Value) -> Value:
        own = (knobs[name].own(value) for knobs in menus if name in knobs)
        return next((each for each in own if each is not None), canonical(value))

    return spelling


def _as_lost(presence: Presence, silent_s: float) -> Presence:
    """A silent box's last status, without the parts that are true only while its agent runs."""
    lost = replace(presence, state="lost", detail=f"silent for {duration_text(silent_s)}")
    lost = replace(lost, basin=None, choices=[], config=None, left_s=None, skips={})
    return replace(lost, occupancy=None, foreign=None)


def _explorers(boxes: Iterable[Presence]) -> list[Explorers]:
    places = [(box.task, box.basin) for box in boxes if box.task and box.basin is not None]
    counts, by_key = Counter(map(key_of, places)), {key_of(place): place for place in places}
    return [Explorers(*by_key[key], count) for key, count in sorted(counts.items())]


def address_of(subject: Subject) -> tuple[str, tuple[tuple[str, bool, int | str], ...], str]:
    """It can be sorted, even if a variable is a size in one version and a type in another."""
    shape = sorted((name, isinstance(value, str), value) for name, value in subject.shape.items())
    return subject.task, tuple(shape), subject.where


def _latest(searches: Iterable[Progress]) -> list[Progress]:
    """The last search for each task, shape and device, of whichever toolchain and cores."""
    latest = {address_of(search.subject): search for search in searches}
    return [latest[address] for address in sorted(latest)]
