"""Dispatch on sweeps: the score on held-out shapes and from a workload, and the time of a choice.

The folder is as for `benchmarks.workloads`. The score is a shape's best time over its time with
the rule's choice, and 0 if that config fails there. It is the same on every run.
`benchmarks.gemm_library` has the figures of a real kernel.

All layouts of one size share one of five folds, and the held-out figures are means of three splits.
From a workload, a real agent tunes 40 shapes and measures the cells that the dispatch asks for, and
the score is on the other shapes, over three workloads and two seeds.
"""

import argparse
import runpy
import subprocess
import threading
import timeit
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.harness import private_home
from benchmarks.workloads import kernel_in, print_rows, sweep_in
from fleet.api.dispatch import of_sweeps
from fleet.api.simulate import SimulatedBox, run_boxes
from fleet.control.dispatches import answer_to, post, request_for, tuned_searches
from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms
from fleet.core.clock import VirtualClock
from fleet.field.records import DispatchRecord
from fleet.field.sqlite import EmbeddedField
from fleet.results.exports.dispatch.c_header import as_c_header, prefix_of
from fleet.results.exports.dispatch.python_module import as_python
from fleet.results.exports.dispatch.summary import as_json
from tuner import look_up
from tuner.interop.dispatch import DEFAULT_CONFIGS
from tuner.interop.dispatch.fit import costs_with, folds_of, held_out_scores, learn
from tuner.interop.dispatch.rule import Goal, Rule
from tuner.interop.dispatch.table import Table, table_of_sweep
from tuner.interop.sweep_replay import NAME, SweptKernel

TRIALS_A_SHAPE = 5
PARTS = "held-out", "workloads", "choice"
# It takes the shapes in a random order, so that the branches are hard to predict.
_TIMER = """
#include <stdio.h>
#include <time.h>
#include "rule.h"
static volatile long long shapes[][{width}] = {{{shapes}}};
int main(int count, char **words) {{
    long found = 0, calls = 2000000;
    unsigned random = 1;
    clock_t start = clock();
    for (long i = 0; i < calls; i++) {{
        volatile long long *s = shapes[((random = random * 1664525 + 1013904223) >> 8) % {count}];
        found += 1 + {name}_choose(words[1], {sizes})->index;
    }}
    printf("%g", (double)(clock() - start) / CLOCKS_PER_SEC / calls);
    return found < calls;
}}
"""


def figure(scores: list[np.ndarray]) -> str:
    """The mean and the 5th percentile, each averaged over the runs."""
    low = np.mean([np.percentile(each, 5) for each in scores])
    return f"{np.mean([each.mean() for each in scores]):.3f} ({low:.2f})"


def nearest_winner(table: Table, folds: np.ndarray) -> np.ndarray:
    points = np.log2(1.0 + table.sizes)
    distances = np.abs(points[:, None] - points).sum(axis=2)
    nearest = np.where(folds[:, None] == folds, np.inf, distances).argmin(axis=1)
    return table.shares[np.arange(len(folds)), table.shares.argmax(axis=1)[nearest]]


def leaves(rule: Rule) -> int:
    return sum(not node.names for node in rule.nodes)


def held_out(sweeps: list[Path], splits: int) -> Iterator[list[object]]:
    for path in sweeps:
        table = table_of_sweep(sweep_in(str(path)))
        every = [folds_of(table, seed) for seed in range(splits)]
        scores = [[nearest_winner(table, folds) for folds in every]]
        scores += [[held_out_scores(table, n, f) for f in every] for n in (1, 4, DEFAULT_CONFIGS)]
        means = [each.mean() for each in scores[-1]]
        spread = f"{min(means):.3f}-{max(means):.3f}"
        yield [title(path), *map(figure, scores), spread, leaves(learn(table, Goal()))]


