"""The summary of a workload on each device: its time, each shape's share, and the progress."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from fleet.control.reader import Snapshot, WinnerView
from fleet.field.records import Presence, Progress, RunState, Subject, Submission
from fleet.field.records.searches import where_of
from tuner.core.config import Shape
from tuner.core.objective import TIME, WALL
from tuner.core.trial import Winner
from tuner.search.guidance import Ending

GATE_TRIALS = 3
"""A gate takes about as long as this many trials."""

MAX_UNFINISHED = 0.99

WORKING = "searching", "gating"
_CUT_OFF = Ending.TIME, Ending.CONTENTION

ShapeKey = tuple[str, frozenset[tuple[str, int | str]]]


def shape_key(task: str, shape: Shape) -> ShapeKey:
    return task, frozenset(shape.items())


@dataclass(frozen=True)
class ShapeSummary:
    """One shape of a workload on one device. Its times are those of all its calls together.

    `search` is the latest, which is an earlier run's unless the shape is `opened` in this one.
    """

    task: str
    shape: Shape
    calls: float
    search: Progress | None = None
    opened: bool = False
    winner: Winner | None = None

    @cached_property
    def tried(self) -> int:
        return self.search.tried if self.search else 0

    @cached_property
    def result(self) -> str | None:
        """`done` or `failed`, once its search has stopped in this run."""
        return self.search.result if self.search and self.opened else None

    @property
    def total(self) -> int | None:
        """Its trials in all. None until it has begun, which the time limit may prevent."""
        if not (self.search and self.opened):
            return None
        never_began = self.search.ending == Ending.TIME and not self.search.toolchain
        return None if never_began else self.search.total

    @property
    def figure(self) -> str:
        """The name of the figure that it is tuned for."""
        best = self.winner or (self.search and self.search.best)
        return best.figure if best else TIME

    @property
    def before_ms(self) -> float | None:
        """The time with the baseline, which only the gate measures."""
        return self.calls * self.winner.baseline_ms if self.winner else None

    @cached_property
    def time_ms(self) -> float | None:
        """The time with the winner, or else with the best trial of a search that has not failed."""
        if self.winner:
            return self.calls * self.winner.time_ms
        if not (self.search and (best := self.search.best)) or self.search.failure:
            return None
        call_ms = best.time_ms if best.objective else self.search.fastest_ms
        return call_ms and self.calls * call_ms

    @cached_property
    def expected_gain_ms(self) -> float | None:
        """The time that more trials are expected to save. Unknown for any other objective."""
        share = self.search.expected_gain if self.search else None
        if share is None or self.time_ms is None or self.figure not in (TIME, WALL):
            return None
        return share * self.time_ms


@dataclass(frozen=True)
class WorkloadProgress:
    """How far a workload is on one device.

    `ended` counts the shapes whose search has stopped. `fraction` counts trials and gates, and is 1
    only when all have. `left_s` is None while no box works on it, or before there is a rate.
    """

    state: str
    tried: int
    total: int
    ended: int
    fraction: float
    left_s: float | None


@dataclass(frozen=True)
class WorkloadSummary:
    """A workload on one device, with the largest share first and the shapes with no time last.

    `device` is None if none has begun, and `backend` also if the tasks use several.
    `before_ms` and `after_ms` cover the same shapes: those in `won`.
    `time_ms` covers those in `timed`.
    """

    id: str
    tasks: list[str]
    device: str | None
    backend: str | None
    shapes: Sequence[ShapeSummary]
    progress: WorkloadProgress

    @property
    def where(self) -> str:
        return where_of(self.device or "", self.backend or "")

    @cached_property
    def won(self) -> list[ShapeSummary]:
        return [each for each in self.shapes if each.winner]

    @cached_property
    def timed(self) -> list[ShapeSummary]:
        return [each for each in self.shapes if each.time_ms]

    @cached_property
    def time_ms(self) -> float | None:
        return known_sum(each.time_ms for each in self.shapes)

    @property
    def before_ms(self) -> float | None:
        return known_sum(each.before_ms for each in self.won)

    @property
    def after_ms(self) -> float | None:
        return known_sum(each.time_ms for each in self.won)

    @property
    def speedup(self) -> float | None:
        before_ms, after_ms = self.before_ms, self.after_ms
        return before_ms / after_ms if before_ms and after_ms else None

    @cached_property
    def expected_gain_ms(self) -> float | None:
        return known_sum(each.expected_gain_ms for each in self.shapes)

    def share_of(self, time_ms: float | None) -> float | None:
        """A time as a share of the timed shapes' time."""
        return None if time_ms is None or not self.time_ms else time_ms / self.time_ms


