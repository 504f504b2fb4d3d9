"""The task's own benchmark, which a winner must not lose to the baseline."""

import math
import re
import shlex
from contextlib import closing
from statistics import median

from tuner.config import Config, label_of, macro_of
from tuner.errors import InputError
from tuner.measure.child import Child, Died, Halt, Overran
from tuner.measure.rig import Rig
from tuner.task.spec import BenchmarkSpec

Built = tuple[Config, str]
"""A config, and the path of its binary."""


class _NoFigure(Exception):
    pass


class FullBenchmark:
    def __init__(self, spec: BenchmarkSpec, rig: Rig) -> None:
        self._spec = spec
        self._shape = rig.shape
        self._place = rig.task.place
        self._knobs = rig.task.knobs(rig.device.backend)
        options = {"folder": str(rig.folder), "limit_s": spec.limit}
        hosted = "tuner.measure.command:Command"
        self._child = Child(hosted, options, rig.device.cores, rig.folder.parent)

    def objection(self, challenger: Built, baseline: Built, halt: Halt) -> str | None:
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
                return f"{label_of(challenger[0])} failed the full benchmark: {failure}"
        if (loss := median(ratios) - 1) > self._spec.margin:
            return f"{label_of(challenger[0])} lost the full benchmark by {loss:.0%}"
        return None

    def _baseline_cost(self, baseline: Built, halt: Halt) -> float:
        try:
            return self._cost(baseline, halt)
        except _NoFigure as failure:
            raise InputError(
                f"{self._place}: benchmark: with the baseline, {failure}. Mend the command."
            ) from None

    def _cost(self, built: Built, halt: Halt) -> float:
        config, binary = built
        macros = {name: macro_of(value) for name, value in config.items()}
        sizes = {name: str(size) for name, size in self._shape.items()}
        names = dict.fromkeys(self._knobs, "") | macros | sizes
        names["FLEET_BINARY"] = binary
        names["FLEET_FLAGS"] = shlex.join(f"-D{name}={text}" for name, text in macros.items())
        words = [
            re.sub(r"(?<!\$)\{(\w+)\}", lambda found: names.get(found[1], found[0]), word)
            for word in self._spec.command
        ]
        try:
            done = self._child.call("run", halt, words=words, environment=names)
        except Overran:
            raise _NoFigure(f"it ran past benchmark.limit, {self._spec.limit:g} s") from None
        except Died as death:
            raise _NoFigure(f"it ended its parent with {death.how}") from None
        last = done["output"].strip().rpartition("\n")[2][:200]
        if done["status"]:
            raise _NoFigure(f"it ended with status {done['status']} ({last or 'no output'})")
        if self._spec.pattern is None:
            return float(done["seconds"])
        try:
            figure = float(re.findall(self._spec.pattern, done["output"])[-1])
        except (IndexError, ValueError):
            figure = math.nan
        if not 0 < figure < math.inf:
            raise _NoFigure(f"the pattern found no positive number ({last or 'no output'})")
        return figure if self._spec.better == "lower" else 1 / figure
