"""Tracks the work that an agent could do, and asks the policy which workload to do next."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random

from fleet.agent.assignment import Assignment
from fleet.agent.basins import PRESENT
from fleet.agent.services import Services
from fleet.agent.work import Work, work_of
from fleet.agent.workload import Workload
from fleet.control.bans.scope import rules_for
from fleet.field.records import Ban, Decision, Fault, Progress, RunState, Submission
from fleet.policy.base import CurrentSearch, SearchCandidate
from tuner.core.backends import RECORDED
from tuner.isolate.child import Halt
from tuner.search.guidance import Ending

SETTLING_S = 10.0
FIRST_RETRY_S = 10.0
MAX_RETRY_S = 300.0
MAX_WATCHED = 8
MAX_SKIPS_SHOWN = 8

log = logging.getLogger(__name__)

_Level = tuple[str, int]
"""A workload's id and a priority. The policy chooses among these before it chooses a shape."""


@dataclass(frozen=True)
class Choice:
    """The works that the policy chose to pick from, with its terms and those of the best others."""

    works: list[Work]
    decision: Decision
    next_best: Decision | None


class Scheduler:
    """Chooses among the workloads of all submissions, or of those in `only`.

    `results` has the latest progress of each job, and `watched` the groups to count explorers in.
    """

    def __init__(self, services: Services, only: Sequence[Submission]) -> None:
        self._services = services
        self._hardware = services.hardware
        self._now = services.link.clock.now
        self._heartbeat = services.heartbeat
        self._only = only
        self._salt = services.salt
        # Each box has its own time, or twins would all leave at once and meet again.
        self._settling_s = SETTLING_S * (1 + Random(services.salt).random())
        self._submissions: list[Submission] | None = None
        self._bans: list[Ban] = []
        self._workloads: dict[str, Workload] = {}
        self._not_before: dict[str, float] = {}
        self._waited_s: dict[_Level, float] = {}
        self._searched_s: defaultdict[_Level, float] = defaultdict(float)
        self._retry_s: defaultdict[str, float] = defaultdict(float)
        self._updated_at = self._arrived_at = self._now()
        self._current: _Level | None = None
        self._skipped: set[str] = set()
        self.works: dict[str, Work] = {}
        self.results: dict[str, Progress] = {}
        self.watched: list[str] = []

    def choose(self, busy: bool, blocked: bool) -> Choice | None:
        """Asks the policy what to work on. The arguments are as in `CurrentSearch`."""
        self._refresh()
        self._note_bans()
        due, now = defaultdict[_Level, list[Work]](list), self._now()
        for work in self.works.values():
            submission = work.submission
            if submission.order is RunState.ACTIVE and self._not_before.get(work.key, 0) <= now:
                due[submission.workload_id, submission.priority].append(work)
        self._update_times(levels := list(due))
        if not due:
            self.pause()
            self.watched = []
            return None
        current = None
        if self._current in levels:
            index, stayed_s = levels.index(self._current), now - self._arrived_at
            current = CurrentSearch(index, stayed_s, self._settling_s, busy, blocked)
        candidates = [self._candidate(level, works[0]) for level, works in due.items()]
        choice = self._services.policy.choose_search(candidates, current)
        if (level := levels[choice.index]) != self._current:
            self.pause()
            self._current, self._arrived_at = level, now
        others = [pair for pair in zip(levels, choice.decisions, strict=True) if pair[0] != level]
        others.sort(key=lambda pair: -pair[1].value)
        ranked = [self._workloads[id] for id, _ in (level, *(other for other, _ in others))]
        self.watched = [group for each in ranked for group in each.groups][:MAX_WATCHED]
        next_best = max((terms for _, terms in others), key=lambda d: d.payoff, default=None)
        return Choice(due[level], choice.chosen, next_best)

    def assign(self, choice: Choice, halt: Halt) -> Assignment:
        """Picks the shape. This may use the device's compiler, so the box must be free to work."""
        assignment = self.workload_of(choice).assign(choice.works, choice.decision, halt)
        return replace(assignment, next_best=assignment.next_best or choice.next_best)

    def workload_of(self, choice: Choice) -> Workload:
        return self._workloads[choice.works[0].submission.workload_id]

    def record(self, work: Work, progress: Progress, retry: bool, blocked: bool) -> None:
        """Keeps a job's progress. With `retry`, a job that stopped on a fault is retried later."""
        before, self.results[work.key] = self.results.get(work.key), progress
        self._workloads[work.submission.workload_id].note_progress(work, progress, blocked)
        if progress.stopped:
            again = retry and is_retryable(progress)
            wait_s = min(2 * self._retry_s[work.key] or FIRST_RETRY_S, MAX_RETRY_S)
            self._retry_s[work.key] = wait_s
            self._not_before[work.key] = self._now() + wait_s if again else math.inf
        elif before and progress.tried > before.tried:
            self._retry_s.pop(work.key, None)

    def pause(self) -> None:
        """Stops the accounting: idle time counts neither as searching nor as waiting."""
        if self._current and (workload := self._workloads.get(self._current[0])):
            workload.pause()
        self._current = None

    def reopen(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._not_before.pop(key, None)

    def rules(self, work: Work) -> list[str]:
        subject = work.subject
        return rules_for(self._heartbeat.bans, subject.task, subject.device, subject.shape)

    def run_state(self, work: Work) -> RunState:
        """The task's state at the latest tick. A replaced run still finishes its trial."""
        return self._with_state(work.submission).order

    def _refresh(self) -> None:
        if (found := self._heartbeat.submissions) is self._submissions:
            return
        self._submissions = found
        mine = list(map(self._with_state, self._only) if self._only else found)
        # Ties go to the first, so each box shuffles the list in its own way.
        mine.sort(key=lambda each: Random(self._salt + each.name).random())
        works, skips = [], {}
        for each in mine:
            if not isinstance(route := self._hardware.route(each), str):
                shapes = self._hardware.shapes(each)
                works += [work_of(each, shape, route, calls) for shape, calls in shapes]
            elif each.order is RunState.ACTIVE:
                skips[each.name] = route
        self._report_skips(skips)
        before = {work.subject.task: work.submission.priority for work in self.works.values()}
        self.works = {work.key: work for work in works}
        if any(before.get(each.name, 0) != each.priority for each in mine):
            self._arrived_at = -math.inf  # A change of priority takes effect at once.
        for kept in self.results, self._not_before, self._retry_s:
            for key in kept.keys() - self.works.keys():
                del kept[key]
        self._refresh_workloads(mine)

    def _refresh_workloads(self, submissions: Sequence[Submission]) -> None:
        """A workload keeps its model while it has the same runs."""
        works, before = defaultdict[str, list[Work]](list), self._workloads
        for work in self.works.values():
            works[work.submission.workload_id].append(work)
        self._workloads = {}
        for id, own in works.items():
            members = [each for each in submissions if each.workload_id == id]
            is_same = id in before and before[id].runs == {each.run for each in members}
            workload = before.pop(id) if is_same else Workload(self._services, members, own)
            workload.note_states(members)
            self._workloads[id] = workload
        for outdated in before.values():
            outdated.pause()

    def _report_skips(self, skips: dict[str, str]) -> None:
        """Reports the tasks that this box cannot run, unless it is a replay, which runs one."""
        if self._hardware.device.backend != RECORDED:
            for name in skips.keys() - self._skipped:
                log.info("Skipping %s: %s.", name, skips[name])
            self._skipped = set(skips)
            self._heartbeat.skips = dict(sorted(skips.items())[:MAX_SKIPS_SHOWN])

    def _with_state(self, mine: Submission) -> Submission:
        """The submission, with the run state that the field now has for its task."""
        same_name = (each for each in self._heartbeat.submissions if each.name == mine.name)
        state = next(same_name, mine).order
        return mine if state is mine.order else replace(mine, order=state)

    def _note_bans(self) -> None:
        """A job that has ended runs again when its bans change."""
        if (bans := self._heartbeat.bans) is not self._bans:
            self._bans = bans
            for key, progress in self.results.items():
                if progress.bans != self.rules(self.works[key]):
                    self._not_before.pop(key, None)
            for workload in self._workloads.values():
                workload.note_bans()

    def _update_times(self, due: list[_Level]) -> None:
        """Adds to the times searched and waited. Work with this box or a twin is not waiting."""
        now = self._now()
        passed_s, self._updated_at = now - self._updated_at, now
        worked_s = 0 if self._current is None else passed_s
        if self._current and (workload := self._workloads.get(self._current[0])):
            workload.add_time(worked_s)
        self._waited_s = {level: self._waited_s.get(level, -worked_s) + worked_s for level in due}
        self._searched_s = defaultdict(float, {level: self._searched_s[level] for level in due})
        for level in due:
            explorers = self._twins(level) + (level == self._current)
            searched_s = self._searched_s[level] + explorers * passed_s
            self._searched_s[level] = max(searched_s, self._workloads[level[0]].elapsed_s)
            if explorers > PRESENT:
                self._waited_s[level] = 0

    def _twins(self, level: _Level) -> float:
        return sum(map(self._heartbeat.explorers.within, self._workloads[level[0]].groups))

    def _candidate(self, level: _Level, first: Work) -> SearchCandidate:
        workload = self._workloads[level[0]]
        return SearchCandidate(
            first.subject.task,
            first.subject.shape,
            first.submission.priority,
            workload.tried,
            workload.late_gain,
            self._searched_s[level],
            self._waited_s[level],
            self._twins(level),
        )


def is_retryable(progress: Progress) -> bool:
    """Whether the job stopped on a fault that may go away, such as a missing module or load."""
    broken = progress.failure is not None and progress.failure.fault is not Fault.BASELINE
    return broken or progress.ending == Ending.CONTENTION
