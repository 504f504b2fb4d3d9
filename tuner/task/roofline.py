"""The roofline model: a lower bound on a task's time, and a score that ranks its configs."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random

from tuner.core.config import Config, Shape
from tuner.core.errors import InputError
from tuner.core.types import TYPE_BYTES
from tuner.space.bounds import Spans
from tuner.space.expression import Expression, Scope, Undefined, shared_expression
from tuner.space.space import QUICK, Space, TooSparse
from tuner.space.structure import Bound
from tuner.task.spec import TaskSpec
from tuner.task.task import Task

# A measured peak is one reading on a noisy machine, and the truth may be a little higher.
MEASURED_SLACK = 1.1
MAX_LISTED = 20_000
SAMPLE = 2_000
MAX_MOVES = 64

Score = Callable[[Config], float | None]


@dataclass(frozen=True)
class Peaks:
    """`gflops` is float32's rate, or if it was set `for_any_type`, that of all but `by_type`'s."""

    gflops: float
    gbytes_per_s: float
    measured: bool = True
    by_type: dict[str, float] = field(default_factory=dict)
    for_any_type: bool = True

    def __post_init__(self) -> None:
        if not all(
            1e-6 <= peak <= 1e12
            for peak in (self.gflops, self.gbytes_per_s, *self.by_type.values())
        ):
            raise ValueError("a peak is a positive number")

    def with_earlier(self, earlier: "Peaks | None") -> "Peaks":
        """The higher of two measurements: a busy machine or a poor compiler only lowers one."""
        if earlier is None:
            return self
        if not earlier.measured:
            return replace(self, by_type=earlier.by_type)
        gflops = max(self.gflops, earlier.gflops)
        return replace(
            earlier, gflops=gflops, gbytes_per_s=max(self.gbytes_per_s, earlier.gbytes_per_s)
        )

    def gflops_of(self, type_name: str) -> float:
        """Infinity where it is unknown. Matrix units make float32's measured rate no bound."""
        if type_name in self.by_type:
            return self.by_type[type_name]
        applies = TYPE_BYTES[type_name] >= 4 or (self.for_any_type and not self.measured)
        return self.gflops if applies else math.inf


@dataclass(frozen=True)
class Roof:
    """A bound on a time. `share` is bound / time. A `suspect` time is below the bound."""

    bound_ms: float
    by: str
    share: float
    suspect: bool


class Roofline:
    """A task's flops and bytes at one shape.

    The task's own are the minimum for any kernel, so they bound its time. Those of a kernel table
    may include waste that a cache could hide, so they only rank configs.
    """

    def __init__(self, task: Task, backend: str, shape: Shape) -> None:
        spec, kernel = task.spec, task.spec.kernel[backend]
        self._sizes = task.sizes(shape)
        self._type = _narrowest_input(spec, task.types(shape))
        self._is_warm = spec.timing.cache == "warm"
        knobs = {name for each in spec.kernel for name in task.knobs(each)}
        names = *sorted(knobs), *self._sizes

        def compiled(key: str, text: str | None) -> Expression | None:
            return None if text is None else shared_expression(text, names, f"{task.place}: {key}")

        self._flops, self._bytes = compiled("flops", spec.flops), compiled("bytes", spec.bytes)
        self._ranking = (
            compiled(f"kernel.{backend}.flops", kernel.flops) or self._flops,
            compiled(f"kernel.{backend}.bytes", kernel.bytes) or self._bytes,
        )
        self.scores = self._ranking[1] is not None
        self.names = {name for each in self._ranking if each for name in each.names}

    def validate(self, config: Config) -> None:
        for expression in filter(None, [self._flops, self._bytes, *self._ranking]):
            with suppress(KeyError, Undefined):
                if isinstance(value := expression({**self._sizes, **config}), str) or value < 0:
                    raise InputError(
                        f"{expression.place}: {expression.text!r} is {value!r}, but should be a "
                        "number from 0 up."
                    )

    def flops(self, config: Config) -> float | None:
        return None if self._flops is None else self._value(self._flops, config)

    def roof(self, config: Config, time_ms: float | None, peaks: Peaks | None) -> Roof | None:
        """The bound on a config's time. With warm caches, only arithmetic bounds it."""
        if peaks is None or self._bytes is None or not time_ms:
            return None
        traffic, rates = None if self._is_warm else self._bytes, self._rates(peaks)
        times = self._times_ms(self._flops, traffic, config, rates)
        if times is None or not (bound_ms := max(times)):
            return None
        share, slack = bound_ms / time_ms, MEASURED_SLACK if peaks.measured else 1
        return Roof(bound_ms, "compute" if times[0] >= times[1] else "memory", share, share > slack)

    def bound(self, peaks: Peaks) -> Bound:
        slack = MEASURED_SLACK if peaks.measured else 1
        terms = zip(
            [self._flops, None if self._is_warm else self._bytes], self._rates(peaks), strict=True
        )
        return Bound([(each, slack * peak * 1e6) for each, peak in terms if each])

    def score_ms(self, config: Config, peaks: Peaks) -> float | None:
        """The predicted time, or None if an expression has no value for this config."""
        rates = peaks.by_type.get(self._type, peaks.gflops), peaks.gbytes_per_s
        times = self._times_ms(*self._ranking, config, rates) if self.scores else None
        return None if times is None else max(times)

    def _rates(self, peaks: Peaks) -> tuple[float, float]:
        return peaks.gflops_of(self._type), peaks.gbytes_per_s

    def _times_ms(
        self,
        flops: Expression | None,
        traffic: Expression | None,
        config: Config,
        rates: tuple[float, float],
    ) -> tuple[float, float] | None:
        work, moved = (self._value(each, config) if each else 0 for each in (flops, traffic))
        if work is None or moved is None:
            return None
        return work / rates[0] / 1e6, moved / rates[1] / 1e6

    def _value(self, expression: Expression, config: Config) -> float | None:
        with suppress(KeyError, InputError):
            value = expression({**self._sizes, **config})
            if not isinstance(value, str) and 0 <= value < math.inf:
                return float(value)
        return None


