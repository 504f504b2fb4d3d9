"""Checks and measures a build through its backend's `Program`, in a child process."""

import os
import pkgutil
import time
from collections.abc import Callable
from typing import Any

from tuner.backends.base import Binary, ProgramRun, Sample, Source
from tuner.core.config import Config, Shape
from tuner.core.objective import ENERGY, POWER, TIME, WALL, Objective
from tuner.core.trial import Oracle, Refused, Rejection, Status, Trial
from tuner.isolate.child import ChildDied, ChildTimeout, Halt
from tuner.isolate.serve import Limit
from tuner.measure.gate import median_figures
from tuner.measure.instrument import BuiltConfig, SearchState
from tuner.measure.limits import timeout
from tuner.measure.meters import PAUSES_BEFORE_WINDOWS_S, Meters, PowerSampler, energy_figures
from tuner.measure.timing import DISTANT_RATIO
from tuner.measure.workspace import Workspace


class ProgramHost:
    """The object that the child process hosts. Each call has the run limit."""

    def __init__(self, limit: Limit, program: str, source: dict[str, Any], limit_s: float) -> None:
        os.chdir(source["folder"])
        self._program = pkgutil.resolve_name(program)(Source(**source))
        self._limit = limit
        self._limit_s = limit_s

    def call(self, step: str, arguments: list[Any]) -> Any:
        self._limit(self._limit_s)
        return getattr(self._program, step)(*arguments)


class ProgramRungs:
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
        options = {"program": workspace.backend.program, "limit_s": task.spec.limits.run}
        self._child = workspace.child(
            f"{__name__}:ProgramHost", options | {"source": workspace.source}
        )

    def renew(self, halt: Halt, always: bool) -> None:
        """Always, so that nothing that one config left running outlives it."""
        self._child.close()

    def check(self, built: BuiltConfig, halt: Halt) -> None:
        if self._tested:
            for place in 0, *self._workspace.check_problems(built.config):
                self._check(built, self._workspace.shapes[place], halt)

    def check_again(self, built: BuiltConfig, halt: Halt) -> None:
        if self._tested:
            self._check(built, self._workspace.shape, halt)
        else:
            self._call("measure", built, None, halt)

    def measure(
        self,
        built: BuiltConfig,
        state: SearchState | None,
        binary_of: Callable[[Config], Binary],
        halt: Halt,
    ) -> Trial:
        for pause_s in PAUSES_BEFORE_WINDOWS_S:
            time.sleep(pause_s)
            self._meters.start()
            self._cpu_s, samples = 0.0, []
            for _ in range(self._runs):
                samples.append(self.sample(built, halt, 1))
                # The first run may have been slow only for being the first.
                far = state and min(s.score for s in samples) > DISTANT_RATIO * state.best_cost
                if far and len(samples) > 1 and self._objective.figure in (TIME, WALL):
                    break
            refusal = self._meters.refusal(self._cpu_s)
            if refusal is None or self._timing.contended == "admit":
                return Trial(
                    built.config,
                    figures=median_figures(samples),
                    samples=len(samples),
                    launches=len(samples),
                    objective=self._workspace.task.objective,
                )
        cause, detail = refusal or ("", "")
        return Trial(built.config, rejection=Rejection(Status.CONTENDED, cause, detail))

    def sample(self, built: BuiltConfig, halt: Halt, launches: int) -> Sample:
        """The objective has one source: Fleet's own readings, or else the program's report."""
        name, meter = (
            self._objective.figure,
            self._meters.power if self._timing.energy != 0 else None,
        )
        is_own = name == WALL or (meter is not None and name in (ENERGY, POWER))
        power = PowerSampler(meter)
        run = ProgramRun(
            **self._call("measure", built, None if is_own else name, power.looking(halt))
        )
        self._cpu_s += run.cpu_s
        wall_ms = 1e3 * run.seconds
        own = energy_figures(power.mean_w(), run.seconds) | {WALL: wall_ms}
        if name not in (figures := {TIME: wall_ms} | run.figures | own):
            raise Refused(Rejection(Status.CRASH, "no figure", f"the run gave no {name}"))
        return Sample(run.seconds, 1, cost=self._objective.cost(figures[name]), figures=figures)

    def _check(self, built: BuiltConfig, shape: Shape, halt: Halt) -> None:
        self._call("check", built, self._workspace.task.sizes(shape), halt)

    def _call(self, step: str, built: BuiltConfig, argument: object, halt: Halt) -> Any:
        try:
            arguments = [built.binary.path, built.config, argument]
            return self._child.call("call", halt, step=step, arguments=arguments)
        except ChildTimeout:
            limit_s = self._workspace.limits.seconds["run"]
            raise Refused(timeout(limit_s, f"the {step} step")) from None
        except ChildDied as death:
            detail = f"{step} ended its process with {death.how}"
            raise Refused(Rejection(Status.CRASH, detail, detail, death.stderr)) from None
