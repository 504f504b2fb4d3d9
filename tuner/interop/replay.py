"""A recording as a task, and as an instrument that replays its times, failures and costs.

The baseline is the first config that works, with each knob's values in rising order. The real gate
runs, on launch times that are drawn from the recorded ones and centred on the recorded time.
Recordings with the same kernel name, knobs and problem size are one task.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from random import Random
from statistics import median

from tuner.backends.base import Sample
from tuner.core.backends import RECORDED
from tuner.core.config import Config, Shape, Value, digest_of, key_of
from tuner.core.objective import TIME
from tuner.core.trial import Trial, Winner
from tuner.interop.formats.results import Measurement, Recording
from tuner.isolate.child import Halt
from tuner.measure.gate import BASELINE, compare_contenders
from tuner.measure.instrument import GateInput, SearchState, winner_of
from tuner.space.listed import ListedSpace
from tuner.task.parse import parse_spec
from tuner.task.spec import MAX_NAME
from tuner.task.task import Task

MIN_TRIAL_S = 0.001
UNNAMED = "recording"


class RecordedKernel:
    """A recording as a task. `digest` covers its name, knobs and problem size, but no times."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.digest = digest_of(RECORDED, recording.kernel, recording.knobs, recording.problem_size)
        printable = "".join(c if c.isprintable() else "?" for c in recording.kernel)
        self.name = printable[: MAX_NAME - 10] or UNNAMED
        self.shape = recording.shape

    @cached_property
    def space(self) -> ListedSpace:
        """The recorded configs. Another device's recording of the task may have others."""
        configs = (measurement.config for measurement in self.recording.measurements)
        return ListedSpace(self.recording.knobs, configs, self.shape)

    @cached_property
    def optimum_ms(self) -> float:
        """The best recorded time, for scoring a finished search."""
        return min(filter(None, (each.time_ms for each in self._by_places.values())), default=0)

    def task(self, name: str) -> Task:
        recording = self.recording
        return recorded_task(name, [self.shape], recording.knobs, self.digest, recording.path)

    def has(self, shape: Shape) -> bool:
        """A recording stands for any shape of its task."""
        return True

    def at(self, shape: Shape) -> "RecordedKernel":
        return self

    @property
    def shapes_with_calls(self) -> list[tuple[Shape, float]]:
        return [(self.shape, 1.0)]

    def search_key(self, name: str, shape: Shape) -> str:
        return digest_of(name, self.digest, self.recording.device, self.recording.digest)

    def measurement(self, config: Config) -> Measurement:
        return self._by_places[self.space.places(config)]

    @cached_property
    def _by_places(self) -> dict[object, Measurement]:
        """Each config's measurement. If a config was recorded twice, the later one counts."""
        return {self.space.places(each.config): each for each in self.recording.measurements}


def recorded_task(
    name: str, shapes: list[Shape], knobs: Mapping[str, list[Value]], digest: str, place: str
) -> Task:
    spec = {
        "name": name,
        "reference": "",
        "shapes": shapes,
        "args": [],
        "knobs": knobs,
        "kernel": {RECORDED: {"source": digest}},
    }
    return Task(parse_spec(spec, place), {}, place)


class Replay:
    """The `Instrument` of a recording. `spend` lets the given recorded seconds pass."""

    ahead = 1
    terms = ""

    def __init__(self, kernel: RecordedKernel, spend: Callable[[float, Halt], None]) -> None:
        self._kernel = kernel
        self._spend = spend

    def still_valid(self, trial: Trial) -> bool:
        return True

    def prepare(self, configs: Sequence[Config], halt: Halt) -> None:
        """Does nothing. The recorded tuner built one config at a time, so a trial includes that."""

    def is_prepared(self, config: Config) -> bool:
        return True

    def evaluate(self, config: Config, state: SearchState | None, halt: Halt) -> Trial:
        found = self._kernel.measurement(config)
        self._spend(max(MIN_TRIAL_S, sum(found.rung_costs_s.values())), halt)
        trial = partial(Trial, config, rung_costs_s=found.rung_costs_s)
        if found.time_ms is None:
            return trial(rejection=found.rejection)
        launches = max(1, len(found.runs_ms))
        return trial(figures={TIME: found.time_ms}, samples=launches, launches=launches)

    def recheck(self, config: Config, halt: Halt) -> None:
        """Does nothing. A recording has no outputs to check."""

    def gate(self, gate_input: GateInput, time_left_s: float, halt: Halt) -> Winner | Trial:
        """Runs the real gate on launches drawn from the recorded ones. Times stay as recorded."""
        configs = [gate_input.baseline, *gate_input.finalists]
        contenders = list(map(self._kernel.measurement, configs))
        for failed in (each for each in contenders if each.time_ms is None):
            return self.evaluate(failed.config, None, halt)
        rng, spent_s = Random(key_of(configs)), 0.0

        def sample(runs_s: list[float], launches: int) -> Sample:
            nonlocal spent_s
            seconds = launches * rng.choice(runs_s)
            spent_s += seconds
            return Sample(seconds, launches)

        samplers = [partial(sample, _centred_runs_s(contender)) for contender in contenders]
        incumbent = gate_input.incumbent_index(configs)
        found = compare_contenders(samplers, incumbent, True, rng, lambda: spent_s, time_left_s)
        self._spend(spent_s, halt)
        times_ms = [contender.time_ms or 0 for contender in contenders]
        return winner_of(gate_input, configs, found, (found.proven or [BASELINE])[0], times_ms)


def _centred_runs_s(measurement: Measurement) -> list[float]:
    """The runs, scaled so that their median (which the gate compares) is the recorded mean."""
    runs = measurement.runs_ms or [1]
    scale = (measurement.time_ms or 0) / median(runs) / 1e3
    return [scale * run for run in runs]
