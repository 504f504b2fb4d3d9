"""The progress and the result of one tuning run."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial

from fleet.control.bans.scope import all_banned_text, allowed, rules_for
from fleet.control.neighbours import Neighbours
from fleet.control.peaks import peaks_of
from fleet.control.reader import FieldReader, WinnerView, valid_winner
from fleet.core.text import printable
from fleet.field.base import Field
from fleet.field.codec import fetch, fetch_all
from fleet.field.records import Ban, Failure, Fault, Progress, Submission, WinnerRecord
from fleet.results.tables import best_text
from fleet.results.workload import WorkloadSummary, shape_key, summarise
from tuner.backends.base import Device
from tuner.core.activity import counting, doing
from tuner.core.config import Config, Shape, at_text, key_of, label_of
from tuner.core.failures import Cause, group_failures
from tuner.core.trial import Trial
from tuner.measure.workspace import Workspace
from tuner.search.baseline import AllBanned, Baseline, NoBaseline
from tuner.search.guidance import Ending
from tuner.search.memo import Memo
from tuner.task.task import Task

LINES_PER_SEARCH = 10

log = logging.getLogger(__name__)


class Outcome(StrEnum):
    SEARCHED = "searched"
    SEARCH_DIED = "search-died"
    CACHE_REPLAY = "cache-replay"
    SEARCH_DISABLED = "search-disabled"
    PRE_SEARCH_FAILURE = "pre-search-failure"


@dataclass(frozen=True)
class Unmeasured:
    """What `--no-search` reports for a shape with no cached winner.

    `config` is the winner at the shape `neighbour`, or with no neighbour the baseline.
    """

    task: str
    shape: Shape
    device: str
    config: Config
    baseline: Config
    neighbour: Shape | None

    @property
    def source(self) -> str:
        return "baseline" if self.neighbour is None else "neighbour"

    @property
    def sentence(self) -> str:
        missing = f"No winner is cached{at_text(self.shape)} on {self.device}."
        if self.neighbour is None:
            return f"{missing} The baseline, unmeasured: {label_of(self.config)}."
        return (
            f"{missing} A prediction from the winner at {label_of(self.neighbour)}, not measured "
            f"or checked here: {label_of(self.config)}."
        )


@dataclass(frozen=True)
class Report:
    """The result of a run.

    It is `complete` if every shape spent its budget and has a winner, with no timing contended.
    `census` groups the failed trials by cause. `trials` has, by the key of each search, the latest
    attempt at each config, oldest first. It is `out_of_time` if the time limit left shapes
    unfinished. `workload` is None for a single shape.
    """

    outcome: Outcome
    new_trials: int = 0
    complete: bool = False
    winners: Sequence[WinnerView] = ()
    searches: Sequence[Progress] = ()
    census: Sequence[Cause] = ()
    unmeasured: Sequence[Unmeasured] = ()
    failures: Sequence[Failure] = ()
    trials: Mapping[str, Sequence[Trial]] = dataclasses.field(default_factory=dict)
    new_by_search: Mapping[str, int] = dataclasses.field(default_factory=dict)
    without_winner: int = 0
    out_of_time: bool = False
    workload: WorkloadSummary | None = None

    @property
    def exit_status(self) -> int:
        no_winner = self.without_winner > 0 or self.outcome is Outcome.SEARCH_DIED
        return max([int(no_winner), *(failure.exit_status for failure in self.failures)])


@doing("Reading the results")
def report_of(
    field: Field, tasks: Sequence[Task], searches: Sequence[Progress], interrupted: bool = True
) -> Report:
    """Builds the report of tasks that were submitted together, from each shape's latest progress.

    Shapes may have no progress, or a search that has not stopped. Unless the run was `interrupted`,
    its time limit is the cause.
    """
    reader, by_name = FieldReader(field), {task.name: task for task in tasks}
    shapes = sum(len(task.spec.shapes) for task in tasks)
    submissions = [each for each in reader.records(Submission) if each.name in by_name]
    runs = {each.run for each in searches} | {each.run for each in submissions}
    every = _with_other_searches(reader, by_name, searches, runs) if shapes > 1 else searches
    searches = [search for search in every if search.run in runs]
    trials, new = {}, {}
    for search in searches:
        task, key = by_name[search.subject.task], search.subject.key
        trials[key], new[key] = _trials_of(reader, task, search)
    new_trials = sum(new.values())
    unrefuted = [s for s in every if s.failure is None or s.failure.mid_search]
    winners = _winners_of(field, by_name, unrefuted)
    gated = any(view.record.run in runs for view in winners)
    # Several shapes often fail for the same reason, which is then reported once.
    failures = list({s.failure.detail: s.failure for s in searches if s.failure}.values())
    finished = sum(search.stopped for search in searches) == shapes
    out_of_time = not (finished or interrupted) and any(each.time_s for each in submissions)
    workload = next(iter(summarise(submissions, every, winners)), None) if every else None
    if workload and not finished:
        state = Ending.TIME if out_of_time else "interrupted"
        workload = replace(workload, progress=replace(workload.progress, state=state))
    unproven = [search for search in searches if search.ending != Ending.PROVEN]
    counts = [workload.progress] if workload and unproven else unproven
    cut_off = out_of_time or any(each.tried < each.total for each in counts)
    if not (finished or out_of_time) or any(failure.mid_search for failure in failures):
        outcome = Outcome.SEARCH_DIED
    elif failures:
        outcome = Outcome.PRE_SEARCH_FAILURE
    else:
        outcome = Outcome.SEARCHED if new_trials or gated or cut_off else Outcome.CACHE_REPLAY
    refused = any(s.contended for s in searches) or any(w.winner.contended for w in winners)
    return Report(
        outcome,
        new_trials,
        complete=finished and not (failures or refused or cut_off) and len(winners) == shapes,
        winners=winners,
        searches=searches,
        census=group_failures(trial for each in trials.values() for trial in each),
        failures=failures,
        trials=trials,
        new_by_search=new,
        without_winner=shapes - len(winners),
        out_of_time=out_of_time,
        workload=workload,
    )


def _with_other_searches(
    reader: FieldReader, tasks: Mapping[str, Task], own: Sequence[Progress], runs: set[str]
) -> list[Progress]:
    """The latest search of each shape that has one, in order. It may be a twin's, or earlier."""
    devices = {(search.subject.where, search.subject.cores) for search in own}
    toolchains = {search.toolchain for search in own}
    kernels = {
        task.kernel_digest(backend) for task in tasks.values() for backend in task.spec.kernel
    }
    stored = [
        search
        for search in reader.records(Progress)
        if (search.subject.where, search.subject.cores) in devices
        and search.subject.kernel in kernels
        and (search.run in runs or search.toolchain in toolchains)
    ]
    # An ending that this box saw may not be stored, and one that a twin stored may not be seen.
    ended = [search for search in stored if search.run in runs and search.stopped]
    every = *stored, *own, *ended, *(search for search in own if search.stopped)
    latest = {shape_key(search.subject.task, search.subject.shape): search for search in every}
    keys = (shape_key(name, shape) for name, task in tasks.items() for shape in task.spec.shapes)
    return [latest[key] for key in keys if key in latest]


