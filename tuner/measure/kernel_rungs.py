"""Checks a kernel against the reference and times it, in the worker."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from tuner.backends.base import Binary, Sample
from tuner.core.config import Config
from tuner.core.errors import DeviceError, InputError
from tuner.core.objective import ENERGY, POWER, TIME, WALL
from tuner.core.trial import Rejection, Status, Trial
from tuner.isolate.child import Halt
from tuner.measure.instrument import BuiltConfig, SearchState
from tuner.measure.limits import timeout
from tuner.measure.meters import (
    COUNTER_PATIENCE_S,
    PAUSES_BEFORE_WINDOWS_S,
    Meters,
    PowerSampler,
    energy_figures,
    idle_power_w,
    working_power_w,
)
from tuner.measure.timing import KnownTimes, Window, is_too_slow
from tuner.measure.workspace import Workspace

# Sensors are read every 20 to 100 ms, and some give the mean of the last second.
ENERGY_S = 0.2
ENERGY_AS_OBJECTIVE_S = 1.0
ENERGY_BATCH_S = 0.005
MAX_ENERGY_DEPTH = 4096
# The part of the time that a GPU works. Under the minimum, a sensor's noise would be the result.
FULL_DUTY, MIN_DUTY = 0.98, 0.05


class KernelRungs:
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
        self._last_call = Sample(0, 1)
        self._drift = 1.0
        self._idle_w = 0.0
        self.queued = timing.mode == "queued" and not self._objective

    def renew(self, halt: Halt, always: bool) -> None:
        runner = self._workspace.runner(halt)
        runner.close() if always else runner.replace_if_full()

    def check(self, built: BuiltConfig, halt: Halt) -> None:
        runner = self._workspace.runner(halt)
        runner.check(built.binary, 0, 0, halt)
        self._last_call = runner.check(built.binary, 0, 1, halt)
        for problem in self._workspace.check_problems(built.config):
            runner.check(built.binary, problem, 0, halt)

    def check_again(self, built: BuiltConfig, halt: Halt) -> None:
        """On inputs that it has never seen: it may have been timed repeating an old answer."""
        self._workspace.runner(halt).check(built.binary, 0, 2, halt)

    def measure(
        self,
        built: BuiltConfig,
        state: SearchState | None,
        binary_of: Callable[[Config], Binary],
        halt: Halt,
    ) -> Trial:
        known, sentinel, figures = None, None, {}
        if state and not self._objective:
            known = KnownTimes(state.sentinel_cost / 1e3, state.best_cost / 1e3)
        if known and is_too_slow(
            self._last_call, replace(known, best_s=known.best_s * self._drift)
        ):
            call = self._last_call
            window = Window(call.seconds, self._drift, samples=1, launches=1, note=call.note)
        else:
            sentinel = binary_of(state.sentinel) if state and known else None
            window = self._window(built.binary, sentinel, known, halt)
            if self._meters.power and self._energy_s and not window.refusal:
                figures = self._energy(built.binary, window.time_s, halt)
            self.check_again(built, halt)
        if window.refusal:
            cause, detail = window.refusal
            return Trial(built.config, rejection=Rejection(Status.CONTENDED, cause, detail))
        # The worker is killed only some way past the limit, so a launch may come back late.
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
        sample = self._workspace.runner(halt).sample(built.binary, launches, halt)
        if self._objective is None:
            return sample
        figures = self._energy(built.binary, sample.per_launch_s, halt)
        figures[TIME] = 1e3 * figures[ENERGY] / figures[POWER]
        cost = self._objective.cost(figures[self._objective.figure])
        return Sample(figures[WALL] / 1e3, 1, cost=cost, figures=figures, note=sample.note)

    def _window(
        self, binary: Binary, sentinel: Binary | None, known: KnownTimes | None, halt: Halt
    ) -> Window:
        runner, queued = self._workspace.runner(halt), self._timing.mode == "queued"
        for pause_s in PAUSES_BEFORE_WINDOWS_S:
            time.sleep(pause_s)
            self._meters.start()
            window, busy_s = runner.window(binary, queued, sentinel, known, halt)
            window = replace(window, refusal=window.refusal or self._meters.refusal(busy_s))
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
        while power.elapsed_s < self._energy_s + COUNTER_PATIENCE_S * power.awaits_a_step:
            batches.append(runner.sample(binary, depth, halt))
            power.look()
        watts, wall_s, busy_s = (
            power.mean_w(),
            power.elapsed_s,
            sum(each.seconds for each in batches),
        )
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
            watts = working_power_w(watts, self._idle_w, duty) if self._idle_w else 0
        figures = energy_figures(watts, busy_s / max(1, depth * len(batches)) or launch_s)
        if self._objective and not figures:
            raise DeviceError(f"the power of {device.name} can no longer be read.")
        return figures | ({WALL: 1e3 * wall_s} if self._objective else {})
