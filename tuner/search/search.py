"""The search. It runs one step at a time, so that its caller can act between trials."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from itertools import islice
from random import Random

from tuner.core.activity import halting
from tuner.core.config import Config, key_of
from tuner.core.errors import Halted
from tuner.core.trial import Rejection, Status, Trial
from tuner.isolate.child import Halt
from tuner.measure.instrument import Instrument, SearchState
from tuner.search.baseline import Baseline
from tuner.search.basins import ChooseBasin
from tuner.search.finalists import GateScheduler
from tuner.search.guidance import Ending, Guidance
from tuner.search.journal import Claim, Journal
from tuner.search.memo import Memo
from tuner.search.proposals import Plan, Proposal, Proposals
from tuner.space.space import Space
from tuner.strategies.base import BASELINE, Solver, result_of
from tuner.strategies.registry import StrategyFactory

DEATHS_ALLOWED = 2
MAX_CONTENDED_IN_A_ROW = 8
# A new sentinel passes its timing error on to later trials, so it changes only for a large gain.
SENTINEL_RATIO = 1.5
GATE_SHARE_OF_TIME = 0.2
MAX_SHARED_RESERVE_S = 5.0
PATIENCE_IN_STEPS = 3
# In a workload, the baseline gets a trial at a shape only after so many others have failed there.
FAILURES_BEFORE_BASELINE = 2
GATE_KEY = "gate"


class Step(StrEnum):
    WORKED = "worked"
    WAITING = "waiting"
    DONE = "done"


@contextmanager
def guarded_trial(
    config: Config, instrument: Instrument, journal: Journal, state: SearchState | None, halt: Halt
) -> Iterator[Trial]:
    """Yields the config's trial, to be recorded. One that keeps ending the agent is not run."""
    with journal.attempt(config) as deaths:
        if deaths >= DEATHS_ALLOWED:
            detail = f"the agent or its machine died {deaths} times while this config ran"
            yield Trial(config, rejection=Rejection(Status.CRASH, "ends the agent", detail))
        else:
            yield instrument.evaluate(config, state, halt)