def _trials_of(reader: FieldReader, task: Task, search: Progress) -> tuple[list[Trial], int]:
    """The latest attempt at each config, oldest first, and how many configs this run tried."""
    space = task.space(search.subject.backend, search.subject.shape)
    latest: dict[str, Trial] = {}
    new = set()
    for record in reader.log(search.subject.key):
        if (trial := record.trial).config in space:
            latest.pop(key := key_of(trial.config), None)
            latest[key] = trial.in_brief()
            if record.run == search.run:
                new.add(key)
    return list(latest.values()), len(new)


def _winners_of(
    field: Field, tasks: Mapping[str, Task], searches: Sequence[Progress]
) -> list[WinnerView]:
    bans, peaks, winners = fetch_all(field, Ban), cache(partial(peaks_of, field)), []
    for subject in (search.subject for search in searches):
        record = fetch(field, WinnerRecord, subject.key)
        rates = peaks(subject.device, subject.backend, subject.cores)
        if winner := valid_winner(tasks[subject.task], record, bans, rates):
            winners.append(winner)
    return winners


def cached_report(field: Field, task: Task, device: Device) -> Report:
    """The cached winners, and a prediction for each shape that has none. No kernel is run."""
    winners, unmeasured, bans = [], [], fetch_all(field, Ban)
    peaks = peaks_of(field, device.name, device.backend, device.size)
    neighbours = Neighbours(field, task, device)
    for shape in counting("Looking up shapes", task.spec.shapes):
        with closing(Workspace(task, shape, device, None)) as workspace:
            if winner := valid_winner(task, fetch(field, WinnerRecord, workspace.key), bans, peaks):
                winners.append(winner)
                continue
        space = task.space(device.backend, shape)
        rules = rules_for(bans, task.name, device.name, shape)
        memo = Memo(space, allowed(space, rules), workspace.limits.still_valid)
        for record in FieldReader(field).log(workspace.key):
            memo.add(record.trial)
        try:
            baseline = Baseline(task.baseline(device.backend, shape), memo).next_to_try(False)
        except NoBaseline as error:
            detail = str(error)
            if isinstance(error, AllBanned):
                detail = all_banned_text(error.rules, bans, task.name, device.name, shape)
            failure = Failure(Fault.BASELINE, detail, mid_search=False)
            return Report(Outcome.PRE_SEARCH_FAILURE, winners=winners, failures=[failure])
        near = neighbours.nearest(
            shape, task.limit_rules(device.backend, workspace.toolchain.limits)
        )
        config, neighbour = (near.winner.config, near.subject.shape) if near else (baseline, None)
        unmeasured.append(Unmeasured(task.name, shape, device.name, config, baseline, neighbour))
    outcome = Outcome.SEARCH_DISABLED if unmeasured else Outcome.CACHE_REPLAY
    complete = not unmeasured and not any(view.winner.contended for view in winners)
    return Report(outcome, 0, complete, winners, unmeasured=unmeasured)


def search_label(progress: Progress) -> str:
    return printable(f"{progress.subject.task} {label_of(progress.subject.shape)}".strip())


def search_summary(progress: Progress) -> str:
    parts = [f"best {best_text(progress)}"] if progress.best else []
    counts = {"failed": progress.failed, "contended": progress.contended}
    return ", ".join(parts + [f"{count} {what}" for what, count in counts.items() if count])


class ProgressLines:
    """A progress callback that logs about 10 lines for each search."""

    def __init__(self) -> None:
        self._logged: dict[str, tuple[str, int, bool]] = {}

    def __call__(self, progress: Progress) -> None:
        subject, tried, total = progress.subject, progress.tried, progress.total
        stage = progress.run, LINES_PER_SEARCH * tried // max(1, total), progress.stopped
        if self._logged.get(subject.key) != stage and not progress.failure:
            self._logged[subject.key] = stage
            parts = f"{tried}/{total} tried", search_summary(progress), progress.ending
            facts = {"task": subject.task, "shape": subject.shape, "tried": tried, "total": total}
            text = ", ".join(filter(None, parts))
            log.info("%s: %s", search_label(progress), text, extra={"facts": facts})