def known_sum(values: Iterable[float | None]) -> float | None:
    """The sum of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return math.fsum(known) if known else None


def workloads_of(snapshot: Snapshot) -> list[WorkloadSummary]:
    submissions = [task.submission for task in snapshot.tasks]
    searches = [search for task in snapshot.tasks for search in (*task.earlier, *task.searches)]
    return summarise(submissions, searches, snapshot.winners, snapshot.boxes)


def summarise(
    submissions: Iterable[Submission],
    searches: Iterable[Progress],
    winners: Iterable[WinnerView],
    boxes: Iterable[Presence] = (),
) -> list[WorkloadSummary]:
    """A summary for each workload of several shapes, and each device that has results for it.

    `searches` and `winners` must be valid for the submissions. A later search of a shape and device
    replaces an earlier one.
    """
    latest = {_place_of(search.subject): search for search in searches}
    won = {_place_of(view.subject): view for view in winners}
    subjects = [(key, each.subject) for (_, key), each in (latest | won).items()]
    workloads: dict[str, list[Submission]] = defaultdict(list)
    for submission in submissions:
        workloads[submission.workload_id].append(submission)
    summaries, working = [], [box for box in boxes if box.state in WORKING]
    for id, members in workloads.items():
        rows = {
            shape_key(each.name, shape): (each, shape, calls)
            for each in members
            for shape, calls in each.shapes_with_calls
        }
        if len(rows) < 2:
            continue
        names = [each.name for each in members]
        for device, backend, wheres in devices_of(s for key, s in subjects if key in rows):
            shapes = []
            for key, (each, shape, calls) in rows.items():
                place = wheres.get(each.name, ""), key
                search, winner = latest.get(place), won[place].winner if place in won else None
                opened = search is not None and search.run == each.run
                shapes.append(ShapeSummary(each.name, shape, calls, search, opened, winner))
            shapes.sort(key=lambda each: (-(each.time_ms or 0), -each.calls))
            here = [box for box in working if box.task in names and device in (box.device, None)]
            progress = progress_of(members, shapes, here)
            summaries.append(WorkloadSummary(id, names, device, backend, shapes, progress))
    return summaries


def _place_of(subject: Subject) -> tuple[str, ShapeKey]:
    return subject.where, shape_key(subject.task, subject.shape)


def devices_of(subjects: Iterable[Subject]) -> list[tuple[str | None, str | None, dict[str, str]]]:
    """Each device with its backend, or None if the tasks differ in that, and each task's `where`.

    A device is listed twice if a task has results from two backends on it, as CUDA and OpenCL.
    """
    found: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for subject in subjects:
        found[subject.device][subject.task][subject.where] = subject.backend
    devices: list[tuple[str | None, str | None, dict[str, str]]] = []
    for device, tasks in sorted(found.items()):
        for where in sorted(set().union(*tasks.values())):
            wheres = {task: where if where in own else min(own) for task, own in tasks.items()}
            backend, *others = {tasks[task][each] for task, each in wheres.items()}
            if (entry := (device, None if others else backend, wheres)) not in devices:
                devices.append(entry)
    return devices or [(None, None, {})]


def progress_of(
    members: Sequence[Submission], shapes: Sequence[ShapeSummary], boxes: Sequence[Presence]
) -> WorkloadProgress:
    tried, ended = sum(each.tried for each in shapes), [each for each in shapes if each.result]
    total, trials_left = _trials(members, shapes, boxes)
    if len(ended) == len(shapes):
        state = "failed" if all(each.result == "failed" for each in shapes) else "done"
        state = "contended" if any(each.result == "contended" for each in shapes) else state
        return WorkloadProgress(state, tried, total, len(ended), 1.0, 0.0)
    done = tried + GATE_TRIALS * len(ended)
    to_do = trials_left + GATE_TRIALS * (len(shapes) - len(ended))
    searches = [each.search for each in shapes if each.search and each.opened]
    twins = max(1, len(boxes))
    spent_s = math.fsum(search.elapsed_s for search in searches) / twins
    # Earlier runs' trials make this estimate too low, and then the agents' own is higher.
    estimates = [box.left_s for box in boxes if box.left_s is not None]
    estimates += [to_do * trial_s / twins] if (trial_s := _trial_s(searches)) else []
    fraction, left_s = done / (done + to_do), max(estimates, default=None)
    if time_s := members[0].time_s:
        fraction = max(fraction, spent_s / time_s)
        left_s = min(math.inf if left_s is None else left_s, max(0.0, time_s - spent_s))
    orders = {each.order for each in members}
    state = "searching" if boxes else "waiting" if RunState.ACTIVE in orders else str(max(orders))
    left_s = left_s if boxes else None
    return WorkloadProgress(state, tried, total, len(ended), min(fraction, MAX_UNFINISHED), left_s)


def _trial_s(searches: Sequence[Progress]) -> float | None:
    """The mean time of a trial. It leaves out the longest search, which may include start-up."""
    others = sorted(searches, key=lambda search: search.elapsed_s)[:-1]
    done = sum(search.tried + (GATE_TRIALS if search.stopped else 0) for search in others)
    return math.fsum(search.elapsed_s for search in others) / done if done else None


def _trials(
    members: Sequence[Submission], shapes: Sequence[ShapeSummary], boxes: Sequence[Presence]
) -> tuple[int, int]:
    """The trials that the workload gets in all, and how many of them are still to be tried."""
    tried = sum(each.tried for each in shapes)
    if (total := members[0].total) is not None:
        if all(each.result for each in shapes):
            cut_off = any(each.search and each.search.ending in _CUT_OFF for each in shapes)
            return max(total, tried) if cut_off else tried, 0
        # Only an agent knows whether the spaces have that many configs.
        total = max(tried, min([total, *(box.total for box in boxes if box.total)]))
        return total, total - tried
    # A shape that is not open yet is taken to have a space like those that are.
    totals = defaultdict(list)
    for each in shapes:
        if each.total:
            totals[each.task].append(each.total)
    usual = {each.name: round(fmean(totals[each.name] or [each.budget])) for each in members}
    total = left = 0
    for each in shapes:
        own = max(each.tried, usual[each.task]) if each.total is None else each.total
        total += own
        left += 0 if each.result else max(0, own - each.tried)
    return total, left
