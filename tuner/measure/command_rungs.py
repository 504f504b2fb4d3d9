"""Checks and measures a build with the task's own commands."""

import time
from collections.abc import Callable

from tuner.backends import COMMAND
from tuner.backends.base import Binary, Refused, Sample
from tuner.backends.command.figures import figures_of
from tuner.backends.command.process import CommandResult
from tuner.backends.command.words import expand, variables_of
from tuner.core.config import Config, Shape, label_of
from tuner.core.objective import TIME, WALL, Objective
from tuner.core.trial import Rejection, Status, Trial
from tuner.isolate.child import Died, Halt, Overran
from tuner.measure.gate import median_figures
from tuner.measure.gauges import PAUSES_BEFORE_WINDOWS_S, Gauges, PowerTap, energy_figures
from tuner.measure.instrument import SearchState
from tuner.measure.limits import timeout
from tuner.measure.rungs import Built
from tuner.measure.timing import DISTANT_RATIO
from tuner.measure.workspace import Workspace

REPEATS = 3
MAX_DIAGNOSTIC = 4000


class CommandRungs:
    queued = False

    def __init__(self, workspace: Workspace, gauges: Gauges) -> None:
        self._workspace = workspace
        self._gauges = gauges
        self._spec = workspace.task.spec.kernel[COMMAND]
        self._timing = workspace.task.spec.timing
        self._objective = workspace.task.objective or Objective()
        self._cpu_s = 0.0
        self._tested = "check" in workspace.source.commands

    def renew(self, halt: Halt, always: bool) -> None:
        """Always, so that nothing that one config's commands left running outlives them."""
        self._workspace.commands.close()

    def check(self, built: Built, halt: Halt) -> None:
        if self._tested:
            for place in 0, *self._workspace.check_problems(built.config):
                self._run("check", built, self._workspace.shapes[place], halt)

    def check_again(self, built: Built, halt: Halt) -> None:
        self._run("check" if self._tested else "measure", built, self._workspace.shape, halt)

    def measure(
        self,
        built: Built,
        standing: SearchState | None,
        binary_of: Callable[[Config], Binary],
        halt: Halt,
    ) -> Trial:
        for pause_s in PAUSES_BEFORE_WINDOWS_S:
            time.sleep(pause_s)
            self._gauges.start()
            self._cpu_s, samples = 0.0, []
            for _ in range(self._spec.repeats or REPEATS):
                samples.append(self.sample(built, halt, 1))
                # The first run may have been slow only for being the first.
                far = (
                    standing and min(s.score for s in samples) > DISTANT_RATIO * standing.best_cost
                )
                if far and len(samples) > 1 and self._objective.figure in (TIME, WALL):
                    break
            refusal = self._gauges.refusal(self._cpu_s)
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

    def sample(self, built: Built, halt: Halt, launches: int) -> Sample:
        tap = PowerTap(None if self._timing.energy == 0 else self._gauges.power)
        done = self._run("measure", built, self._workspace.shape, tap.looking(halt))
        self._cpu_s += done.cpu_s
        name, pattern = self._objective.figure, self._spec.pattern
        own = energy_figures(tap.mean_w(), done.seconds) | {WALL: 1e3 * done.seconds}
        # What is ranked comes from one source: the wall time never stands in for a missing word.
        printed = figures_of(done, pattern, TIME if name in own else name)
        if pattern is not None and not printed:
            raise _no_figure(f"the pattern found no number ({done.last_line})", done)
        if name not in printed | own:
            given = f"only {', '.join(printed)}" if printed else done.last_line
            remedy = "Print it as JSON, or give a pattern"
            remedy += f'; or time the whole command with [objective] figure = "{WALL}"' * (
                name == TIME
            )
            raise _no_figure(f"measure printed no {name} ({given}). {remedy}.", done)
        figures = {TIME: own[WALL]} | printed | own
        if figures[TIME] <= 0:
            raise _no_figure(f"measure printed a {TIME} of {figures[TIME]:g}", done)
        return Sample(done.seconds, 1, cost=self._objective.cost(figures[name]), figures=figures)

    def _run(self, step: str, built: Built, shape: Shape, halt: Halt) -> CommandResult:
        workspace, folder = self._workspace, built.binary.path
        sizes = {name: str(size) for name, size in workspace.task.sizes(shape).items()}
        variables = variables_of(built.config, workspace.source.variables | sizes)
        words = expand(workspace.source.commands[step], variables)
        try:
            done = CommandResult(
                **workspace.commands.call(
                    "run", halt, words=words, folder=folder, variables=variables
                )
            )
        except Overran:
            raise Refused(timeout(workspace.limits.seconds["run"], f"the {step} command")) from None
        except Died as death:
            detail = f"{step} ended its parent with {death.how}"
            raise Refused(Rejection(Status.CRASH, detail, detail)) from None
        if done.status:
            wrong = step == "check" and done.status > 0
            at = f"at {label_of(shape)}: " * bool(shape)
            cause = f"{step} ended with {done.how}"
            detail, output = f"{at}{cause}: {done.last_line}", done.output[-MAX_DIAGNOSTIC:]
            raise Refused(Rejection(Status.WRONG if wrong else Status.CRASH, cause, detail, output))
        return done


def _no_figure(detail: str, done: CommandResult) -> Refused:
    return Refused(Rejection(Status.CRASH, "no figure", detail, done.output[-MAX_DIAGNOSTIC:]))
