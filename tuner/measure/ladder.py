"""The ladder: static check, correctness, timing, gate. Each rung is dearer than the last."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from random import Random

from tuner.backends.base import Binary, Sample
from tuner.core.config import Config, key_of, label_of
from tuner.core.errors import DeviceError
from tuner.core.objective import TIME
from tuner.core.trial import Oracle, Refused, Rejection, Status, Trial, Winner
from tuner.isolate.child import Halt
from tuner.measure.full_benchmark import FullBenchmark
from tuner.measure.gate import BASELINE, MIN_SPEEDUP, GateResult, compare_contenders
from tuner.measure.instrument import BuiltConfig, GateInput, Rungs, SearchState, winner_of
from tuner.measure.kernel_rungs import KernelRungs
from tuner.measure.meters import Meters
from tuner.measure.program_rungs import ProgramRungs
from tuner.measure.workspace import Workspace

# Cores idle at the end of each batch of builds; but strategies learn nothing within one.
BUILDS_AHEAD = 16

_BUILD_FAILURES = (Status.BUILD_ERROR, Status.BUILD_TIMEOUT)


class _FailedAtGate(Exception):
    def __init__(self, config: Config, rejection: Rejection) -> None:
        self.config, self.rejection = config, rejection


class Ladder:
    """The `Instrument` that runs real code."""

    def __init__(self, workspace: Workspace, meters: Meters | None = None) -> None:
        meters = meters or Meters()
        self._workspace = workspace
        self._running = meters.running
        kind = KernelRungs if workspace.backend.runtime else ProgramRungs
        self._rungs: Rungs = kind(workspace, meters)
        self._toolchain_proven = False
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
                built, binary_of = BuiltConfig(config, binary), partial(self._known_good, halt=halt)
                self._rungs.renew(halt, always=False)
                with _stopwatch(costs, "correctness"):
                    self._rungs.check(built, halt)
                with _stopwatch(costs, "timing"):
                    trial = self._rungs.measure(built, state, binary_of, halt)
            except Refused as refusal:
                self._check_device_health(
                    refusal.rejection, state.sentinel if state else None, halt
                )
                trial = Trial(config, rejection=refusal.rejection)
        return replace(trial, statistics=statistics, rung_costs_s=costs)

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

        def sample(built: BuiltConfig, launches: int) -> Sample:
            with _rejections_of(built.config):
                return rungs.sample(built, halt, launches)

        contenders = self._admit(gate_input, halt)
        configs = [built.config for built in contenders]
        incumbent = gate_input.incumbent_index(configs)
        samplers = [partial(sample, built) for built in contenders]
        margin = task.spec.objective.margin
        least = MIN_SPEEDUP if margin is None else 1 + margin
        found = compare_contenders(
            samplers, incumbent, rungs.queued, Random(), time.monotonic, deadline, least
        )
        for built in contenders:
            with _rejections_of(built.config):
                rungs.check_again(built, halt)
        if math.isnan(found.times_s[BASELINE]):
            raise DeviceError("the clock gives no time for the baseline.")
        chosen, failures = self._choose(found, contenders, incumbent, halt)
        pairs = zip(found.figures, found.times_s, strict=True)
        times_ms = [figures.get(TIME, 1e3 * time_s) for figures, time_s in pairs]
        return replace(
            winner_of(gate_input, configs, found, chosen, times_ms),
            statistics=contenders[chosen].binary.statistics,
            contended=found.contended and task.spec.timing.contended == "refuse",
            terms=self.terms,
            note="; ".join(filter(None, [*failures, found.note])),
            objective=task.objective,
            oracle=task.oracle(self._workspace.device.backend) or Oracle.REFERENCE,
        )

    def _admit(self, gate_input: GateInput, halt: Halt) -> list[BuiltConfig]:
        """The contenders, checked afresh, less those whose machine code is already among them."""
        first = [gate_input.baseline, *([gate_input.incumbent] if gate_input.incumbent else [])]
        by_code: dict[str, BuiltConfig] = {}
        for config in first + gate_input.finalists:
            with _rejections_of(config):
                binary = self._workspace.builds.get(config, halt).result
                if isinstance(binary, Rejection):
                    raise Refused(binary)
                if binary.code not in by_code:
                    self._rungs.check(built := BuiltConfig(config, binary), halt)
                    by_code[binary.code] = built
        return list(by_code.values())

    def _choose(
        self,
        found: GateResult,
        contenders: list[BuiltConfig],
        incumbent: int | None,
        halt: Halt,
    ) -> tuple[int, list[str]]:
        """The first proven contender that the task's full benchmark has nothing against."""
        workspace = self._workspace
        failures: list[str] = []
        for index in found.proven:
            # An incumbent has passed it before: under other terms it would not be one.
            if (spec := workspace.task.spec.benchmark) is None or index == incumbent:
                return index, failures
            benchmark = FullBenchmark(spec, workspace)
            if (
                failure := benchmark.failure(contenders[index], contenders[BASELINE], halt)
            ) is None:
                return index, failures
            failures.append(failure)
        return BASELINE, failures

    def _known_good(self, config: Config, halt: Halt) -> Binary:
        binary = self._workspace.builds.get(config, halt).result
        if isinstance(binary, Rejection):
            raise _broken(config, binary)
        return binary

    def _check_device_health(self, rejection: Rejection, good: Config | None, halt: Halt) -> None:
        """Before a config takes the blame: raises `DeviceError` if a good one now fails too."""
        if rejection.status in _BUILD_FAILURES:
            if good is None:
                self._workspace.builds.set_up(halt)
            elif not self._toolchain_proven:
                if failure := self._workspace.builds.rebuild(good, halt):
                    raise _broken(good, failure)
                self._toolchain_proven = True
        elif good is not None and rejection.status is not Status.STATIC_REJECT:
            try:
                self._rungs.check_again(BuiltConfig(good, self._known_good(good, halt)), halt)
            except Refused as refusal:
                raise _broken(good, refusal.rejection) from None


def _broken(config: Config, rejection: Rejection) -> DeviceError:
    part = "toolchain" if rejection.status in _BUILD_FAILURES else "device"
    message = (
        f"{label_of(config)} worked before and now fails ({rejection.detail}), so the {part} is at "
        f"fault and nothing was refuted. Repair the {part} and run again."
    )
    if rejection.status is Status.WRONG:
        message += " Or, if its rounding varies, raise its tolerance."
    return DeviceError(message)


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
