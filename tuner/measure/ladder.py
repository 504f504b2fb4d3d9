"""The ladder: static check, correctness, timing, gate. Each rung costs more than the last."""

import math
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, cycle
from pathlib import Path
from random import Random
from statistics import median

from tuner.backends.base import Binary, Sample
from tuner.backends.command.process import CommandResult, expand, variables_of
from tuner.core.config import Config, key_of, label_of
from tuner.core.errors import DeviceError, InputError
from tuner.core.objective import TIME
from tuner.core.trial import Oracle, Refused, Rejection, Status, Trial, Winner
from tuner.isolate.child import PAUSES_BEFORE_RETRIES_S, ChildDied, ChildTimeout, Halt
from tuner.isolate.faults import killed_by
from tuner.measure.builds import BUILD_FAILURES, good_config_failed
from tuner.measure.gate import BASELINE, GateResult, compare_contenders
from tuner.measure.instrument import GateInput, SearchState, winner_of
from tuner.measure.meters import Meters, own_cpu_s
from tuner.measure.rungs import BuiltConfig, KernelRungs, ProgramRungs, Rungs
from tuner.measure.sanitizers import Sanitizer
from tuner.measure.timing import outlast_slow_starts
from tuner.measure.workspace import Workspace
from tuner.task.spec import BenchmarkSpec

# A larger batch of builds leaves fewer cores idle, but a strategy learns nothing during one.
BUILDS_AHEAD = 16
# The pages that hold a library's file can change its speed by 3%, in every process that loads it.
LIBRARY_COPIES = 7
SLOWED_RATIO = 3


class _FailedAtGate(Exception):
    def __init__(self, config: Config, rejection: Rejection) -> None:
        self.config, self.rejection = config, rejection


