"""The task's own benchmark, which a winner must not lose to the baseline."""

import math
import re
from contextlib import closing
from statistics import median

from tuner.backends.command.process import CommandResult, expand, variables_of
from tuner.core.config import label_of
from tuner.core.errors import InputError
from tuner.isolate.child import ChildDied, ChildTimeout, Halt
from tuner.measure.instrument import BuiltConfig
from tuner.measure.workspace import Workspace
from tuner.task.spec import BenchmarkSpec


class _NoFigure(Exception):
    pass


class FullBenchmark:
    def __init__(self, spec: BenchmarkSpec, workspace: Workspace) -> None:
        self._spec = spec
        self._workspace = workspace
        self._place = workspace.task.place
        self._child = workspace.child(
            "tuner.backends.command.process:CommandHost", {"limit_s": spec.limit}
        )

    def failure(self, challenger: BuiltConfig, baseline: BuiltConfig, halt: Halt) -> str | None:
        """Why the challenger may not win, if it may not."""
        ratios = []
        with closing(self._child):
            try:
                for pair in range(self._spec.pairs):
                    if pair % 2:
                        new, old = self._cost(challenger, halt), self._baseline_cost(baseline, halt)
                    else:
                        old, new = self._baseline_cost(baseline, halt), self._cost(challenger, halt)
                    ratios.append(new / old)
            except _NoFigure as failure:
                return f"{label_of(challenger.config)} failed the full benchmark: {failure}"
        if (loss := median(ratios) - 1) > self._spec.margin:
            return f"{label_of(challenger.config)} lost the full benchmark by {loss:.0%}"
        return None

    def _baseline_cost(self, baseline: BuiltConfig, halt: Halt) -> float:
        try:
            return self._cost(baseline, halt)
        except _NoFigure as failure:
            raise InputError(
                f"{self._place}: benchmark: with the baseline, {failure}. Mend the command."
            ) from None

    def _cost(self, built: BuiltConfig, halt: Halt) -> float:
        config, binary = built.config, built.binary.path
        variables = variables_of(config, self._workspace.source.variables) | {
            "FLEET_BINARY": binary
        }
        words, folder = expand(self._spec.command, variables), str(self._workspace.folder)
        try:
            done = CommandResult(
                **self._child.call("run", halt, words=words, folder=folder, variables=variables)
            )
        except ChildTimeout:
            raise _NoFigure(f"it ran past benchmark.limit, {self._spec.limit:g} s") from None
        except ChildDied as death:
            raise _NoFigure(f"it ended its parent with {death.how}") from None
        if done.status:
            raise _NoFigure(f"it ended with {done.how} ({done.last_line})")
        if self._spec.pattern is None:
            return done.seconds
        try:
            figure = float(re.findall(self._spec.pattern, f"{done.err}\n{done.out}")[-1])
        except (IndexError, ValueError):
            figure = math.nan
        if not 0 < figure < math.inf:
            raise _NoFigure(f"the pattern found no positive number ({done.last_line})")
        return figure if self._spec.better == "lower" else 1 / figure