class Search:
    """Tries configs until the budget, the time or the space runs out, and gates the best.

    `announce` gets the config when its build or trial starts, and None when the gate starts.
    `refusals` counts this box's contended trials.
    """

    def __init__(
        self,
        space: Space,
        plan: Plan,
        instrument: Instrument,
        journal: Journal,
        clock: Callable[[], float],
        announce: Callable[[Config | None], None] = lambda config: None,
    ) -> None:
        self._plan = plan
        self._instrument = instrument
        self._journal = journal
        self._clock = clock
        self._announce = announce
        self._deadline = clock() + plan.time_s
        allowed = space.restricted(plan.bans)
        self.candidates = allowed.restricted(plan.shortlist)
        factory = StrategyFactory(allowed, plan.settings, plan.host, plan.structure)
        self._strategy = factory.make(plan.strategy, Random(plan.seed))
        self._sentinel: Config | None = None
        self._contended_in_a_row = 0
        self._holds_claims = False
        self._usual_step_s = 0.3
        self.ending: Ending | None = None
        self.refusals = 0
        self.memo = Memo(space, allowed, instrument.still_valid)
        stored = journal.winner() if plan.in_workload else None
        self.baseline = Baseline(plan.baseline, self.memo, stored.baseline if stored else None)
        self._guidance: Guidance | None = None
        self._gate = GateScheduler(self.memo, instrument, journal, clock, plan.retry)
        self._read_journal()
        self.baseline.retry_failures(journal.tried_in_this_run)
        self._proposals = Proposals(plan, self.memo, journal, self._strategy, self.candidates)

    @property
    def in_a_batch(self) -> bool:
        """Whether it has claimed configs that it has not yet tried."""
        return bool(self._proposals.queue)

    @property
    def was_contended(self) -> bool:
        """Whether its latest timing window was contended."""
        return self._contended_in_a_row > 0

    @property
    def time_left_s(self) -> float:
        return self._deadline - self._clock()

    def drop_claims(self) -> None:
        """Releases its claims to its twins. The next step continues the search."""
        self._contended_in_a_row, self._holds_claims = 0, True
        self._release()

    def set_time_left(self, time_s: float) -> None:
        self._deadline = self._clock() + time_s

    @property
    def cut_short(self) -> list[Config]:
        """The configs that were stopped because they took too much of this run's time."""
        deferred = self._proposals.deferred.items()
        return [proposal.config for key, proposal in deferred if key not in self.memo.settled]

    def step(
        self,
        halt: Halt,
        choose_basin: ChooseBasin,
        has_twins: bool,
        guidance: Guidance | None = None,
    ) -> Step:
        """Builds a batch, runs a trial or runs the gate.

        `choose_basin` answers each offer of basins. `has_twins` says that other boxes share the
        search. Raises `NoBaseline`, `DeviceError`, `InputError` for a broken reference, and
        `Halted`. It may be called again after any exception.
        """
        self._guidance = guidance
        try:
            if self._holds_claims and not self._proposals.queue:
                self._release()
            self._read_journal(in_this_run=True)
            step = self._step(halt, choose_basin, has_twins)
            self._read_journal(in_this_run=True)
        except BaseException:
            self._proposals.queue.clear()
            self._holds_claims = True
            raise
        return step

    def _step(self, halt: Halt, choose_basin: ChooseBasin, has_twins: bool) -> Step:
        proposals = self._proposals
        spent, guidance = len(self.memo.settled) >= self._plan.budget, self._guidance
        if not proposals.queue:
            self.baseline.needs_trial = self._baseline_needs_trial(spent)
        if (baseline := self.baseline.config) is None:
            if proposals.queue:
                self._release()
            proposal = Proposal(self.baseline.next_to_try(spent), BASELINE)
            if proposals.claim(proposal, None) is not Claim.GRANTED:
                return Step.WAITING
            self._prepare(halt)
            self._try(proposal, halt)
            return Step.WORKED

        if self._contended_in_a_row >= MAX_CONTENDED_IN_A_ROW:
            return self._finish(baseline, Ending.CONTENTION, halt)
        if self._clock() >= (gate_at := self._gate_at(baseline)):
            if guidance is None or guidance.ending:
                return self._finish(baseline, Ending.BUDGET if spent else Ending.TIME, halt)
            self._release()  # The workload decides when its shapes end.
            return Step.WORKED

        if guidance and guidance.gates_now:
            self._run_gate(baseline, None, lambda base: self._gate.winner(base) is None, halt)
            return Step.WORKED
        is_ending = spent or (guidance is not None and guidance.ending is not None)
        if not proposals.queue and not is_ending and self._gate.is_due(baseline):
            self._run_gate(baseline, None, self._gate.is_due, halt)
            self._read_journal(in_this_run=True)
            if self.baseline.config != baseline:
                return Step.WORKED
        if not proposals.queue:
            # On a busy device, a whole batch might be built and never timed.
            ahead = 1 if self.was_contended else self._instrument.ahead
            if guidance and guidance.is_last:
                others = [each for each in guidance.predicted if each[0] != baseline]
                guidance = replace(guidance, predicted=others)
            try:
                # In a sparse space a proposal can take long, and the gate must keep its time.
                with halting(lambda: guidance is None and self._clock() >= gate_at):
                    unblocked = proposals.fill(ahead, choose_basin, has_twins, guidance)
            except Halted:
                if guidance or halt() or self._clock() < gate_at:
                    raise
                return self._finish(baseline, Ending.TIME, halt)
            if not proposals.queue and not unblocked:
                return Step.WAITING
        if proposals.queue:
            return self._work_until(gate_at, halt)
        if isinstance(self._strategy, Solver) and self._strategy.is_proven():
            return self._finish(baseline, Ending.PROVEN, halt)
        if spent:
            return self._finish(baseline, Ending.BUDGET, halt)
        if guidance and not guidance.trials:
            return (
                self._finish(baseline, guidance.ending, halt) if guidance.ending else Step.WAITING
            )
        ending = Ending.STRATEGY if proposals.any_open() else Ending.SPACE
        return self._finish(baseline, ending, halt)

    def _baseline_needs_trial(self, spent: bool) -> bool:
        """In a workload the gate times the baseline. It gets a trial if nothing is likelier."""
        if (guidance := self._guidance) is None:
            return True
        if self.memo.best() or spent or not guidance.trials:
            return False
        has_no_guess = self._plan.baseline is not None and not guidance.predicted
        return has_no_guess or len(self.memo.settled) >= FAILURES_BEFORE_BASELINE

    def _gate_at(self, baseline: Config) -> float:
        """When trials must stop. A workload has kept the time for its gates already."""
        if self._guidance:
            return self._deadline
        share_s = min(GATE_SHARE_OF_TIME * self._plan.time_s, MAX_SHARED_RESERVE_S)
        return self._deadline - max(share_s, self._gate.reserve_s(baseline))

    def _work_until(self, gate_at: float, halt: Halt) -> Step:
        """Builds or runs a trial. It stops a config that takes too long while others wait."""
        queue, deferred, started = self._proposals.queue, self._proposals.deferred, self._clock()
        patience_s = max((gate_at - started) / 2, PATIENCE_IN_STEPS * self._usual_step_s)

        def halt_if(could_go_on: Callable[[], bool]) -> Halt:
            return lambda: (
                halt()
                or self._clock() >= gate_at
                or (self._clock() > started + patience_s and could_go_on())
            )

        def ready() -> Proposal | None:
            return next((p for p in queue if self._instrument.is_prepared(p.config)), None)

        proposal = ready()
        try:
            if proposal is None:
                alone = len(queue) == 1 and key_of(queue[0].config) not in deferred
                self._prepare(halt_if(lambda: alone or ready() is not None))
            else:
                first_time = key_of(proposal.config) not in deferred
                self._try(proposal, halt_if(lambda: first_time))
            self._usual_step_s += (self._clock() - started - self._usual_step_s) / 4
        except Halted:
            if halt():
                raise
            if proposal is None and len(queue) == 1:
                proposal = queue.pop()
            if proposal and self._clock() > started + patience_s:
                deferred[key_of(proposal.config)] = proposal
        return Step.WORKED

    def _prepare(self, halt: Halt) -> None:
        configs = [proposal.config for proposal in self._proposals.queue]
        self._announce(configs[0])
        if (guidance := self._guidance) and self._instrument.ahead > 1:
            # Cores that would be idle build the runners-up, which other shapes may soon want.
            others = (config for config, _ in guidance.predicted if config not in configs)
            configs += islice(others, 0 if self.was_contended else guidance.builds_ahead)
        self._instrument.prepare(configs, halt)

    def _try(self, proposal: Proposal, halt: Halt) -> None:
        queue = self._proposals.queue
        del queue[[id(each) for each in queue].index(id(proposal))]
        self._announce(proposal.config)
        state = self._state()
        with guarded_trial(proposal.config, self._instrument, self._journal, state, halt) as trial:
            self._journal.record(replace(trial, strategy=proposal.origin))
        if trial.status is Status.CONTENDED:
            self._contended_in_a_row += 1
            self.refusals += 1
        elif trial.status is Status.OK:
            self._contended_in_a_row = 0

    def _finish(self, baseline: Config, ending: Ending, halt: Halt) -> Step:
        if self._proposals.queue:
            self._release()
        gates = self._gate.gates
        # With room for 1, the claim is granted only when no twin is running a trial.
        room = None if ending in (Ending.TIME, Ending.CONTENTION) else 1
        is_late = self._guidance is not None and self.time_left_s <= 0
        # Without a trial, the gate still checks and times the baseline.
        gates_baseline = self._guidance is not None and ending is not Ending.CONTENTION

        def is_wanted(base: Config) -> bool:
            lacks_winner = gates_baseline and self._gate.winner(base) is None
            return not is_late and (lacks_winner or not self._gate.is_settled(base))

        ran = self._run_gate(baseline, room, is_wanted, halt)
        if ran is None:
            return Step.WAITING
        if ran and self._gate.gates == gates:
            return Step.WORKED  # A contender failed, which changes the finalists and the budget.
        self.ending = ending
        return Step.DONE

    def _run_gate(
        self, baseline: Config, room: int | None, wanted: Callable[[Config], bool], halt: Halt
    ) -> bool | None:
        """Runs the gate if it is `wanted`. Returns whether it ran, or None if a twin blocks it."""
        if self._journal.claim(GATE_KEY, room) is not Claim.GRANTED:
            return None
        # Check while holding the claim, since a twin may just have run the same gate.
        if run := wanted(baseline):
            self._announce(None)
            worth_s = self._guidance.gate_worth_s if self._guidance else math.inf
            if failure := self._gate.run(baseline, self._deadline, worth_s, halt):
                self.baseline.refute(failure)
        self._release()
        return run

    def _release(self) -> None:
        self._proposals.queue.clear()
        self._journal.release()
        self._holds_claims = False

    def _read_journal(self, in_this_run: bool = False) -> None:
        for trial in self._journal.unread():
            if not self.memo.add(trial) or trial.config not in self.memo.allowed:
                continue
            if trial.status is Status.CONTENDED:
                if in_this_run:
                    self._proposals.contended[key_of(trial.config)] += 1
            elif self.memo.status(trial.config):
                self._strategy.tell(result_of(trial))

    def _state(self) -> SearchState | None:
        best = next(iter(self.memo.best()), None)
        if best is None or best.cost is None:
            return None
        cost = self.memo.cost(self._sentinel) if self._sentinel else None
        if self._sentinel is None or cost is None or cost > SENTINEL_RATIO * best.cost:
            self._sentinel, cost = best.config, best.cost
        return SearchState(self._sentinel, cost, best.cost)
