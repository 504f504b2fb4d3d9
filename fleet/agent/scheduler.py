"""Which task and shape an agent works on: the first half of its best response."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random

from fleet.agent.explorers import arena_of
from fleet.agent.services import Services
from fleet.control.bans.scope import rules_for
from fleet.field.records import Decision, Fault, Progress, RunState, Subject, Submission
from fleet.policy.base import CurrentSearch, SearchCandidate
from tuner.backends import RECORDED
from tuner.backends.base import Device
from tuner.core.config import Shape, digest_of, key_of
from tuner.search.search import Ending

SETTLING_S = 10.0
FIRST_RETRY_S = 10.0
MAX_RETRY_S = 300.0
MAX_WATCHED = 8
MAX_SKIPS_SHOWN = 8
PRESENT = 0.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Work:
    """Until the toolchain is known there is no search, so `subject` has a stand-by key."""

    submission: Submission
    subject: Subject
    key: str
    arena: str
    device: Device

    @property
    def shape(self) -> Shape:
        return self.subject.shape


def work_of(submission: Submission, shape: Shape, device: Device) -> Work:
    kernel, cores = submission.kernels[device.backend], device.size
    key = digest_of(kernel, shape, device.name, cores)
    subject = Subject(key, submission.name, device.backend, kernel, shape, device.name, cores)
    return Work(submission, subject, key_of([submission.run, shape]), arena_of(subject), device)


@dataclass(frozen=True)
class Assignment:
    """The work that the policy chose, with its terms and those of the best other search."""

    work: Work
    decision: Decision
    next_best: Decision | None


class Scheduler:
    """Given `only`, it knows that submission alone. `results` has the last word on each job."""

    def __init__(self, services: Services, only: Submission | None) -> None:
        self._hardware = services.hardware
        self._now = services.clock.now
        self._heartbeat = services.heartbeat
        self._policy = services.policy
        self._only = only
        self._salt = services.salt
        # Twins that all left at the same moment would only meet again.
        self._settling_s = SETTLING_S * (1 + Random(services.salt).random())
        self._read: list[Submission] | None = None
        self._not_before: dict[str, float] = {}
        self._waited_s: dict[str, float] = {}
        self._searched_s: defaultdict[str, float] = defaultdict(float)
        self._retry_s: defaultdict[str, float] = defaultdict(float)
        self._weighed_at = self._arrived_at = self._now()
        self._in_hand: str | None = None
        self._skipped: set[str] = set()
        self.works: dict[str, Work] = {}
        self.results: dict[str, Progress] = {}
        self.watched: list[str] = []

    def choose(self, busy: bool, blocked: bool) -> Assignment | None:
        """Asks the policy what to work on. The arguments are as in `CurrentSearch`."""
        self._refresh()
        due = [work for work in self.works.values() if self._is_due(work)]
        self._keep_accounts(due)
        if not due:
            self._in_hand, self.watched = None, []
            return None
        current, keys = None, [work.key for work in due]
        if self._in_hand in keys:
            index, stayed_s = keys.index(self._in_hand), self._now() - self._arrived_at
            current = CurrentSearch(index, stayed_s, self._settling_s, busy, blocked)
        choice = self._policy.choose_search(list(map(self._candidate, due)), current)
        if (work := due[choice.index]).key != self._in_hand:
            self._in_hand, self._arrived_at = work.key, self._now()
        others = [pair for pair in zip(due, choice.decisions, strict=True) if pair[0] is not work]
        others.sort(key=lambda pair: -pair[1].value)
        self.watched = [work.arena, *(other.arena for other, _ in others)][:MAX_WATCHED]
        next_best = max((terms for _, terms in others), key=lambda d: d.payoff, default=None)
        return Assignment(work, choice.chosen, next_best)

    def note(self, work: Work, progress: Progress, retry: bool) -> None:
        """With `retry`, a job that stopped for the box's sake is taken up again later."""
        before, self.results[work.key] = self.results.get(work.key), progress
        self._searched_s[work.key] = max(self._searched_s[work.key], progress.elapsed_s)
        if progress.stopped:
            passing = retry and may_pass(progress)
            wait_s = self._retry_s[work.key] = min(
                2 * self._retry_s[work.key] or FIRST_RETRY_S, MAX_RETRY_S
            )
            self._not_before[work.key] = self._now() + wait_s if passing else math.inf
        elif before and progress.tried > before.tried:
            self._retry_s.pop(work.key, None)

    def rest(self) -> None:
        """Time in which the box does nothing counts for no task, and against none."""
        self._in_hand = None

    def reopen(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._not_before.pop(key, None)

    def rules(self, work: Work) -> list[str]:
        return rules_for(self._heartbeat.bans, work.subject.task, work.subject.device, work.shape)

    def order(self, work: Work) -> RunState:
        """As of the latest tick. A run that has been replaced is left at the end of its trial."""
        current = self._current(work.submission, self._heartbeat.submissions)
        return current.order

    def _refresh(self) -> None:
        if (found := self._heartbeat.submissions) is self._read:
            return
        self._read = found
        mine = [self._current(self._only, found)] if self._only else list(found)
        # Among equals the first is taken, so twins that start together differ in their order.
        mine.sort(key=lambda each: Random(self._salt + each.name).random())
        works, skips = [], {}
        for each in mine:
            if not isinstance(route := self._hardware.route(each), str):
                works += [work_of(each, shape, route) for shape in each.shapes]
            elif each.order is RunState.ACTIVE:
                skips[each.name] = route
        self._skip(skips)
        before = {work.subject.task: work.submission.priority for work in self.works.values()}
        self.works = {work.key: work for work in works}
        if any(before.get(each.name, 0) != each.priority for each in mine):
            self._arrived_at = -math.inf  # A person's ranking need not wait for a stay to end.
        for kept in self.results, self._not_before, self._searched_s, self._retry_s:
            for key in kept.keys() - self.works.keys():
                del kept[key]

    def _skip(self, skips: dict[str, str]) -> None:
        """A replay skips every other task, which is no news."""
        if self._hardware.device.backend != RECORDED:
            for name in skips.keys() - self._skipped:
                log.info("Skipping %s: %s.", name, skips[name])
            self._skipped = set(skips)
            self._heartbeat.skips = dict(sorted(skips.items())[:MAX_SKIPS_SHOWN])

    @staticmethod
    def _current(mine: Submission, found: Sequence[Submission]) -> Submission:
        """Its own terms, under the orders that stand for the task's name."""
        orders = (each.order for each in found if each.name == mine.name)
        return (
            mine
            if (order := next(orders, mine.order)) is mine.order
            else replace(mine, order=order)
        )

    def _is_due(self, work: Work) -> bool:
        """A job that has ended is taken up again when its bans change."""
        if work.key in self.results and self.results[work.key].bans != self.rules(work):
            self._not_before.pop(work.key, None)
        ready = self._not_before.get(work.key, 0) <= self._now()
        return ready and work.submission.order is RunState.ACTIVE

    def _keep_accounts(self, due: list[Work]) -> None:
        """A task does not wait while this box or a twin is on it."""
        now, crowds = self._now(), self._heartbeat.explorers
        passed_s, self._weighed_at = now - self._weighed_at, now
        worked_s = passed_s * (self._in_hand is not None)
        names = {work.subject.task for work in due}
        self._waited_s = {name: self._waited_s.get(name, -worked_s) + worked_s for name in names}
        for work in due:
            explorers = crowds.within(work.arena) + (work.key == self._in_hand)
            self._searched_s[work.key] += explorers * passed_s
            if explorers > PRESENT:
                self._waited_s[work.subject.task] = 0

    def _candidate(self, work: Work) -> SearchCandidate:
        progress = self.results.get(work.key) or Progress(work.subject, "")
        return SearchCandidate(
            work.subject.task,
            work.shape,
            work.submission.priority,
            progress.tried,
            progress.late_gain,
            self._searched_s[work.key],
            self._waited_s[work.subject.task],
            twins=self._heartbeat.explorers.within(work.arena),
        )


def may_pass(progress: Progress) -> bool:
    """Whether the job may have stopped for the box's sake: a module, say, can be installed."""
    broken = progress.failure is not None and progress.failure.fault is not Fault.BASELINE
    return broken or progress.ending == Ending.CONTENTION