def dispatched(kernel: SweptKernel, seed: int) -> DispatchRecord:
    """Tunes the workload with a real agent, and then has that agent make the dispatch."""
    total, stop = TRIALS_A_SHAPE * len(kernel.workload), threading.Event()
    terms, clock = Terms(total, seed=seed, total=total), VirtualClock(stop.is_set)
    with closing(EmbeddedField(None, clock)) as field:
        run_boxes([SimulatedBox("box", kernel)], terms, field, clock, stop)
        reader = FieldReader(field)
        ((target, searches),) = tuned_searches(reader, NAME).items()
        submission, timed = reader.submissions()[NAME], [each for each in searches if each.best]
        request = request_for(reader, submission, target, timed, Goal())
        post(field, request)
        run_boxes([SimulatedBox("box", kernel)], terms, field, clock, stop)
        if not isinstance(record := answer_to(field, request, []), DispatchRecord):
            raise RuntimeError(f"{kernel.recording.path}: no dispatch: {record}")
        return record


def from_workloads(sweeps: list[Path], seeds: int) -> Iterator[list[object]]:
    for path in sweeps:
        sparse, full, records = [], [], []
        for workload in sorted(path.parent.glob("workload-*.csv")):
            kernel = kernel_in(str(path), str(workload))
            table = table_of_sweep(kernel.recording, kernel.workload)
            tuned, others = table.rows(table.calls > 0), table.rows(table.calls == 0)
            records += (own := [dispatched(kernel, seed) for seed in range(seeds)])
            sparse += [others.best / costs_with(record.rule, others) for record in own]
            full.append(others.best / costs_with(learn(tuned, Goal()), others))
        if records:
            means = [each.mean() for each in sparse]
            yield [
                title(path),
                figure(sparse),
                f"{min(means):.3f}-{max(means):.3f}",
                f"{np.mean([each.scores.held_out for each in records]):.3f}",
                f"{np.mean([each.cells for each in records]):.0f} of {tuned.costs.size:,}",
                f"{np.mean([leaves(each.rule) for each in records]):.0f}",
                figure(full),
            ]


def choice_times(path: Path) -> list[object]:
    """The least of five runs, over every shape of the sweep."""
    records = of_sweeps([str(path)], None, Goal(), None).records
    rule, device = records[0].rule, records[0].target.device
    shapes = [rule.as_written(rule.shape_of(sizes)) for sizes in rule.shapes]
    timer = _TIMER.format(
        width=len(rule.variables),
        shapes=", ".join(f"{{{str(sizes)[1:-1]}}}" for sizes in rule.shapes),
        count=len(shapes),
        name=prefix_of(NAME),
        sizes=", ".join(f"s[{at}]" for at in range(len(rule.variables))),
    )
    with private_home() as home:
        for name, write in {"h": as_c_header, "py": as_python, "json": as_json}.items():
            (home / f"rule.{name}").write_text(write(records))
        (home / "timer.c").write_text(timer)
        subprocess.run(["cc", "-O2", "timer.c", "-o", "timer"], cwd=home, check=True)
        in_c = min(float(subprocess.check_output([home / "timer", device])) for _ in range(5))
        choose, file = runpy.run_path(str(home / "rule.py"))["choose"], str(home / "rule.json")
        ways = (
            lambda: [choose(device, **shape) for shape in shapes],
            lambda: [look_up(file, NAME, device, shape) for shape in shapes],
        )
        times = [min(timeit.repeat(way, number=3)) / 3 / len(shapes) for way in ways]
    return [
        title(path),
        leaves(rule),
        f"{1e9 * in_c:.0f} ns",
        *(f"{1e6 * t:.1f} µs" for t in times),
    ]


def title(path: Path) -> str:
    return f"{path.parent.name}, {path.name.partition('.')[0]}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has a folder of sweeps for each kernel")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--splits", type=int, default=3, help="into five folds")
    parser.add_argument("--seeds", type=int, default=2, help="for each device and workload")
    options = parser.parse_args(arguments)
    sweeps = sorted(options.folder.glob("*/*.csv.gz"))
    if "held-out" in options.parts:
        head = ["held out", "the nearest shape's winner", "1 config", "4", "8", "range", "leaves"]
        print_rows(head, held_out(sweeps, options.splits))
    if "workloads" in options.parts:
        head = ["from a workload", "other shapes", "range", "its own estimate", "cells", "leaves"]
        print_rows([*head, "with every cell"], from_workloads(sweeps, options.seeds))
    if "choice" in options.parts:
        print_rows(["a choice", "leaves", "C", "the module", "look_up"], map(choice_times, sweeps))


if __name__ == "__main__":
    main()
