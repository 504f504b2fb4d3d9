"""The workload score of real agents on sweeps: alone, joining, as twins, ablated, and beside peers.

The folder has one folder for each kernel, with a DEVICE.csv.gz for each device and any number of
workload-*.csv. A kernel with no workload has each of its shapes called once. An interval is the
95% one of the mean over every device, workload and seed.

A shape with no working trial counts at its slowest config. Without calls, the agents are told that
each shape is called once, and are scored with the true calls. With even shares, no shape gets more
than the average number of trials. Without the shared model, `model.peers` is 0.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import permutations, product
from pathlib import Path

import numpy as np
from scipy.stats import t as student
from threadpoolctl import threadpool_limits

from benchmarks.workload_peers import ORDERS, SHARES
from fleet.api.simulate import simulate, workload_scores
from fleet.control.tasks import Terms
from fleet.field.records import Decision
from fleet.policy import best_response
from fleet.policy.base import Crowding, Policy, PolicyChoice, ShapeCandidate
from tuner.interop.formats.sweep import read_sweep
from tuner.interop.sweep_replay import SweptKernel, read_swept_workload
from tuner.strategies.base import BasinOffer
from tuner.strategies.registry import Changes

TRIALS_A_SHAPE = 2, 3, 5
TWINS = 8
PARTS = "alone", "joining", "twins", "ablations", "peers"


@dataclass(frozen=True)
class Variant:
    """A way to run the agents.

    Without `calls` they are told that each shape is called once, and are scored with the true
    calls. With `even`, no shape gets more than the average number of trials.
    """

    boxes: int = 1
    calls: bool = True
    even: bool = False
    policy: Policy | None = None
    settings: Changes = field(default_factory=dict)


class WithoutCongestion:
    """The default policy, for which no twin is on any shape or in any basin."""

    choose_search = staticmethod(best_response.choose_search)

    def choose_shape(self, search: Decision, shapes: Sequence[ShapeCandidate]) -> PolicyChoice:
        return best_response.choose_shape(search, [replace(each, twins=0) for each in shapes])

    def choose_basin(self, search: Decision, offer: BasinOffer, crowding: Crowding) -> PolicyChoice:
        return best_response.choose_basin(search, offer, replace(crowding, twins={}, peers={}))


ALONE, WITH_TWINS = "one box", f"{TWINS} twins"
VARIANTS = {
    ALONE: Variant(),
    "one box, without calls": Variant(calls=False),
    "one box, even shares": Variant(even=True),
    "one box, without the shared model": Variant(settings={"model": {"peers": 0}}),
    WITH_TWINS: Variant(boxes=TWINS),
    f"{WITH_TWINS}, without congestion": Variant(boxes=TWINS, policy=WithoutCongestion()),
}


@dataclass(frozen=True)
class Case:
    """A device's sweep, a workload for it, and the sweep of a device that finishes it first."""

    sweep: str
    workload: str | None
    after: str | None = None


sweep_in = cache(read_sweep)


@cache
def kernel_in(sweep: str, workload: str | None) -> SweptKernel:
    read = sweep_in(sweep)
    return SweptKernel(read, read_swept_workload(workload, [read]) if workload else ())


def run_agents(case: Case, name: str, each: int, seed: int) -> tuple[float, float]:
    """The score, and the virtual seconds until the last box was done."""
    variant, kernel = VARIANTS[name], kernel_in(case.sweep, case.workload)
    shapes = [shape for shape, _ in kernel.shapes_with_calls]
    told = kernel if variant.calls else SweptKernel(kernel.recording, [(s, 1) for s in shapes])
    total = each * len(shapes)
    terms = Terms(
        each if variant.even else total, seed=seed, settings=variant.settings, total=total
    )
    after = [kernel_in(case.after, case.workload)] if case.after else []
    boxes = simulate([told] * variant.boxes, terms, after, policy=variant.policy or best_response)
    if (tried := sum(len(box.trials) for box in boxes)) > total:
        raise RuntimeError(f"{case}, {name}, seed {seed}: {tried} trials, over the total {total}.")
    return workload_scores(kernel, boxes)[-1], max(box.took_s for box in boxes)


def run_peer(case: Case, order: str, seed: int) -> list[list[float]]:
    """The scores, by the rule for sharing rounds and then by trials a shape."""
    kernel = kernel_in(case.sweep, case.workload)
    shapes = [shape for shape, _ in kernel.shapes_with_calls]
    orders = [ORDERS[order](kernel.at(s), seed * len(shapes) + i) for i, s in enumerate(shapes)]
    return [
        [kernel.scores(share(kernel, orders, each))[-1] for each in TRIALS_A_SHAPE]
        for share in SHARES.values()
    ]


