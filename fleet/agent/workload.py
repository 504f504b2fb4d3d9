"""Shares a workload's trials and time among its shapes, on one device.

Trials are kept back so that every shape gets a first one, and time so that every shape gets its
gate. The baseline needs no trial, since the gate checks and times it. It still gets one if nothing
has been measured, if two other configs have failed at the shape, or if it is predicted best and the
total allows the shape more than one trial.
"""

import heapq
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from random import Random

from fleet.agent.allowance import Allowance
from fleet.agent.assignment import Assignment, Standing
from fleet.agent.costs import Costs
from fleet.agent.forecasts import Forecaster, ShapeState
from fleet.agent.services import Services
from fleet.agent.work import Work
from fleet.core.errors import FieldError
from fleet.core.text import counted
from fleet.field.records import Decision, Progress, RunState, Submission
from fleet.policy.base import ShapeCandidate
from tuner.core.errors import DeviceError, InputError
from tuner.core.trial import Trial
from tuner.isolate.child import Halt
from tuner.search.guidance import Ending, Guidance
from tuner.strategies.model.workload import GROWTH
from tuner.strategies.registry import DEFAULT, in_use

# The shapes that the policy chooses among: the most valuable, and some others for a large fleet.
TOP_SHAPES = 12
OTHER_SHAPES = 4
# The workload's model proposes a shape's configs until it has this many. Then its strategy does.
MODEL_TRIALS = 24
MAX_BUILDS_AHEAD = 7
MAX_BATCH = 16
# A shape with no working config has trials reserved until this many have failed.
FIRST_TRIES = 3
# First trials begin while this many are left for each, since some fail.
COVER_RATIO = 1.2
BLOCKED_S = 0.2
MAX_RESERVED_SHARE = 0.5
GRACE_S = 5.0
# With more unfinished shapes than this, the grace would change little, so there is none.
MAX_SHAPES_IN_GRACE = 50
# A long run gates shapes as it goes, so that stopping it early leaves winners.
EARLY_GATES_AFTER_S = 300.0
EARLY_GATES_SHARE = 0.1
CLOSE_CALLS_SHARE = 0.2
MIN_CLOSE_CALLS_S = 10.0
# For ordering gates: the gain that each is credited with.
GATE_GAIN = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Stage:
    """What a workload does next, and with which of its shapes.

    `unfinished` shapes still need their gate, for which `reserve_s` is kept. `keep` trials are kept
    for shapes that have no working config. `is_search` is false if the shapes only need gating.
    """

    states: list[ShapeState]
    time_left_s: float
    unfinished: int
    reserve_s: float
    keep: int = 0
    ending: Ending | None = None
    is_search: bool = False
    is_spent: bool = False
    gates_now: bool = False


