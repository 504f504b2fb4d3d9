"""A job: the search of one shape of one submission on this box, and its published progress."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from fleet.agent.assignment import Assignment, Standing
from fleet.agent.basins import BasinChooser, BasinSlots
from fleet.agent.hardware import Setup
from fleet.agent.journal import FieldJournal
from fleet.agent.peaks import may_measure_peaks, review_peaks, shortlist_for, structure_of
from fleet.agent.plugins import SearchContext
from fleet.agent.services import Services
from fleet.control.bans.scope import all_banned_text, covers, exclusions
from fleet.core.clock import Stopwatch
from fleet.core.errors import FieldError
from fleet.core.version import VERSION
from fleet.field.codec import fetch
from fleet.field.records import BasinSummary, Failure, Fault, Progress, Subject, WinnerRecord, Yield
from tuner.core.activity import halting
from tuner.core.config import Config, key_of
from tuner.core.errors import DeviceError, Halted, InputError
from tuner.core.trial import Trial
from tuner.isolate.child import Halt
from tuner.search.baseline import AllBanned, NoBaseline, check_limits
from tuner.search.guidance import Ending
from tuner.search.hints import Hint, hints_from
from tuner.search.memo import Memo
from tuner.search.proposals import PEER_WINNER, Plan
from tuner.search.search import Search, Step
from tuner.space.space import Space
from tuner.task.task import Task

EARLIER_WINNERS = 4
MAX_CURVE = 200
MAX_BASINS_LISTED = 256
MAX_COUNTED = 100_000
MAX_COUNTED_IN_WORKLOAD = 200

_FAULTS = {InputError: Fault.INPUT, NoBaseline: Fault.BASELINE, DeviceError: Fault.DEVICE}

# Past its time, a step may compute for this long before it is cut off, as while it seeks a config.
LATE_CPU_S = 0.5
HINT_GROWTH = 1.25

log = logging.getLogger(__name__)


class Job:
    """Opens a search and runs it step by step. Its clock stops while it is paused.

    `bans` are the ban rules that apply to it. `yields_to_load` is true if its task refuses
    contended timings.
    """

    def __init__(self, services: Services, assignment: Assignment, bans: list[str]) -> None:
        work, explorers = assignment.work, services.heartbeat.explorers
        self.bans = bans
        self.assignment = assignment
        self._deadline_s = 0.0
        self.yields_to_load = False
        self._services = services
        self._submission = work.submission
        slots = BasinSlots(work.submission.basins)
        self.basins = BasinChooser(services.policy, explorers, work.group, slots)
        self._task: Task | None = None
        self._setup: Setup | None = None
        self._search: Search | None = None
        self._bests: list[tuple[float, float]] = []
        self._stats = TrialStats(list(self._submission.basins))
        self._stopwatch = Stopwatch(services.link.clock)
        self._earlier_s = 0.0
        self._size = 0
        self._steps = 0
        self._tried_before = 0
        self.progress = Progress(work.subject, self._submission.run, bans=bans)

    def assign(self, assignment: Assignment) -> None:
        """Takes the terms for its next steps."""
        self.assignment = assignment
        self._deadline_s = self._stopwatch.read() + assignment.time_left_s

    def is_busy(self) -> bool:
        """Whether leaving it now would waste its set-up, or builds that are not yet timed."""
        return self._steps < 2 or (self._search is not None and self._search.in_a_batch)

    def was_contended(self) -> bool:
        return self._search is not None and self._search.was_contended

    def step(self, halt: Halt) -> Step:
        failure, timed_out, late_from_s = None, False, math.inf

        def is_late() -> bool:
            nonlocal late_from_s
            if self._time_left_s() < 0:
                late_from_s = min(late_from_s, time.thread_time() + LATE_CPU_S)
            return time.thread_time() > late_from_s

        if not self._stopwatch.running:
            self._stopwatch.start()
            self._announce("searching")
        try:
            with halting(is_late):
                if self._search is None:
                    # Opening is a separate step, so that earlier results are published at once.
                    self._search, step = self._open(halt), Step.WORKED
                else:
                    step = self._advance(self._search, halt)
        except Halted:
            if halt() or not is_late():
                raise
            step, timed_out = Step.DONE, True
            log.warning(
                "%s: the time ended while Fleet was looking for configs that meet the rules. "
                "Shorten the knobs' ranges, or list their legal values.",
                self._submission.name,
            )
        except (InputError, NoBaseline, DeviceError, OSError) as error:
            step, failure = Step.DONE, self._failure_of(error)
        self._steps += 1
        if step is not Step.WAITING:
            self.progress = replace(self._summary(), failure=failure)
            if timed_out:
                self.progress = replace(self.progress, ending=Ending.TIME)
            # A fault of this box must not mark the search as ended while twins still run it.
            if not (failure and failure.fault is not Fault.BASELINE and self.basins.has_twins()):
                self._services.link.store(self.progress.subject.key, self.progress)
        return step

    def pause(self) -> None:
        self._stopwatch.stop()
        if self._setup:
            self._setup.stop_processes()
        self.drop_claims()

    def drop_claims(self) -> None:
        if self._search:
            with suppress(FieldError):
                self._search.drop_claims()

    def close(self) -> None:
        if self._setup:
            self._setup.close()
        self.drop_claims()

    def _advance(self, search: Search, halt: Halt) -> Step:
        """Takes one step. At the end, if this run measured anything, it checks the peaks."""
        if not search.in_a_batch:
            self.basins.begin_batch()
        choose = partial(self.basins.choose, self.assignment.decision)
        search.set_time_left(self._time_left_s())
        step = search.step(halt, choose, self.basins.has_twins(), self.assignment.guidance)
        measured = len(search.memo.settled) > self._tried_before
        if step is Step.DONE and measured and self._setup and self._task:
            for best in search.memo.best():
                subject = self.progress.subject
                review_peaks(self._services.link, self._task, subject, self._setup, best, halt)
        return step

    def _failure_of(self, error: Exception) -> Failure:
        begun = self._search is not None and self._search.baseline.config is not None
        if isinstance(error, OSError):
            detail = f"{error.filename or 'this box'}: {error.strerror}. Nothing was refuted."
            return Failure(Fault.DEVICE, detail, begun)
        detail, theirs = str(error), self._submission.fleet
        if isinstance(error, AllBanned):
            subject, bans = self.progress.subject, self._services.heartbeat.bans
            detail = all_banned_text(error.rules, bans, subject.task, subject.device, subject.shape)
        if isinstance(error, InputError) and theirs not in ("", VERSION):
            detail += f" The task was submitted with Fleet {theirs}, and this box has {VERSION}."
        fault = next(fault for kind, fault in _FAULTS.items() if isinstance(error, kind))
        return Failure(fault, detail, begun)

    def _open(self, halt: Halt) -> Search:
        services, submission, assignment = self._services, self._submission, self.assignment
        work, forecaster = assignment.work, assignment.forecaster
        task = self._task = forecaster.task
        shape = work.subject.shape
        setup = self._setup or services.hardware.set_up(task, shape, work.device, halt)
        if not may_measure_peaks(task, submission):
            setup = replace(setup, measure_peaks=None)
        self._setup = setup
        subject = replace(self.progress.subject, key=setup.key)
        self.yields_to_load = task.spec.timing.contended == "refuse"
        self.progress = Progress(
            subject,
            submission.run,
            setup.toolchain,
            bans=self.bans,
            device_limits=setup.device_limits or {},
        )
        baseline = task.baseline(subject.backend, shape)
        bans = exclusions(setup.space, self.bans)
        check_limits(baseline, setup.space, bans)
        setup.inspect(bans, halt)
        shortlist = shortlist_for(services.link, task, subject, setup, bans, halt)
        earlier = fetch(services.link, Progress, subject.key)
        self._earlier_s = earlier.elapsed_s if earlier and earlier.run == submission.run else 0.0
        in_workload, predicted = assignment.guidance is not None, None
        if not (in_workload or (earlier and earlier.tried)):
            predicted = forecaster.predicted_best(setup.space.restricted([*bans, *shortlist]), halt)
        plan = Plan(
            budget=assignment.budget,
            strategy=submission.strategy,
            seed=key_of([submission.seed, shape, services.salt]),
            time_s=self._time_left_s(),
            baseline=baseline,
            seeds=self._earlier_winners(setup.space, subject),
            bans=bans,
            shortlist=shortlist,
            unlock_margin=task.spec.search.unlock_margin,
            settings=submission.settings,
            basin_knobs=list(submission.basins),
            host=self._context(task, subject, setup.toolchain, lambda: search.memo),
            retry=submission.retry,
            predicted=predicted,
            in_workload=in_workload,
            structure=structure_of(services.link, task, subject, submission.strategy),
        )

        def on_trial(trial: Trial, is_new: bool) -> None:
            self.assignment.on_trial(trial, is_new)

        journal = FieldJournal(services, subject, submission.run, forecaster.listings, on_trial)
        self.basins.peer_groups, self._bests = journal.peers.groups, journal.bests

        def announce(config: Config | None) -> None:
            basin = None if config is None else task.basin_of(config)
            self._announce("gating" if config is None else "searching", basin, config)

        search: Search = Search(
            setup.space, plan, setup.instrument, journal, self._stopwatch.read, announce
        )
        assignment.on_open(search.candidates)
        most = MAX_COUNTED_IN_WORKLOAD if in_workload else MAX_COUNTED
        size = search.candidates.count_up_to(min(assignment.budget, most))
        self._size = size if size < most else assignment.budget
        self._tried_before = len(search.memo.settled)
        return search

    def _context(
        self, task: Task, subject: Subject, toolchain: str, memo: Callable[[], Memo]
    ) -> SearchContext:
        link, where = self._services.link, (subject.task, subject.device, subject.shape)
        texts = (ban.text for ban in self._services.heartbeat.bans if not ban.lifted)
        bans = [text for text in texts if covers(text, *where)]
        clock = link.clock
        return SearchContext(
            task, subject, toolchain, bans, memo, link.field, clock.date, clock.in_background
        )

    def _elapsed_s(self) -> float:
        return self._earlier_s + self._stopwatch.read()

    def _time_left_s(self) -> float:
        return self._deadline_s - self._stopwatch.read()

    def _earlier_winners(self, space: Space, subject: Subject) -> list[Config]:
        """This device's winners at this shape from other versions, newest first, fitted to it."""
        keys = [
            each.key
            for each in self.assignment.forecaster.listings.changed_since()
            if each.shape == subject.shape and each.where == subject.where and each != subject
        ]
        records = (fetch(self._services.link, WinnerRecord, key) for key in keys)
        earlier = islice(filter(None, records), EARLIER_WINNERS)
        return [space.fitted(record.winner.config) for record in earlier]

    def _announce(
        self, state: str, basin: Config | None = None, config: Config | None = None
    ) -> None:
        choices = self.basins.explain(self.assignment.decision, basin)
        next_best, heartbeat = self.assignment.next_best, self._services.heartbeat
        standing = self.assignment.standing or Standing(
            self.progress.tried, self.progress.total, self._estimate_s()
        )
        heartbeat.publish(
            self.basins.position(basin),
            state=state,
            choices=[*choices, next_best] if next_best else choices,
            task=self._submission.name,
            shape=self.progress.subject.shape,
            basin=basin,
            strategy=self._submission.strategy,
            tried=standing.tried,
            total=standing.total,
            config=config,
            left_s=standing.left_s,
        )
        if self.assignment.guidance:  # Twins may choose their next shape before the next tick.
            heartbeat.tick_if_moved()

    def _estimate_s(self) -> float | None:
        """Estimates the time left from the rate of trials since it opened, twins' included."""
        if self._search is None:
            return None
        done, left_s = self.progress.tried - self._tried_before, self._search.time_left_s
        if done > 0:
            trials_left = self.progress.total - self.progress.tried
            left_s = min(left_s, trials_left * self._stopwatch.read() / done)
        return None if math.isinf(left_s) else max(0.0, left_s)

    def _summary(self) -> Progress:
        if self._search is None:
            return self.progress
        memo = self._search.memo
        stats = self._stats = self._stats.updated(memo)
        standing = self.assignment.standing
        if self._search.ending is Ending.SPACE:  # Its size may have been too slow to count.
            self._size = min(
                self._size, len(memo.settled) + len(memo.unsettled) + len(self._search.cut_short)
            )
        expected_gain = standing.expected_gain if standing else None
        # The forecast is from before the latest trial, which may have been the last config.
        is_all_tried = self._size + stats.banned <= len(memo.settled) < self.assignment.budget
        if standing and (is_all_tried or self._search.ending is Ending.SPACE):
            expected_gain = 0.0
        return replace(
            self.progress,
            tried=len(memo.settled),
            total=max(min(self.assignment.budget, self._size + stats.banned), len(memo.settled)),
            failed=stats.failed,
            contended=len(memo.contended()),
            refusals=self._search.refusals,
            elapsed_s=self._elapsed_s(),
            best=next(iter(memo.best()), None),
            fastest_ms=stats.fastest_ms,
            baseline_cost=memo.cost(self._search.baseline.config or {}),
            basins=list(islice(stats.basins.values(), MAX_BASINS_LISTED)),
            cut_short=self._search.cut_short,
            ending=self._search.ending,
            late_gain=stats.late_gain,
            expected_gain=expected_gain,
            curve=stats.curve[-MAX_CURVE:],
            bests=self._bests[-MAX_CURVE:],
            migrants=stats.migrants,
            advised=dict(stats.advised),
            last_migrant=stats.last_migrant,
            hints=stats.hints(memo, final=self._search.ending is not None),
        )