def interval(values: np.ndarray, digits: int = 3, sign: str = "") -> str:
    mean = f"{values.mean():{sign}.{digits}f}"
    if (runs := len(values)) < 2:
        return mean
    return f"{mean} ± {student.ppf(0.975, runs - 1) * values.std(ddof=1) / runs**0.5:.{digits}f}"


def print_rows(head: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table, each row as soon as it is known."""
    print()
    for group in [head, ["---"] * len(head)], rows:
        for row in group:
            print("|", " | ".join(map(str, row)), "|", flush=True)


class Benchmark:
    """The rows of each part. A run that several parts need is made once."""

    def __init__(self, folder: Path, seeds: int, pool: Executor) -> None:
        self._seeds, self._pool = range(seeds), pool
        self._runs = cache(self._run)
        self._alone: dict[str, tuple[Case, ...]] = {}
        self._joining: dict[str, tuple[Case, ...]] = {}
        for kernel in sorted({file.parent for file in folder.glob("*/*.csv.gz")}):
            sweeps = sorted(map(str, kernel.glob("*.csv.gz")))
            workloads = sorted(map(str, kernel.glob("workload-*.csv"))) or [None]
            self._alone[kernel.name] = tuple(Case(*each) for each in product(sweeps, workloads))
            pairs = product(permutations(sweeps, 2), workloads)
            if cases := tuple(Case(sweep, workload, after) for (sweep, after), workload in pairs):
                self._joining[kernel.name] = cases
        if not self._alone:
            sys.exit(f"{folder}: has no KERNEL/DEVICE.csv.gz. See docs/benchmarks.md.")

    def alone(self, trials: Sequence[int]) -> Iterator[list[str]]:
        for kernel, cases in self._alone.items():
            yield [f"{kernel}, one box alone", *self._scores(cases, ALONE, trials)]

    def joining(self, trials: Sequence[int]) -> Iterator[list[str]]:
        for kernel, cases in self._joining.items():
            yield [f"{kernel}, joining after another device", *self._scores(cases, ALONE, trials)]

    def twins(self, trials: Sequence[int]) -> Iterator[list[str]]:
        for kernel, cases in self._alone.items():
            runs = [(self._runs(cases, ALONE, n), self._runs(cases, WITH_TWINS, n)) for n in trials]
            yield [f"{kernel}, {WITH_TWINS}", *(interval(many[0]) for _, many in runs)]
            yield ["less one box's", *(interval(many[0] - one[0], sign="+") for one, many in runs)]
            yield ["times sooner", *(interval(one[1] / many[1], 2) for one, many in runs)]

    def ablations(self, trials: Sequence[int]) -> Iterator[list[str]]:
        for (kernel, cases), name in product(self._alone.items(), VARIANTS):
            yield [f"{kernel}, {name}", *self._scores(cases, name, trials)]

    def peers(self, trials: Sequence[int]) -> Iterator[list[str]]:
        for (kernel, cases), order in product(self._alone.items(), ORDERS):
            jobs = product(cases, [order], self._seeds)
            scores = np.array(list(self._pool.map(run_peer, *zip(*jobs, strict=True))))
            for index, share in enumerate(SHARES):
                cells = (interval(scores[:, index, TRIALS_A_SHAPE.index(n)]) for n in trials)
                yield [f"{kernel}, {order}, {share}", *cells]

    def _scores(self, cases: tuple[Case, ...], name: str, trials: Sequence[int]) -> list[str]:
        return [interval(self._runs(cases, name, each)[0]) for each in trials]

    def _run(self, cases: tuple[Case, ...], name: str, each: int) -> np.ndarray:
        """A row of scores and a row of seconds, with a column for each case and seed."""
        jobs = product(cases, [name], [each], self._seeds)
        return np.array(list(self._pool.map(run_agents, *zip(*jobs, strict=True)))).T


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has a folder of sweeps for each kernel")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=5, help="for each device and workload")
    parser.add_argument(
        "--trials", nargs="+", type=int, choices=TRIALS_A_SHAPE, default=TRIALS_A_SHAPE
    )
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args(arguments)
    with ProcessPoolExecutor(options.processes, None, threadpool_limits, (1,)) as pool:
        benchmark = Benchmark(options.folder, options.seeds, pool)
        for part in options.parts:
            head = [f"{part}: workload score, at trials a shape", *options.trials]
            print_rows(head, getattr(benchmark, part)(options.trials))


if __name__ == "__main__":
    main()