def _narrowest_input(spec: TaskSpec, types: Mapping[str, str]) -> str:
    """The type whose rate bounds a kernel. Bytes and structs, as of quantised weights, are int8."""
    inputs = (types.get(a.type, a.type) for a in spec.args if a.shape and a.role in ("in", "inout"))
    names = (
        "int8" if name == "uint8" or name not in TYPE_BYTES else name
        for name in inputs
        if name != "bool"
    )
    return min(names, key=TYPE_BYTES.__getitem__, default="float32")


class Shortlist:
    """A rule that keeps the best-scored share of a space, with all ties and all unscored."""

    place = "keep_fraction"

    def __init__(self, space: Space, score: Score, names: set[str], fraction: float) -> None:
        self._score = score
        self.names = names
        scores = sorted(each for each in map(score, _population(space)) if each is not None)
        # Rounded, since 0.07 * 100 is a little over 7.
        kept = max(1, math.ceil(round(fraction * len(scores), 9)))
        self._cutoff = scores[kept - 1] if scores else math.inf
        self.text = f"score <= {self._cutoff:g}"
        self.reason = f"not among the best-scored {fraction:.0%}"

    def holds(self, scope: Scope, inactive: bool = True) -> bool:
        score = self._score(dict(scope))
        return score is None or score <= self._cutoff

    def truth(self, spans: Spans) -> None:
        return None


def best_scored(space: Space, score: Score, default: Config) -> Config:
    """The best-scored config, preferring those near `default`. `default` if it has no score."""

    def rank(config: Config) -> tuple[float, int]:
        found = score(config)
        changes = sum(default.get(name, value) != value for name, value in config.items())
        return math.inf if found is None else found, changes

    if score(default) is None:
        return default
    best = min([default, *_population(space)], key=rank)
    while True:
        moves = (
            space.fitted(default | best | {name: values[index]})
            for name, values in space.knobs.items()
            for index in range(0, len(values), math.ceil(len(values) / MAX_MOVES))
        )
        if (better := min([best, *filter(space.__contains__, moves)], key=rank)) is best:
            return best
        best = better


def _population(space: Space) -> list[Config]:
    """Every config of a small space, or a sample of a large one that is the same on every box."""
    with suppress(TooSparse):
        if len(every := list(islice(space.walk(patience=QUICK), MAX_LISTED + 1))) <= MAX_LISTED:
            return every
    rng = Random(0)
    return list(islice(iter(lambda: space.find(rng, bool, draws=200), None), SAMPLE))