@dataclass
class TrialStats:
    """Running totals of trials, for `Progress`. `curve` has a point for each new best."""

    basin_knobs: list[str]
    retractions: int = 0
    counted: int = 0
    failed: int = 0
    banned: int = 0
    migrants: int = 0
    last_migrant: Trial | None = None
    fastest_ms: float | None = None
    basins: dict[str, BasinSummary] = field(default_factory=dict)
    advised: dict[str, Yield] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)
    _hints: list[Hint] = field(default_factory=list)
    _hinted_at: int = 0

    @property
    def late_gain(self) -> float:
        """The share that the later half of the trials took off the best cost."""
        if not self.curve:
            return 0.0
        early = [cost for count, cost in self.curve if count <= self.counted / 2]
        return 1 - self.curve[-1][1] / min(early, default=self.curve[0][1])

    def updated(self, memo: Memo) -> "TrialStats":
        """Adds the new trials. If one was retracted, it returns new totals, counted from 0."""
        if memo.retractions != self.retractions:
            return TrialStats(self.basin_knobs, memo.retractions).updated(memo)
        for trial in memo.settled_after(self.counted):
            self._add(trial, allowed=trial.config in memo.allowed)
        return self

    def hints(self, memo: Memo, final: bool) -> list[Hint]:
        """Suggested bans. They need every trial, so they are redone only after 25% more."""
        if self.counted > self._hinted_at * (1 if final else HINT_GROWTH):
            allowed = (trial for trial in memo.settled.values() if trial.config in memo.allowed)
            self._hints = hints_from(list(allowed)) if self.failed else []
            self._hinted_at = self.counted
        return self._hints

    def _add(self, trial: Trial, allowed: bool) -> None:
        cost = trial.cost if allowed else None
        self.counted += 1
        self.failed += trial.cost is None
        self.banned += not allowed
        self.fastest_ms = _least(self.fastest_ms, trial.time_ms if allowed else None)
        basin = {name: trial.config[name] for name in self.basin_knobs}
        before = self.basins.get(key := key_of(basin)) or BasinSummary(basin, 0, None)
        self.basins[key] = BasinSummary(basin, before.tried + 1, _least(before.best_cost, cost))
        if trial.strategy == PEER_WINNER:
            self.migrants, self.last_migrant = self.migrants + 1, trial
        if proposer := trial.strategy.partition(":")[2]:
            self._credit(proposer, trial, self.curve[-1][1] / cost if cost and self.curve else 1)
        if cost and (not self.curve or cost < self.curve[-1][1]):
            self.curve.append((self.counted, cost))

    def _credit(self, proposer: str, trial: Trial, gain: float) -> None:
        before = self.advised.get(proposer, Yield())
        self.advised[proposer] = Yield(
            before.tried + 1,
            before.failed + (trial.cost is None),
            before.bests + (gain > 1),
            before.gain * max(1, gain),
        )


def _least(*values: float | None) -> float | None:
    return min(filter(None, values), default=None)