class Workload:
    """The tasks that were submitted together, as this device runs them.

    `groups` are those of the shapes that it has lately found most valuable.
    """

    def __init__(
        self, services: Services, members: Sequence[Submission], works: Sequence[Work]
    ) -> None:
        self._services = services
        self._now = services.link.clock.now
        self._total, self._time_s = members[0].total, members[0].time_s
        self._rng = Random(f"{members[0].seed} {services.salt}")
        by_task = groupby(works, lambda work: work.subject.task)
        self._forecasters = {name: Forecaster(services, list(own)) for name, own in by_task}
        self._is_single = len(works) == 1
        self._allowance = Allowance(services.link, members, services.hardware.device)
        self._costs = Costs(self._now)
        self._states: dict[str, ShapeState] = {}
        self._opened: set[str] = set()
        self._resets: int | None = None
        self._stopped: set[str] = set()
        self._gated: set[str] = set()
        self._blocked_until: dict[str, float] = {}
        self._last: ShapeState | None = None
        self._began: tuple[int, float] | None = None
        self._own_trials = 0
        self._progress: Progress | None = None
        self._cancelled: set[str] = set()
        self.runs = {each.run for each in members}
        self.groups = [work.group for work in works[:OTHER_SHAPES]]

    @property
    def tried(self) -> int:
        return (
            self._progress.tried if self._is_single and self._progress else self._allowance.trials
        )

    @property
    def late_gain(self) -> float:
        """As in `SearchCandidate`. For several shapes, it is the gain that is still expected."""
        if self._is_single:
            return self._progress.late_gain if self._progress else 0.0
        known = [(s.work.calls * f.cost, f) for s in self._states.values() if (f := s.forecast)]
        return sum(ms * f.remaining for ms, f in known) / (sum(ms for ms, _ in known) or 1)

    @property
    def elapsed_s(self) -> float:
        return self._allowance.elapsed_s

    def add_time(self, seconds: float) -> None:
        self._allowance.add_time(seconds)

    def time_left_s(self) -> float:
        return (self._time_s or math.inf) - self.elapsed_s

    def is_overdue(self, unfinished: int) -> bool:
        """Whether no shape may be opened any more. A single one always gets its baseline."""
        grace_s = GRACE_S if unfinished <= MAX_SHAPES_IN_GRACE else 0
        return not self._is_single and bool(self._opened) and self.time_left_s() + grace_s < 0

    def search_keys(self) -> dict[str, str]:
        """By a work's key, that of its search with this box's toolchain, if it has one."""
        return {k: v for each in self._forecasters.values() for k, v in each.search_keys().items()}

    def note_states(self, members: Sequence[Submission]) -> None:
        self._cancelled = {each.name for each in members if each.order is RunState.CANCELLED}

    def note_bans(self) -> None:
        for state in self._states.values():
            self._forecaster(state).set_space(state, None)

    def note_progress(self, work: Work, progress: Progress, blocked: bool) -> None:
        self._progress = progress
        (self._stopped.add if progress.stopped else self._stopped.discard)(work.key)
        if blocked:
            self._blocked_until[work.key] = self._now() + BLOCKED_S
        if progress.stopped:
            self.pause()

    def pause(self) -> None:
        with suppress(FieldError):
            self._allowance.release()
        self._costs.stop()

    def assign(self, due: Sequence[Work], run: Decision, halt: Halt) -> Assignment:
        """Chooses among the shapes that are `due`. `run` has the policy's terms for them all."""
        if self._time_s:
            self._allowance.store()
        # Whatever stops a forecast stops the shape's job too, which reports it.
        with suppress(InputError, DeviceError, OSError):
            if not self._is_single:
                return self._choose(due, run, halt)
        work = due[0]
        budget = min(work.submission.budget, self._total or math.inf)
        forecaster = self._forecasters[work.subject.task]
        return Assignment(work, run, None, forecaster, int(budget), self.time_left_s())

    def _choose(self, due: Sequence[Work], run: Decision, halt: Halt) -> Assignment:
        self._allowance.release()
        self._read({work.subject.task for work in due}, halt)
        now, states = self._now(), [self._states[work.key] for work in due]
        self._blocked_until = {key: at for key, at in self._blocked_until.items() if at > now}
        free = [state for state in states if state.work.key not in self._blocked_until]
        stage = self._stage(free or states)
        ranked = self._ranked(stage.states)
        candidates = self._candidates(ranked, stage.is_search)
        choice = self._services.policy.choose_shape(run, candidates)
        state = ranked[choice.index]
        others = [each for each in choice.decisions if each is not choice.chosen]
        guidance = self._guidance(state, stage)
        is_gate = bool(guidance.ending or guidance.gates_now)
        self._costs.start(state, switched=state is not self._last, is_gate=is_gate)
        self._last = state
        self.groups = list(dict.fromkeys(s.work.group for s in [state, *ranked]))[:OTHER_SHAPES]
        return Assignment(
            next(work for work in due if work.key == state.work.key),
            choice.chosen,
            max(others, key=lambda each: each.value, default=None),
            self._forecaster(state),
            state.work.submission.budget,
            stage.time_left_s,
            guidance,
            Standing(
                self._allowance.trials,
                *self._outlook(stage),
                state.forecast.remaining if state.forecast else None,
            ),
            on_trial=partial(self._note_trial, state),
            on_open=partial(self._forecaster(state).set_space, state),
            has_others=len(free) > 1 and bool(guidance.trials or guidance.ending),
        )

    def _read(self, tasks: set[str], halt: Halt) -> None:
        """Reads the new trials. At first, and after a loss of the field, it counts them all."""
        resets = self._services.link.resets
        for name, forecaster in self._forecasters.items():
            try:
                forecaster.read(halt, everything=self._resets != resets)
                if name not in self._opened:
                    self._states |= {each.work.key: each for each in forecaster.states.values()}
                    self._opened.add(name)
            except (InputError, DeviceError):
                if name in tasks:
                    raise
        if self._resets != resets:
            self._allowance.store(at_least=sum(state.tried for state in self._states.values()))
            self._resets = resets
            self._warn_of_a_small_total()
        self._began = self._began or (self._allowance.trials, self.elapsed_s)

    def _warn_of_a_small_total(self) -> None:
        tried, total = self._allowance.trials, self._total or math.inf
        needed = tried + sum(not state.tried for state in self._states.values())
        if needed > max(tried, total):
            log.warning(
                "Earlier runs have made %s, so the total of %d leaves %s without a trial. Those "
                "keep the baseline. Give a total of at least %d.",
                *(counted(tried, "trial"), total),
                *(counted(int(needed - max(tried, total)), "shape"), needed),
            )

    def _stage(self, states: list[ShapeState]) -> _Stage:
        """Decides between searching, giving shapes their first trial, and ending them."""
        unfinished = [
            state
            for key, state in self._states.items()
            if key not in self._stopped and state.work.subject.task not in self._cancelled
        ]
        uncovered = sum(map(_needs_first_trial, unfinished))
        reserve_s = self._costs.finishing_s(unfinished, uncovered) / self._boxes()
        left_s, new = self.time_left_s(), list(filter(_needs_first_trial, states))
        search_s = left_s - min(reserve_s, MAX_RESERVED_SHARE * (self._time_s or 0))
        stage = partial(_Stage, unfinished=len(unfinished), reserve_s=reserve_s)
        if self._total:
            self._allowance.read()
        trials_left = self._trials_left()
        if search_s <= 0:
            # One shape at a time gets its first trial and its gate, in case time runs out.
            staying = [state for state in states if state is self._last]
            return stage(staying or states, left_s + GRACE_S, ending=Ending.TIME)
        if trials_left <= 0 or (trials_left <= uncovered and not new):
            return stage(states, left_s + GRACE_S, ending=Ending.BUDGET, is_spent=True)
        if spent := [state for state in states if state.tried >= state.work.submission.budget]:
            return stage(spent, search_s, keep=uncovered)
        may_gate = self._costs.can_gate(EARLY_GATES_SHARE * (self.elapsed_s - EARLY_GATES_AFTER_S))
        ungated = (s for s in states if s.measured and s.work.key not in self._gated)
        if may_gate and (early := list(ungated)):
            return stage(early, search_s, gates_now=True)
        # First trials begin a round of the twins earlier, so that none waits for the last of them.
        if new and trials_left <= COVER_RATIO * uncovered + 2 * self._boxes() - 1:
            return stage(new, search_s, is_search=True)
        # A twin that is making a shape's first trial has claimed that trial already.
        keep = sum(
            _needs_first_trial(s) for s in unfinished if s.work.key not in self._blocked_until
        )
        if self._total and new and not self._allowance.reserve(1, self._total - keep):
            return stage(new, search_s, is_search=True)  # Twins hold all the other trials.
        return stage(states, search_s, is_search=True, keep=keep)

    def _trials_left(self) -> float:
        return (self._total or math.inf) - self._allowance.trials

    def _boxes(self) -> float:
        """How many boxes share the work, judged by this one's share of the trials."""
        made = self._allowance.trials - (self._began or (0, 0.0))[0]
        return max(1.0, made / (self._own_trials + 1))

    def _ranked(self, states: list[ShapeState]) -> list[ShapeState]:
        """The shapes to choose among, most valuable first, with their forecasts renewed."""
        self._guess_costs()
        for is_first in True, False:
            top = heapq.nlargest(TOP_SHAPES, states, key=self._rate)
            forecaster = self._forecaster(top[0])
            if not (top[0].stale or (is_first and top[0].news_seen < forecaster.news)):
                break
            forecaster.build_share = self._costs.build_share(top[0])
            forecaster.refresh(top[0], top)
            self._guess_costs()
        fresh = [state for state in states if not state.stale]
        top = heapq.nlargest(TOP_SHAPES, fresh, key=self._rate)
        if len(fresh) > TOP_SHAPES:
            drawn = self._rng.choices(fresh, list(map(self._rate, fresh)), k=OTHER_SHAPES)
            return list(dict.fromkeys([*top, *drawn]))
        return top

    def _guess_costs(self) -> None:
        """Takes a shape without a forecast to be slow, the more so the larger it is."""
        states = self._states.values()
        if unknown := [s for s in states if not (s.measured or s.forecast)]:
            slowest = max((s.cost or 0 for s in states if s.measured), default=1.0)
            largest = max(state.series.size for state in unknown)
            for state in unknown:
                state.cost = slowest * 2 ** max(-40, GROWTH * (state.series.size - largest))

    def _rate(self, state: ShapeState) -> float:
        return _weight(state) * state.gain / self._costs.trial_s(state)

    def _candidates(self, ranked: list[ShapeState], is_search: bool) -> list[ShapeCandidate]:
        """The policy's view of the shapes. A gate is worth its shape's share of the workload."""
        heartbeat = self._services.heartbeat
        heartbeat.watched = [state.work.group for state in ranked]
        heartbeat.tick_if_up()  # Twins change shape at every trial, which may be within a tick.
        whole = sum(map(_weight, self._states.values()))
        return [
            ShapeCandidate(
                state.work.subject.task,
                state.work.subject.shape,
                gain=_weight(state) / whole * (state.gain if is_search else GATE_GAIN),
                trial_s=self._costs.trial_s(state),
                switch_s=0.0 if state is self._last else self._costs.switch_s,
                twins=heartbeat.explorers.now(state.work.group),
            )
            for state in ranked
        ]

    def _guidance(self, state: ShapeState, stage: _Stage) -> Guidance:
        submission, is_new = state.work.submission, _needs_first_trial(state)
        by_model = in_use(submission.strategy, submission.settings) <= {DEFAULT, "model"}
        predicts = state.tried < (MODEL_TRIALS if by_model else 1)
        # A batch is built in parallel, but takes trials that other shapes might use better.
        batch = 1 + state.tried // 4 if self._total or self._time_s else MAX_BATCH
        trials = 1 if predicts else min(batch, MAX_BATCH)
        has_time = stage.time_left_s > 0
        if stage.gates_now or stage.is_spent or (stage.ending and not (is_new and has_time)):
            trials = 0
        if self._total and trials and state.tried < submission.budget:
            self._allowance.release()
            trials = self._allowance.reserve(trials, self._total - (0 if is_new else stage.keep))
        if stage.gates_now:
            self._gated.add(state.work.key)
        share = _weight(state) / sum(map(_weight, self._states.values()))
        worth_s = share * max(MIN_CLOSE_CALLS_S, CLOSE_CALLS_SHARE * self.elapsed_s)
        forecaster = self._forecaster(state)
        uncovered = map(_needs_first_trial, self._states.values())
        return Guidance(
            trials,
            predicted=list(forecaster.candidates(state)) if predicts and trials else [],
            builds_ahead=min(MAX_BUILDS_AHEAD, len(state.work.device.cores) - 1),
            ending=None if trials else stage.ending,
            gates_now=stage.gates_now,
            gate_worth_s=min(worth_s, max(0.0, self.time_left_s()) / max(1, stage.unfinished)),
            is_last=is_new and self._trials_left() <= sum(uncovered),
        )

    def _outlook(self, stage: _Stage) -> tuple[int, float | None]:
        """The trials that the workload gets at most, and the seconds that it has left."""
        budgets = sum(
            state.tried if key in self._stopped else max(state.tried, state.work.submission.budget)
            for key, state in self._states.items()
        )
        tried, total = self._allowance.trials, min(budgets, self._total or budgets)
        trials_then, elapsed_then_s = self._began or (0, 0.0)
        left_s = self.time_left_s()
        if stage.ending:
            left_s = min(left_s, stage.reserve_s)
        elif tried > trials_then:
            trial_s = (self.elapsed_s - elapsed_then_s) / (tried - trials_then)
            left_s = min(left_s, (total - tried) * trial_s + stage.reserve_s)
        return max(total, tried), None if math.isinf(left_s) else max(0.0, left_s)

    def _note_trial(self, state: ShapeState, trial: Trial, is_new: bool) -> None:
        """Called just before this box stores a trial."""
        if is_new:
            self._allowance.store(added=1)
            self._own_trials += 1
        self._costs.note(trial)
        self._forecaster(state).add(state, trial)

    def _forecaster(self, state: ShapeState) -> Forecaster:
        return self._forecasters[state.work.subject.task]


def _weight(state: ShapeState) -> float:
    """The shape's part of the workload's cost."""
    return state.work.calls * (state.cost or 1.0)


def _needs_first_trial(state: ShapeState) -> bool:
    return not state.measured and state.tried < min(FIRST_TRIES, state.work.submission.budget)