class Ladder:
    """The `Instrument` that runs real code."""

    def __init__(self, workspace: Workspace, meters: Meters | None = None) -> None:
        meters = meters or Meters()
        self._workspace = workspace
        self._meters = meters
        self._running = meters.running
        kind = KernelRungs if workspace.backend.runtime else ProgramRungs
        self._rungs: Rungs = kind(workspace, meters)
        self._sanitizer = Sanitizer(workspace) if workspace.task.spec.sanitize else None
        self._toolchain_proven = False
        self._has_old_trials = False
        self.ahead = BUILDS_AHEAD if workspace.builds.width > 1 else 1
        self.terms = workspace.task.gate_terms

    def still_valid(self, trial: Trial) -> bool:
        return self._workspace.limits.still_valid(trial)

    def prepare(self, configs: Sequence[Config], halt: Halt) -> None:
        self._toolchain_proven = False
        self._workspace.builds.prepare(configs, halt)

    def is_prepared(self, config: Config) -> bool:
        return self._workspace.builds.has(config)

    def evaluate(self, config: Config, state: SearchState | None, halt: Halt) -> Trial:
        build = self._workspace.builds.get(config, halt)
        binary, costs = build.result, {"static": build.seconds}
        statistics = binary.statistics if isinstance(binary, Binary) else {}
        if isinstance(binary, Binary) and (
            violation := self._workspace.limits.rejection_of(binary)
        ):
            return Trial(config, rejection=violation, statistics=statistics, rung_costs_s=costs)
        with self._running():
            try:
                if isinstance(binary, Rejection):
                    raise Refused(binary)
                built = BuiltConfig(config, binary)
                self._rungs.renew(halt, always=False)
                with _stopwatch(costs, "correctness"):
                    self._rungs.check(built, halt)
                with _stopwatch(costs, "timing"):
                    trial = self._rungs.measure(built, state, halt)
            except Refused as refusal:
                self._check_device_health(
                    refusal.rejection, state.sentinel if state else None, halt
                )
                trial = Trial(config, rejection=refusal.rejection)
        return replace(trial, statistics=statistics, rung_costs_s=costs)

    def recheck(self, config: Config, halt: Halt) -> Trial | None:
        self._has_old_trials = True
        with self._running():
            try:
                built = BuiltConfig(config, self._workspace.builds.binary(config, halt))
                self._rungs.check(built, halt)
                self._rungs.check_again(built, halt)
            except Refused as refusal:
                self._check_device_health(refusal.rejection, None, halt)
                return Trial(config, rejection=refusal.rejection)
        return None

    def sanitize(self, config: Config, halt: Halt) -> None:
        """If the task asks for it, runs a config that has passed under the sanitizer."""
        if self._sanitizer:
            self._sanitizer.check(config, self._workspace.builds.binary(config, halt), halt)

    def gate(self, gate_input: GateInput, time_left_s: float, halt: Halt) -> Winner | Trial:
        deadline = time.monotonic() + time_left_s
        considered = [gate_input.baseline, *gate_input.finalists]
        self.prepare(considered, halt)
        with self._running():
            try:
                return self._gate(gate_input, deadline, halt)
            except _FailedAtGate as failure:
                others = [each for each in considered if key_of(each) != key_of(failure.config)]
                self._check_device_health(failure.rejection, (others or considered)[0], halt)
                return Trial(failure.config, rejection=failure.rejection)

    def _gate(self, gate_input: GateInput, deadline: float, halt: Halt) -> Winner:
        rungs, task = self._rungs, self._workspace.task
        rungs.renew(halt, always=True)
        contenders = self._contenders(gate_input, halt)
        configs = [built.config for built in contenders]
        incumbent = gate_input.incumbent_index(configs)
        with tempfile.TemporaryDirectory(dir=self._workspace.scratch) as folder:
            found = self._compare(gate_input, contenders, deadline, halt, folder)
        admits = task.spec.timing.contended == "admit"
        if math.isnan(found.times_s[BASELINE]):
            raise DeviceError("the clock gives no time for the baseline.")
        chosen, failures = self._choose(found.proven, contenders, incumbent, halt)
        pairs = zip(found.figures, found.times_s, strict=True)
        times_ms = [figures.get(TIME, 1e3 * time_s) for figures, time_s in pairs]
        return replace(
            winner_of(gate_input, configs, found, chosen, times_ms),
            statistics=contenders[chosen].binary.statistics,
            contended=found.contended and not admits,
            admitted=admits and (found.contended or _was_slowed(gate_input, configs, found)),
            terms=self.terms,
            note="; ".join(filter(None, [*failures, found.note])),
            objective=task.objective,
            oracle=task.oracle(self._workspace.device.backend) or Oracle.REFERENCE,
        )

    def _compare(
        self,
        gate_input: GateInput,
        contenders: list[BuiltConfig],
        deadline: float,
        halt: Halt,
        folder: str,
    ) -> GateResult:
        """Times the contenders, and checks each afterwards in the process that timed it."""
        rungs, task, timed = self._rungs, self._workspace.task, contenders
        in_worker = bool(self._workspace.backend.runtime)
        turns = [cycle([built]) for built in contenders]

        def sample_next(index: int, launches: int) -> Sample:
            return sample(next(turns[index]), launches)

        def sample(built: BuiltConfig, launches: int) -> Sample:
            with _rejections_of(built.config):
                return rungs.sample(built, halt, launches)

        def warm_up() -> None:
            if in_worker and task.objective is None:
                times_s = [gate_input.times_s.get(key_of(built.config)) for built in timed]
                outlast_slow_starts([partial(sample, b) for b in timed], times_s, rungs.queued)

        def check_again() -> None:
            for built in timed:
                with _rejections_of(built.config):
                    rungs.check_again(built, halt)

        def restart(kept: list[int]) -> None:
            nonlocal timed
            check_again()
            rungs.renew(halt, always=True)
            # Loaded in another order, so that they lie elsewhere even in a forked worker.
            copies = {index: self._copies(contenders[index], folder) for index in reversed(kept)}
            timed = list(chain(*copies.values()))
            for index, own in copies.items():
                turns[index] = cycle(own)
            warm_up()

        margin, cpu_s = task.spec.objective.margin, own_cpu_s()
        self._meters.start()
        warm_up()
        found = compare_contenders(
            [partial(sample_next, index) for index in range(len(contenders))],
            gate_input.incumbent_index([built.config for built in contenders]),
            rungs.queued,
            Random(),
            time.monotonic,
            deadline,
            None if margin is None else 1 + margin,
            gate_input.worth_s,
            restart if in_worker else None,
        )
        busy = self._meters.refusal(own_cpu_s() - cpu_s) is not None
        check_again()
        return replace(found, contended=found.contended or busy)

    def _copies(self, built: BuiltConfig, folder: str) -> list[BuiltConfig]:
        """The builds to time in turn. Only a C kernel runs from the pages of its file."""
        if self._workspace.device.backend != "c":
            return [built]
        folders = (tempfile.mkdtemp(dir=folder) for _ in range(LIBRARY_COPIES))
        file = Path(built.binary.path)
        paths = (
            f"{shutil.copytree(file.parent, each, dirs_exist_ok=True)}/{file.name}"
            for each in folders
        )
        return [replace(built, binary=replace(built.binary, path=path)) for path in paths]

    def _contenders(self, gate_input: GateInput, halt: Halt) -> list[BuiltConfig]:
        """Checks the contenders again, and drops those with the same machine code as another."""
        first = [gate_input.baseline, *([gate_input.incumbent] if gate_input.incumbent else [])]
        by_code: dict[str, BuiltConfig] = {}
        for config in first + gate_input.finalists:
            with _rejections_of(config):
                binary = self._workspace.builds.binary(config, halt)
                if binary.code not in by_code:
                    self._rungs.check(built := BuiltConfig(config, binary), halt)
                    self.sanitize(config, halt)
                    by_code[binary.code] = built
        return list(by_code.values())

    def _choose(
        self, proven: list[int], contenders: list[BuiltConfig], incumbent: int | None, halt: Halt
    ) -> tuple[int, list[str]]:
        """The first proven contender that passes the full benchmark, and why others failed it."""
        workspace, baseline = self._workspace, contenders[BASELINE]
        failures: list[str] = []
        for index in proven:
            # The incumbent has passed already: a changed benchmark would have removed it.
            if (spec := workspace.task.spec.benchmark) is None or index == incumbent:
                return index, failures
            failure = _benchmark_failure(spec, workspace, contenders[index], baseline, halt)
            if failure is None:
                return index, failures
            failures.append(failure)
        return BASELINE, failures

    def _check_device_health(self, rejection: Rejection, good: Config | None, halt: Halt) -> None:
        """After a config fails, raises `DeviceError` if a known good config fails too."""
        if rejection.status in BUILD_FAILURES:
            if good is None:
                self._workspace.builds.set_up(halt)
            elif not self._toolchain_proven:
                if failure := self._workspace.builds.rebuild(good, halt):
                    raise good_config_failed(good, failure)
                self._toolchain_proven = True
        elif good is not None and rejection.status is not Status.STATIC_REJECT:
            try:
                binary = self._workspace.builds.binary(good, halt)
                self._rungs.check_again(BuiltConfig(good, binary), halt)
            except Refused as refusal:
                # An older check may have called a wrong config good. The gate will refute it.
                if not (self._has_old_trials and refusal.rejection.status is Status.WRONG):
                    raise good_config_failed(good, refusal.rejection) from None


