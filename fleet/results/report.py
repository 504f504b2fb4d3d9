"""The progress and the result of one tuning run."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum

from fleet.control.bans.scope import allowed, rules_for
from fleet.control.peaks import peaks_of
from fleet.control.reader import FieldReader, WinnerView, valid_winner
from fleet.core.text import printable
from fleet.field.base import Field
from fleet.field.codec import fetch, fetch_all
from fleet.field.records import Ban, Failure, Fault, Progress, WinnerRecord
from fleet.results.tables import best_text
from tuner.backends.base import Device
from tuner.core.config import Config, Shape, key_of, label_of
from tuner.core.failures import Cause, group_failures
from tuner.core.trial import Trial
from tuner.measure.workspace import Workspace
from tuner.search.baseline import Baseline, NoBaseline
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
    """A baseline that `--no-search` reports for a shape with no cached winner."""

    task: str
    shape: Shape
    device: str
    config: Config


@dataclass(frozen=True)
class Report:
    """The result of a run.

    It is `complete` if every shape spent its budget and has a winner, with no timing contended.
    `census` groups the failed trials by cause. `trials` has, by the key of each search, the latest
    attempt at each config, oldest first.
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

    @property
    def exit_status(self) -> int:
        no_winner = len(self.winners) < len(self.searches) or self.outcome is Outcome.SEARCH_DIED
        return max([int(no_winner), *(failure.exit_status for failure in self.failures)])


def report_of(field: Field, task: Task, searches: Sequence[Progress]) -> Report:
    """Builds the report from each shape's latest progress.

    A shape that has no progress, or whose search has not stopped, was interrupted.
    """
    trials: dict[str, list[Trial]] = {}
    winners, new_trials, gated, bans = [], 0, False, fetch_all(field, Ban)
    for search in searches:
        subject = search.subject
        space = task.space(subject.backend, subject.shape)
        latest: dict[str, Trial] = {}
        new = set()
        for record in FieldReader(field).log(subject.key):
            if (trial := record.trial).config in space:
                latest.pop(key := key_of(trial.config), None)
                latest[key] = trial.in_brief()
                if record.run == search.run:
                    new.add(key)
        trials[subject.key] = list(latest.values())
        new_trials += len(new)
        refuted = search.failure is not None and not search.failure.mid_search
        peaks = peaks_of(field, subject.device, subject.backend, subject.cores)
        winner = valid_winner(task, fetch(field, WinnerRecord, subject.key), bans, peaks)
        if winner and not refuted:
            winners.append(winner)
            gated |= winner.record.run == search.run
    # Several shapes often fail for the same reason, which is then reported once.
    failures = list({s.failure.detail: s.failure for s in searches if s.failure}.values())
    finished = sum(search.stopped for search in searches) == len(task.spec.shapes)
    cut_off = any(search.tried < search.total for search in searches)
    if not finished or any(failure.mid_search for failure in failures):
        outcome = Outcome.SEARCH_DIED
    elif failures:
        outcome = Outcome.PRE_SEARCH_FAILURE
    else:
        outcome = Outcome.SEARCHED if new_trials or gated or cut_off else Outcome.CACHE_REPLAY
    refused = any(s.contended for s in searches) or any(w.winner.contended for w in winners)
    complete = finished and not (failures or refused or cut_off) and len(winners) == len(searches)
    census = group_failures(trial for each in trials.values() for trial in each)
    return Report(outcome, new_trials, complete, winners, searches, census, (), failures, trials)


def cached_report(field: Field, task: Task, device: Device) -> Report:
    """The cached winners, and the baseline for each shape that has none. No kernel is run."""
    winners, unmeasured, bans = [], [], fetch_all(field, Ban)
    peaks = peaks_of(field, device.name, device.backend, device.size)
    for shape in task.spec.shapes:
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
            config = Baseline(task.baseline(device.backend, shape), memo).next_to_try(False)
        except NoBaseline as error:
            failure = Failure(Fault.BASELINE, str(error), mid_search=False)
            return Report(Outcome.PRE_SEARCH_FAILURE, winners=winners, failures=[failure])
        unmeasured.append(Unmeasured(task.name, shape, device.name, config))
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
