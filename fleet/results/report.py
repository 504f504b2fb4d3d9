"""What one call of `fleet tune` comes to."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum

from fleet.control.bans.scope import allowed, rules_for
from fleet.control.peaks import peaks_of
from fleet.control.reader import FieldReader, WinnerView, valid_winner
from fleet.field.base import Field
from fleet.field.codec import fetch, fetch_all
from fleet.field.records import Ban, Failure, Fault, Progress, WinnerRecord
from tuner.backends.base import Device
from tuner.core.config import Config, Shape, key_of
from tuner.core.failures import Cause, group_failures
from tuner.core.trial import Trial
from tuner.measure.workspace import Workspace
from tuner.search.baseline import Baseline, NoBaseline
from tuner.search.memo import Memo
from tuner.task.task import Task


class Outcome(StrEnum):
    SEARCHED = "searched"
    SEARCH_DIED = "search-died"
    CACHE_REPLAY = "cache-replay"
    SEARCH_DISABLED = "search-disabled"
    PRE_SEARCH_FAILURE = "pre-search-failure"


@dataclass(frozen=True)
class Unmeasured:
    """The baseline, given in a winner's place when nothing may be measured."""

    task: str
    shape: Shape
    device: str
    config: Config


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    new_trials: int = 0
    complete: bool = False
    winners: Sequence[WinnerView] = ()
    searches: Sequence[Progress] = ()
    census: Sequence[Cause] = ()
    unmeasured: Sequence[Unmeasured] = ()
    failures: Sequence[Failure] = ()

    @property
    def exit_status(self) -> int:
        short = len(self.winners) < len(self.searches) or self.outcome is Outcome.SEARCH_DIED
        return max([int(short), *(failure.exit_status for failure in self.failures)])


def report_of(field: Field, task: Task, searches: Sequence[Progress]) -> Report:
    """From the last word on each shape. A shape that has none, or is not stopped, was cut off."""
    trials: list[Trial] = []
    winners, new_trials, gated, bans = [], 0, False, fetch_all(field, Ban)
    for search in searches:
        subject = search.subject
        space = task.space(subject.backend, subject.shape)
        rejected: dict[str, Trial] = {}
        new = set()
        for record in FieldReader(field).log(subject.key):
            if (trial := record.trial).config in space:
                rejected.pop(key := key_of(trial.config), None)
                if trial.rejection:
                    rejected[key] = trial.in_brief()
                if record.run == search.run:
                    new.add(key)
        trials += rejected.values()
        new_trials += len(new)
        refuted = search.failure is not None and not search.failure.mid_search
        peaks = peaks_of(field, subject.device, subject.backend, subject.cores)
        winner = valid_winner(task, fetch(field, WinnerRecord, subject.key), bans, peaks)
        if winner and not refuted:
            winners.append(winner)
            gated |= winner.record.run == search.run
    # Each distinct one once: several shapes often fail for one reason.
    failures = list({s.failure.detail: s.failure for s in searches if s.failure}.values())
    finished = sum(search.stopped for search in searches) == len(task.spec.shapes)
    cut_off = any(search.tried < search.total for search in searches)
    if not finished or any(failure.mid_search for failure in failures):
        outcome = Outcome.SEARCH_DIED
    elif failures:
        outcome = Outcome.PRE_SEARCH_FAILURE
    else:
        outcome = Outcome.SEARCHED if new_trials or gated or cut_off else Outcome.CACHE_REPLAY
    refused = any(s.contended for s in searches) or any(w.record.winner.contended for w in winners)
    complete = finished and not (failures or refused or cut_off) and len(winners) == len(searches)
    return Report(
        outcome, new_trials, complete, winners, searches, group_failures(trials), (), failures
    )


def look_up(field: Field, task: Task, device: Device) -> Report:
    """The cached winners, and the baseline for each shape that has none. No kernel is run."""
    winners, unmeasured, bans = [], [], fetch_all(field, Ban)
    peaks = peaks_of(field, device.name, device.backend, device.size)
    for shape in task.spec.shapes:
        with closing(Workspace(task, shape, device, None)) as workspace:
            if winner := valid_winner(task, fetch(field, WinnerRecord, workspace.key), bans, peaks):
                winners.append(winner)
                continue
        space, rules = (
            task.space(device.backend, shape),
            rules_for(bans, task.name, device.name, shape),
        )
        memo = Memo(space, allowed(space, rules), workspace.limits.uphold)
        for record in FieldReader(field).log(workspace.key):
            memo.add(record.trial)
        try:
            config = Baseline(task.baseline(device.backend, shape), memo).next_to_try(False)
        except NoBaseline as error:
            failure = Failure(Fault.BASELINE, str(error), mid_search=False)
            return Report(Outcome.PRE_SEARCH_FAILURE, winners=winners, failures=[failure])
        unmeasured.append(Unmeasured(task.name, shape, device.name, config))
    outcome = Outcome.SEARCH_DISABLED if unmeasured else Outcome.CACHE_REPLAY
    complete = not unmeasured and not any(view.record.winner.contended for view in winners)
    return Report(outcome, 0, complete, winners, unmeasured=unmeasured)