@contextmanager
def _stopwatch(costs: dict[str, float], rung: str) -> Iterator[None]:
    started = time.monotonic()
    try:
        yield
    finally:
        costs[rung] = time.monotonic() - started


@contextmanager
def _rejections_of(config: Config) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise _FailedAtGate(config, refusal.rejection) from None


class _NoFigure(Exception):
    pass


def _was_slowed(gate_input: GateInput, configs: list[Config], found: GateResult) -> bool:
    """Whether a config took far longer than in its trial. Threads that spin can hide the load."""
    trials_s = (gate_input.times_s.get(key_of(config)) or math.inf for config in configs)
    return any(now > SLOWED_RATIO * then for now, then in zip(found.times_s, trials_s, strict=True))


def _benchmark_failure(
    spec: BenchmarkSpec, workspace: Workspace, new: BuiltConfig, old: BuiltConfig, halt: Halt
) -> str | None:
    """Runs the task's full benchmark on `new` and the baseline `old`. Says why `new` failed."""
    child = workspace.child("tuner.backends.command.process")

    def cost(built: BuiltConfig) -> float:
        variables = variables_of(built.config, workspace.source.variables)
        variables["FLEET_BINARY"] = built.binary.path
        words = expand(spec.command, variables)
        arguments = {"words": words, "folder": str(workspace.folder), "variables": variables}
        try:
            for _ in range(1 + len(PAUSES_BEFORE_RETRIES_S)):
                done = child.call("run", halt, spec.limit, **arguments)
                if not killed_by(done["status"]):
                    break
        except ChildTimeout:
            raise _NoFigure(f"it ran past benchmark.limit, {spec.limit:g} s") from None
        except ChildDied as death:
            raise _NoFigure(f"it ended its parent with {death.how}") from None
        return _cost_of(CommandResult(**done), spec)

    def baseline_cost() -> float:
        try:
            return cost(old)
        except _NoFigure as failure:
            problem = f"benchmark: with the baseline, {failure}. Fix the command."
            raise InputError(f"{workspace.task.place}: {problem}") from None

    ratios = []
    with closing(child):
        try:
            for pair in range(spec.pairs):
                if pair % 2:
                    new_cost, old_cost = cost(new), baseline_cost()
                else:
                    old_cost, new_cost = baseline_cost(), cost(new)
                ratios.append(new_cost / old_cost)
        except _NoFigure as failure:
            return f"{label_of(new.config)} failed the full benchmark: {failure}"
    if (loss := median(ratios) - 1) > spec.margin:
        return f"{label_of(new.config)} lost the full benchmark by {loss:.0%}"
    return None


def _cost_of(done: CommandResult, spec: BenchmarkSpec) -> float:
    if done.status:
        raise _NoFigure(f"it ended with {done.how} ({done.last_line})")
    if spec.pattern is None:
        return done.seconds
    try:
        figure = float(re.findall(spec.pattern, f"{done.err}\n{done.out}")[-1])
    except (IndexError, ValueError):
        figure = math.nan
    if not 0 < figure < math.inf:
        raise _NoFigure(f"the pattern found no positive number ({done.last_line})")
    return figure if spec.better == "lower" else 1 / figure
