"""The ladder: static check, correctness, timing, gate. Each rung is dearer than the last."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from random import Random

from tuner.backends.base import Binary, Refused, Sample
from tuner.config import Config, key_of, label_of
from tuner.errors import DeviceError
from tuner.measure.child import Halt
from tuner.measure.full_benchmark import FullBenchmark
from tuner.measure.gate import BASELINE, Judgement, judge
from tuner.measure.instrument import Lineup, LoadMeter, Standing, winner_of
from tuner.measure.limits import timeout
from tuner.measure.rig import Rig
from tuner.measure.timing import Pace, Window, is_hopeless
from tuner.trial import TIME, Rejection, Status, Trial, Winner

# Cores idle at the end of each batch of builds; but strategies learn nothing within one.
BUILDS_AHEAD = 16
PAUSES_BEFORE_WINDOWS_S = (0, 0.05, 0.25)
MAX_FOREIGN_SHARE = 0.25

_BUILD_FAILURES = (Status.BUILD_ERROR, Status.BUILD_TIMEOUT)


class _FailedAtGate(Exception):
    def __init__(self, config: Config, rejection: Rejection) -> None:
        self.config, self.rejection = config, rejection


class Ladder:
    """The `Instrument` that runs real code."""

    def __init__(self, rig: Rig, meter: LoadMeter | None = None) -> None:
        self._rig = rig
        self._meter = meter
        self._timing = rig.task.spec.timing
        self._queued = self._timing.mode == "queued"
        self._toolchain_proven = False
        self._drift = 1.0
        self.ahead = BUILDS_AHEAD if rig.builds.width > 1 else 1
        self.terms = rig.task.benchmark_digest

    def upholds(self, trial: Trial) -> bool:
        return self._rig.limits.uphold(trial)

    def prepare(self, configs: Sequence[Config], halt: Halt) -> None:
        self._toolchain_proven = False
        self._rig.builds.prepare(configs, halt)

    def is_prepared(self, config: Config) -> bool:
        return self._rig.builds.has(config)

    def climb(self, config: Config, standing: Standing | None, halt: Halt) -> Trial:
        build = self._rig.builds.get(config, halt)
        binary, costs = build.result, {"static": build.seconds}
        statistics = binary.statistics if isinstance(binary, Binary) else {}
        trial = partial(Trial, config, statistics=statistics, rung_costs_s=costs)
        try:
            if isinstance(binary, Rejection):
                raise Refused(binary)
            if breach := self._rig.limits.breach(statistics):
                return trial(rejection=breach)
            self._rig.runner(halt).replace_if_worn()
            with _stopwatch(costs, "correctness"):
                last_call = self._check(config, binary, halt)
            with _stopwatch(costs, "timing"):
                window = self._time(binary, last_call, standing, halt)
        except Refused as refusal:
            self._clear_the_box(refusal.rejection, standing.sentinel if standing else None, halt)
            return trial(rejection=refusal.rejection)
        if window.refusal:
            cause, detail = window.refusal
            return trial(rejection=Rejection(Status.CONTENDED, cause, detail))
        # The worker is killed only some way past the limit, so a launch may come back late.
        if 1e3 * window.time_s > 1e3 * (limit_s := self._rig.limits.seconds["run"]):
            return trial(rejection=timeout(limit_s))
        self._drift = window.drift
        return trial(
            figures={TIME: 1e3 * window.time_s},
            drift=window.drift,
            samples=window.samples,
            launches=window.launches,
        )

    def gate(self, lineup: Lineup, time_left_s: float, halt: Halt) -> Winner | Trial:
        deadline = time.monotonic() + time_left_s
        considered = [lineup.baseline, *lineup.finalists]
        self.prepare(considered, halt)
        runner = self._rig.runner(halt)
        runner.close()

        def sample(config: Config, binary: Binary, launches: int) -> Sample:
            with _blaming(config):
                return runner.sample(binary, launches, halt)

        try:
            contenders = self._admit(lineup, halt)
            configs = [config for config, _ in contenders]
            incumbent = lineup.place_of_incumbent(configs)
            samplers = [partial(sample, *contender) for contender in contenders]
            found = judge(samplers, incumbent, self._queued, Random(), time.monotonic, deadline)
            for config, binary in contenders:
                with _blaming(config):
                    runner.check(binary, 0, 2, halt)
        except _FailedAtGate as failure:
            others = [config for config in considered if key_of(config) != key_of(failure.config)]
            self._clear_the_box(failure.rejection, (others or considered)[0], halt)
            return Trial(failure.config, rejection=failure.rejection)
        if math.isnan(found.times_s[BASELINE]):
            raise DeviceError("the clock gives no time for the baseline.")
        chosen, objections = self._choose(found, contenders, incumbent, halt)
        return replace(
            winner_of(lineup, configs, found, chosen, [1e3 * each for each in found.times_s]),
            statistics=contenders[chosen][1].statistics,
            contended=found.contended and self._timing.contended == "refuse",
            terms=self.terms,
            note="; ".join(objections),
        )

    def _check(self, config: Config, binary: Binary, halt: Halt) -> Sample:
        runner = self._rig.runner(halt)
        runner.check(binary, 0, 0, halt)
        second = runner.check(binary, 0, 1, halt)
        for problem in self._rig.check_problems(config):
            runner.check(binary, problem, 0, halt)
        return second

    def _time(
        self, binary: Binary, last_call: Sample, standing: Standing | None, halt: Halt
    ) -> Window:
        runner, sentinel, pace = self._rig.runner(halt), None, None
        if standing:
            pace = Pace(standing.sentinel_cost / 1e3, standing.best_cost / 1e3)
            if is_hopeless(last_call, replace(pace, best_s=pace.best_s * self._drift)):
                return Window(last_call.seconds, self._drift, samples=1, launches=1)
            sentinel = self._known_good(standing.sentinel, halt)
        for pause_s in PAUSES_BEFORE_WINDOWS_S:
            time.sleep(pause_s)
            if self._meter:
                self._meter.start()
            window, busy_s = runner.window(binary, self._queued, sentinel, pace, halt)
            foreign = self._meter.foreign_share(busy_s) if self._meter else None
            if not window.refusal and foreign and foreign > MAX_FOREIGN_SHARE:
                detail = f"other processes took {foreign:.0%} of what the kernel would have used"
                window = replace(window, refusal=("foreign load", detail))
            if self._timing.contended == "admit" and 0 < window.time_s < math.inf:
                window = replace(window, refusal=None)
            if not window.refusal:
                break
        # On inputs that it has never seen: it may have been timed repeating an old answer.
        runner.check(binary, 0, 2, halt)
        return window

    def _admit(self, lineup: Lineup, halt: Halt) -> list[tuple[Config, Binary]]:
        """The contenders, checked afresh, less those whose machine code is already among them."""
        first = [lineup.baseline, *([lineup.incumbent] if lineup.incumbent else [])]
        by_code: dict[str, tuple[Config, Binary]] = {}
        for config in first + lineup.finalists:
            with _blaming(config):
                binary = self._rig.builds.get(config, halt).result
                if isinstance(binary, Rejection):
                    raise Refused(binary)
                if binary.code not in by_code:
                    self._check(config, binary, halt)
                    by_code[binary.code] = config, binary
        return list(by_code.values())

    def _choose(
        self,
        found: Judgement,
        contenders: list[tuple[Config, Binary]],
        incumbent: int | None,
        halt: Halt,
    ) -> tuple[int, list[str]]:
        """The first proven contender that the task's full benchmark has nothing against."""
        rig = self._rig
        objections: list[str] = []
        built = [(config, binary.path) for config, binary in contenders]
        for index in found.proven:
            # An incumbent has passed it before: under other terms it would not be one.
            if (spec := rig.task.spec.benchmark) is None or index == incumbent:
                return index, objections
            benchmark = FullBenchmark(spec, rig)
            if (objection := benchmark.objection(built[index], built[BASELINE], halt)) is None:
                return index, objections
            objections.append(objection)
        return BASELINE, objections

    def _known_good(self, config: Config, halt: Halt) -> Binary:
        binary = self._rig.builds.get(config, halt).result
        if isinstance(binary, Rejection):
            raise _broken(config, binary)
        return binary

    def _clear_the_box(self, rejection: Rejection, good: Config | None, halt: Halt) -> None:
        """Before a config takes the blame: raises `DeviceError` if a good one now fails too."""
        if rejection.status in _BUILD_FAILURES:
            if good is None:
                self._rig.builds.set_up(halt)
            elif not self._toolchain_proven:
                if failure := self._rig.builds.rebuild(good, halt):
                    raise _broken(good, failure)
                self._toolchain_proven = True
        elif good is not None:
            try:
                self._rig.runner(halt).check(self._known_good(good, halt), 0, 0, halt)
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
def _blaming(config: Config) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise _FailedAtGate(config, refusal.rejection) from None
