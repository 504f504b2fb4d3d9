"""The correctness and timing rungs, for backends with a runtime and for those with a program."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from tuner.backends.base import Binary, ProgramRun, Sample
from tuner.core.config import Config, Shape
from tuner.core.errors import DeviceError, InputError
from tuner.core.objective import ENERGY, POWER, TIME, WALL, Objective
from tuner.core.trial import Oracle, Refused, Rejection, Status, Trial
from tuner.isolate.child import ChildDied, ChildTimeout, Halt
from tuner.measure.builds import HOST, good_config_failed
from tuner.measure.ends import check_ends
from tuner.measure.gate import median_figures
from tuner.measure.instrument import SearchState
from tuner.measure.limits import timeout
from tuner.measure.meters import Meters, PowerSampler, energy_figures, idle_power_w
from tuner.measure.timing import (
    DISTANT_RATIO,
    LOSING_RATIO,
    TOO_SLOW_MAX_S,
    KnownTimes,
    Window,
    is_too_slow,
)
from tuner.measure.workspace import Workspace

PAUSES_BEFORE_WINDOWS_S = (0, 0.05, 0.25)
MAX_LOSING_RUNS = 6
# Sensors are read every 20 to 100 ms, and some give the mean of the last second.
ENERGY_S = 0.2
ENERGY_AS_OBJECTIVE_S = 1.0
ENERGY_BATCH_S = 0.005
MAX_ENERGY_DEPTH = 4096
# The share of the time in which a GPU works. Below the minimum, sensor noise would dominate.
FULL_DUTY, MIN_DUTY = 0.98, 0.05


@dataclass(frozen=True)
class BuiltConfig:
    config: Config
    binary: Binary


class Rungs(Protocol):
    """A way to check and time builds. Each method raises `Refused` if the config fails."""

    queued: bool

    def renew(self, halt: Halt, always: bool) -> None:
        """Replaces the process that runs builds: always, or only if it has run many."""

    def check(self, built: BuiltConfig, halt: Halt) -> None: ...

    def measure(self, built: BuiltConfig, state: SearchState | None, halt: Halt) -> Trial:
        """Times a build that has passed `check`. The trial has figures, or is contended."""

    def sample(self, built: BuiltConfig, halt: Halt, launches: int) -> Sample:
        """Takes one sample for the gate."""

    def check_again(self, built: BuiltConfig, halt: Halt) -> None:
        """Checks one more call of a build that has passed `check`."""


class KernelRungs:
    """Checks a kernel against the reference and times it, in the worker."""

    def __init__(self, workspace: Workspace, meters: Meters) -> None:
        self._workspace = workspace
        self._meters = meters
        self._timing = timing = workspace.task.spec.timing
        self._objective = workspace.task.objective
        if self._objective and meters.power is None:
            raise InputError(
                f"{workspace.task.place}: objective: the power of {workspace.device.name} cannot "
                f"be read here, so it has no {self._objective.figure}. `fleet devices` shows what "
                "can be."
            )
        usual_s = ENERGY_AS_OBJECTIVE_S if self._objective else ENERGY_S
        self._energy_s = usual_s if timing.energy is None else timing.energy
        self._first_calls: list[Sample] = []
        self._drift = 1.0
        self._idle_w = 0.0
        self.queued = timing.mode == "queued" and not self._objective

    def renew(self, halt: Halt, always: bool) -> None:
        runner = self._workspace.runner(halt)
        if always:
            runner.close()
        else:
            runner.replace_if_full()

    def check(self, built: BuiltConfig, halt: Halt) -> None:
        self._check(built, halt)
        if self._workspace.prove_functions(built.config, built.binary, halt):
            self._check(built, halt)

    def _check(self, built: BuiltConfig, halt: Halt) -> None:
        runner = self._workspace.runner(halt, built.config)
        self._first_calls = [runner.check(built.binary, 0, call, halt) for call in (0, 1)]
        others = self._workspace.check_problems(built.config)
        for problem in others:
            runner.check(built.binary, problem, 0, halt)
        if self._workspace.backend.guard_pages:
            own = self._workspace.problems_of(built.config)
            problems = {index: own[index] for index in [0, *others]}
            check_ends(runner, built.binary, problems, halt)

    def check_again(self, built: BuiltConfig, halt: Halt) -> None:
        """Uses new inputs, in case the kernel only repeated a cached answer while timed."""
        self._workspace.runner(halt, built.config).check(built.binary, 0, 2, halt)

    def measure(self, built: BuiltConfig, state: SearchState | None, halt: Halt) -> Trial:
        known, sentinel, figures = None, None, {}
        if state and not self._objective:
            known = KnownTimes(state.sentinel_cost / 1e3, state.best_cost / 1e3)
        if known and is_too_slow(self._first_calls, known.best_s * max(1, self._drift)):
            call = min(self._first_calls, key=lambda call: call.seconds)
            window = Window(call.seconds, self._drift, samples=1, launches=1, note=call.note)
        else:
            sentinel = self._sentinel_path(state.sentinel, halt) if state and known else None
            window = self._window(built.binary.path, sentinel, known, halt)
            if self._meters.power and self._energy_s and not window.refusal:
                figures = self._energy(built.binary, window.time_s, halt)
            self.check_again(built, halt)
        if window.refusal:
            return _contended(built, window.refusal)
        # The worker is killed a little after the limit, so a launch that exceeds it may return.
        if 1e3 * window.time_s > 1e3 * (limit_s := self._workspace.limits.seconds["run"]):
            return Trial(built.config, rejection=timeout(limit_s))
        self._drift = window.drift
        return Trial(
            built.config,
            figures={TIME: 1e3 * window.time_s} | figures,
            drift=window.drift,
            samples=window.samples,
            launches=window.launches,
            objective=self._objective,
            note=window.note,
        )

    def sample(self, built: BuiltConfig, halt: Halt, launches: int) -> Sample:
        sample = self._workspace.runner(halt, built.config).sample(built.binary, launches, halt)
        if self._objective is None:
            return sample
        figures = self._energy(built.binary, sample.per_launch_s, halt)
        figures[TIME] = 1e3 * figures[ENERGY] / figures[POWER]
        cost = self._objective.cost(figures[self._objective.figure])
        return Sample(figures[WALL] / 1e3, 1, cost=cost, figures=figures, note=sample.note)

    def _sentinel_path(self, config: Config, halt: Halt) -> str:
        try:
            self._workspace.runner(halt, config)  # It may have cases of its own.
            return self._workspace.builds.binary(config, halt).path
        except Refused as refusal:
            raise good_config_failed(config, refusal.rejection) from None

    def _window(
        self, binary: str, sentinel: str | None, known: KnownTimes | None, halt: Halt
    ) -> Window:
        runner, queued = self._workspace.runner(halt), self._timing.mode == "queued"
        for pause_s in PAUSES_BEFORE_WINDOWS_S:
            time.sleep(pause_s)
            self._meters.start()
            window, usage = runner.window(binary, queued, sentinel, known, halt)
            window = replace(window, refusal=window.refusal or self._meters.refusal(*usage))
            if self._timing.contended == "admit" and 0 < window.time_s < math.inf:
                window = replace(window, refusal=None)
            if not window.refusal:
                break
        return window

    def _energy(self, binary: Binary, launch_s: float, halt: Halt) -> dict[str, float]:
        """Keeps the device busy with the kernel for a while, and reads its power."""
        device, meter = self._workspace.device, self._meters.power
        runner, batches = self._workspace.runner(halt), []
        depth = max(1, round(min(MAX_ENERGY_DEPTH, ENERGY_BATCH_S / max(launch_s, 1e-9))))
        if not device.on_host:
            runner.sample(binary, 1, halt)  # Any warm-up must be over before the reading starts.
        power = PowerSampler(meter)
        while not power.has_run_for(self._energy_s):
            batches.append(runner.sample(binary, depth, halt))
            power.poll()
        watts, wall_s = power.mean_w(), power.elapsed_s
        busy_s = sum(each.seconds for each in batches)
        # A GPU is idle while the host queues the next batch, which would lower the mean.
        if meter and batches and not device.on_host and (duty := busy_s / wall_s) < FULL_DUTY:
            if duty < MIN_DUTY:
                if self._objective:
                    raise InputError(
                        f"{self._workspace.task.place}: objective: the kernel keeps {device.name} "
                        f"busy for only {duty:.1%} of the time, too little to measure its energy. "
                        "Use a larger shape."
                    )
                return {}
            self._idle_w = self._idle_w or idle_power_w(meter)
            gaps_w = max(0, watts - self._idle_w) * (1 - duty) / duty
            watts = watts + gaps_w if self._idle_w else 0
        figures = energy_figures(watts, busy_s / max(1, depth * len(batches)) or launch_s)
        if self._objective and not figures:
            raise DeviceError(f"the power of {device.name} can no longer be read.")
        return figures | ({WALL: 1e3 * wall_s} if self._objective else {})


class ProgramRungs:
    """Checks and measures a build through its backend's `Program`, in a child process."""

    queued = False

    def __init__(self, workspace: Workspace, meters: Meters) -> None:
        task, backend = workspace.task, workspace.device.backend
        self._workspace = workspace
        self._meters = meters
        self._runs = task.spec.kernel[backend].runs
        self._timing = task.spec.timing
        self._objective = task.objective or Objective()
        self._cpu_s = 0.0
        self._tested = task.oracle(backend) is Oracle.TESTS
        options = {"part": workspace.backend.program, "source": workspace.source}
        self._child = workspace.child(HOST, **options)

    def renew(self, halt: Halt, always: bool) -> None:
        """Always replaces it, which kills anything that the last config left running."""
        self._child.close()

    def check(self, built: BuiltConfig, halt: Halt) -> None:
        if self._tested:
            for index in 0, *self._workspace.check_problems(built.config):
                self._check(built, self._workspace.shapes[index], halt)

    def check_again(self, built: BuiltConfig, halt: Halt) -> None:
        if self._tested:
            self._check(built, self._workspace.shape, halt)
        else:
            self._call("measure", built, None, halt)

    def measure(self, built: BuiltConfig, state: SearchState | None, halt: Halt) -> Trial:
        for pause_s in PAUSES_BEFORE_WINDOWS_S:
            time.sleep(pause_s)
            self._meters.start()
            self._cpu_s = 0.0
            samples = self._samples(built, state, halt)
            refusal = self._meters.refusal(self._cpu_s)
            if refusal is None or self._timing.contended == "admit":
                return Trial(
                    built.config,
                    figures=median_figures(samples),
                    samples=len(samples),
                    launches=len(samples),
                    objective=self._workspace.task.objective,
                )
        return _contended(built, refusal or ("", ""))

    def sample(self, built: BuiltConfig, halt: Halt, launches: int) -> Sample:
        """One run. The objective comes from Fleet's readings if possible, else the program's."""
        name = self._objective.figure
        meter = self._meters.power if self._timing.energy != 0 else None
        is_own = name == WALL or (meter is not None and name in (ENERGY, POWER))
        power = PowerSampler(meter)
        wanted = None if is_own else name
        run = ProgramRun(**self._call("measure", built, wanted, power.polling(halt)))
        self._cpu_s += run.cpu_s
        wall_ms = 1e3 * run.seconds
        own = energy_figures(power.mean_w(), run.seconds) | {WALL: wall_ms}
        if name not in (figures := {TIME: wall_ms} | run.figures | own):
            raise Refused(Rejection(Status.CRASH, "no figure", f"the run gave no {name}"))
        return Sample(run.seconds, 1, cost=self._objective.cost(figures[name]), figures=figures)

    def _samples(self, built: BuiltConfig, state: SearchState | None, halt: Halt) -> list[Sample]:
        """The runs of a trial. Slow first runs, as with cold caches, are left out.

        A config that is far slower than the best runs at least twice, and more if that is quick.
        """
        timed = state is not None and self._objective.figure in (TIME, WALL)
        far = DISTANT_RATIO * state.best_cost if state and timed else math.inf
        samples = [self.sample(built, halt, 1)]
        while (least := min(each.score for each in samples)) > far:
            spent_s = sum(each.seconds for each in samples)
            if len(samples) >= (MAX_LOSING_RUNS if spent_s < TOO_SLOW_MAX_S else 2):
                return samples
            sample = self.sample(built, halt, 1)
            samples = [sample] if LOSING_RATIO * sample.score < least else [*samples, sample]
        return samples + [self.sample(built, halt, 1) for _ in range(self._runs - len(samples))]

    def _check(self, built: BuiltConfig, shape: Shape, halt: Halt) -> None:
        self._call("check", built, self._workspace.task.sizes(shape), halt)

    def _call(self, step: str, built: BuiltConfig, argument: object, halt: Halt) -> Any:
        limit_s = self._workspace.limits.seconds["run"]
        try:
            arguments = [built.binary.path, built.config, argument]
            return self._child.call("forward", halt, limit_s, step=step, arguments=arguments)
        except ChildTimeout:
            raise Refused(timeout(limit_s, f"the {step} step")) from None
        except ChildDied as death:
            detail = f"{step} ended its process with {death.how}"
            raise Refused(Rejection(Status.CRASH, detail, detail, death.stderr)) from None


def _contended(built: BuiltConfig, refusal: Sequence[str]) -> Trial:
    cause, detail = refusal
    return Trial(built.config, rejection=Rejection(Status.CONTENDED, cause, detail))
