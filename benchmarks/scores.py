"""What the benchmarks on recordings share: the files, the score, and its interval.

The score at N is the optimum's time over the best among the first N distinct configs, failures
counted, averaged over seeds and then over files.
"""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fleet.api.simulate import simulate
from fleet.control.tasks import Terms
from tuner.interop.formats.results import read_recording
from tuner.interop.replay import RecordedKernel

MARKS = 10, 25, 50, 100, 200
Z_95 = 1.96

Times = Sequence[float | None]
"""The times of distinct configs in the order tried, with None for a failure."""


def parser_for(description: str | None, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="has a folder of recordings for each kernel")
    parser.add_argument("--seeds", type=int, default=seeds)
    return parser


def files_by_kernel(folder: Path) -> dict[str, list[str]]:
    """`formats` is left out: it has some of the same recordings again, as T4."""
    found: dict[str, list[str]] = {}
    for file in sorted([*folder.glob("*/*.json"), *folder.glob("*/*.json.gz")]):
        if file.parent.name != "formats":
            found.setdefault(file.parent.name, []).append(str(file))
    if not found:
        sys.exit(f"{folder}: has no KERNEL/DEVICE.json.gz. See docs/benchmarks.md.")
    return found


@lru_cache(maxsize=8)
def kernel_in(path: str) -> RecordedKernel:
    return RecordedKernel(read_recording(path))


def curve_of(path: str, times: Times, length: int) -> np.ndarray:
    """A search that stopped early keeps its best."""
    speeds = np.zeros(length)
    speeds[: len(times)] = [kernel_in(path).optimum_ms / t if t else 0 for t in times[:length]]
    return np.maximum.accumulate(speeds)


def alone(path: str, terms: Terms) -> np.ndarray:
    """One real agent, as `fleet simulate` runs it."""
    (box,) = simulate([kernel_in(path)], terms)
    return curve_of(path, [record.trial.time_ms for record in box.trials], terms.budget)


def in_parallel(work: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> list[Any]:
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        return [each.result() for each in [pool.submit(work, *job) for job in jobs]]


@dataclass(frozen=True)
class Score:
    """`curves` is by file, seed and config. The interval is over seeds: the files are as given."""

    curves: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.curves.mean(axis=(0, 1))

    @property
    def margin(self) -> np.ndarray:
        files, seeds, _ = self.curves.shape
        return Z_95 * np.sqrt(self.curves.var(axis=1, ddof=1).sum(axis=0) / seeds) / files

    def cells(self, marks: Iterable[int], sign: str = "") -> list[str]:
        return [f"{self.mean[n - 1]:{sign}.3f} ± {self.margin[n - 1]:.3f}" for n in marks]


def print_table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in head, ["---"] * len(head), *rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
