"""The gate's statistics: interleaved rounds, and intervals that assume nothing about the noise.

Each round times every contender once, in a new random order. Two contenders are compared by the
median of their ratios within rounds, with the sign test's exact interval around it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from statistics import median

from tuner.backends.base import Sample
from tuner.measure.timing import MIN_CPU_SHARE, Sampler, batch_depth, cpu_share, spin

FALSE_WIN_RATE = 0.01
# Two copies of one program can differ this much, every time, by where they lie in memory.
MIN_SPEEDUP = 1.01
CHECKPOINTS = (14, 24, 48, 96, 192, 384)
GATE_BATCH_S = 0.002
RANKING_S = 1.5
MIN_TIME_LIMIT_S = 10.0
BASELINE = 0


@dataclass(frozen=True)
class Ratio:
    """How many times better one contender is than another. Only a ratio over `least` counts."""

    value: float
    low: float
    high: float
    least: float = MIN_SPEEDUP

    @property
    def proven(self) -> bool:
        return self.low > self.least

    @property
    def refuted(self) -> bool:
        return not self.proven and self.high < self.least**2


@dataclass(frozen=True)
class GateResult:
    """The comparison of the contenders. `proven` lists those that beat the baseline, best first.

    `figures` has each contender's medians, if its samples have figures. `note` is from the samples.
    """

    proven: list[int]
    speedups: list[Ratio]
    times_s: list[float]
    rounds: int
    contended: bool
    figures: list[dict[str, float]]
    note: str = ""


def median_interval(values: Sequence[float], risk: float) -> tuple[float, float]:
    """Bounds on the true median, each wrong with a chance of at most `risk`."""
    ordered, n = sorted(values), len(values)
    outside, tail = -1, 0
    while outside < n // 2 and (tail := tail + math.comb(n, outside + 1)) <= risk * 2**n:
        outside += 1
    return (ordered[outside], ordered[n - 1 - outside]) if outside >= 0 else (0.0, math.inf)


class _Rounds:
    def __init__(
        self, samplers: Sequence[Sampler], queued: bool, rng: Random, least: float
    ) -> None:
        self._least = least
        self._samplers = samplers
        self._rng = rng
        self._depths = [
            batch_depth(min(s.per_launch_s for s in spin(sampler)), queued, GATE_BATCH_S)
            for sampler in samplers
        ]
        # Any finalist may win by luck at any checkpoint, so the risk is split among them all.
        self._risk = FALSE_WIN_RATE / (max(1, len(samplers) - 1) * len(CHECKPOINTS))
        self.samples: list[list[Sample]] = [[] for _ in samplers]
        self.count = 0

    def run(self, contenders: list[int], until: int) -> None:
        for _ in range(self.count, until):
            for index in self._rng.sample(contenders, len(contenders)):
                self.samples[index].append(self._samplers[index](self._depths[index]))
        self.count = until

    def cost_s(self, contenders: list[int], until: int) -> float:
        round_s = sum(median(s.seconds for s in self.samples[index]) for index in contenders)
        return (until - self.count) * round_s

    def ratio(self, fast: int, slow: int) -> Ratio:
        pairs = zip(self.samples[fast], self.samples[slow], strict=False)
        ratios = [b.score / a.score for a, b in pairs if _usable(a) and _usable(b)]
        return Ratio(median(ratios or [1.0]), *median_interval(ratios, self._risk), self._least)

    def ranked(self, contenders: list[int]) -> list[int]:
        def lead(index: int) -> float:
            return sum(math.log(self.ratio(index, other).value) for other in contenders)

        return sorted(contenders, key=lead, reverse=True)


def _usable(sample: Sample) -> bool:
    return 0 < sample.seconds < math.inf


def median_figures(samples: Sequence[Sample]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for sample in samples:
        for name, value in (sample.figures or {}).items():
            values.setdefault(name, []).append(value)
    return {name: median(each) for name, each in values.items()}


def compare_contenders(
    samplers: Sequence[Sampler],
    incumbent: int | None,
    queued: bool,
    rng: Random,
    clock: Callable[[], float],
    deadline: float = math.inf,
    least: float = MIN_SPEEDUP,
) -> GateResult:
    """Compares the contenders with the baseline, which is first. It always runs 14 rounds."""
    started = clock()
    rounds = _Rounds(samplers, queued, rng, least)
    everyone = list(range(len(samplers)))
    rounds.run(everyone, CHECKPOINTS[0])
    deadline = min(deadline, started + max(MIN_TIME_LIMIT_S, 4 * (clock() - started)))

    def proven() -> list[int]:
        return rounds.ranked([i for i in everyone[1:] if rounds.ratio(i, BASELINE).proven])

    active = everyone
    for checkpoint in CHECKPOINTS[1:]:
        ahead = proven()
        # All reach the second checkpoint: the first one's interval is as wide as the data.
        if checkpoint > CHECKPOINTS[1]:
            active = [
                index
                for index in active
                if index != BASELINE
                and not rounds.ratio(index, BASELINE).refuted
                and not (ahead and rounds.ratio(ahead[0], index).low > 1)
            ]
            if not set(active) <= set(ahead):
                active.append(BASELINE)
        # Once there is a verdict, spend little more time on ranking near equals.
        until = min(deadline, started + RANKING_S) if ahead else deadline
        if len(active) < 2 or clock() + rounds.cost_s(active, checkpoint) > until:
            break
        rounds.run(active, checkpoint)

    order = proven()
    if incumbent in order and not rounds.ratio(order[0], incumbent).proven:
        order = [incumbent, *(index for index in order if index != incumbent)]
    share = cpu_share([sample for samples in rounds.samples for sample in samples])
    return GateResult(
        proven=order,
        speedups=[rounds.ratio(index, BASELINE) for index in everyone],
        times_s=[
            min((s.per_launch_s for s in samples if _usable(s)), default=math.nan)
            for samples in rounds.samples
        ],
        rounds=rounds.count,
        contended=share is not None and share < MIN_CPU_SHARE,
        figures=list(map(median_figures, rounds.samples)),
        note=max(samples[-1].note for samples in rounds.samples),
    )
