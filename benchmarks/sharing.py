"""What devices gain from each other, what twins gain, and what a misleading peer costs.

Real agents run in virtual time, and the score is by each box's own configs. A joiner starts after
its kernel's other devices have tried 200 configs each. A misleading peer has the box's own times,
assigned to other configs. The twins' speed-up is a geometric mean, and a trial is beside a twin if
one is in its basin when it ends.
"""

from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from random import Random
from threading import Event
from unittest import mock

import numpy as np

from benchmarks import scores
from benchmarks.scores import Score, curve_of, in_parallel, kernel_in, print_table
from fleet.agent.basins import ExplorerCounts
from fleet.api.simulate import AFTER_BUDGET, SimulatedBox, run_boxes, simulate
from fleet.control.tasks import Terms
from fleet.core.clock import VirtualClock
from fleet.field.sqlite import EmbeddedField
from tuner.core.config import key_of
from tuner.interop.replay import RecordedKernel
from tuner.search.proposals import PeerWinners

BUDGET = 100
JOINING_BUDGET = 25
TWINS = 4
WHOLE, NO_CONGESTION, NO_MIGRATION, NO_MODEL, ALONE = VARIANTS = (
    "with everything",
    "without congestion",
    "without migration",
    "without the shared model",
    "alone",
)
# A joiner has nobody to be crowded by.
JOINING_VARIANTS = WHOLE, NO_MIGRATION, NO_MODEL, ALONE


def curve(box: SimulatedBox, budget: int) -> np.ndarray:
    return curve_of(box.kernel.recording.path, [r.trial.time_ms for r in box.trials], budget)


def terms_of(variant: str, budget: int, seed: int) -> Terms:
    deaf = {"model": {"peers": 0.0}} if variant in (NO_MODEL, ALONE) else {}
    return Terms(budget, seed=seed, settings=deaf)


def ablated(variant: str) -> AbstractContextManager[object]:
    """Without congestion an agent sees nobody, so it has no switching cost among basins either."""
    if variant == NO_CONGESTION:
        return mock.patch.object(ExplorerCounts, "note", lambda *_: None)
    if variant in (NO_MIGRATION, ALONE):
        return mock.patch.object(PeerWinners, "offer", lambda *_: None)
    return nullcontext()


def together(paths: list[str], variant: str, seed: int) -> list[np.ndarray]:
    with ablated(variant):
        boxes = simulate(list(map(kernel_in, paths)), terms_of(variant, BUDGET, seed))
    return [curve(box, BUDGET) for box in boxes]


def joining(path: str, others: list[str], seed: int) -> list[np.ndarray]:
    """By variant. The others' 200 trials each are made once for them all."""
    clock, found = VirtualClock(), []
    with closing(EmbeddedField(None, clock)) as before:
        peers = [
            SimulatedBox(kernel_in(other).recording.device, kernel_in(other)) for other in others
        ]
        run_boxes(peers, Terms(AFTER_BUDGET, seed=seed), before, clock, Event())
        for variant in JOINING_VARIANTS:
            box, terms = (
                SimulatedBox("joiner", kernel_in(path)),
                terms_of(variant, JOINING_BUDGET, seed),
            )
            with ablated(variant), closing(EmbeddedField(None, clock)) as field:
                before._db.connection.backup(field._db.connection)
                run_boxes([box], terms, field, clock, Event())
            found.append(curve(box, JOINING_BUDGET))
    return found


def twins(
    path: str, variant: str, terms: Terms, count: int
) -> tuple[float, int, float, np.ndarray]:
    """When they are done, their repeats, the share of trials beside a twin, and their curve."""
    with ablated(variant):
        boxes = simulate([kernel_in(path)] * count, terms)
    records = sorted((record for box in boxes for record in box.trials), key=lambda r: r.at)
    repeats = len(records) - len({key_of(record.trial.config) for record in records})
    task = kernel_in(path).task("t")
    basins = [[(r.at, task.basin_of(r.trial.config)) for r in box.trials] for box in boxes]
    beside = [
        any(
            basin == next((b for ends, b in other if ends >= at), None)
            for other in basins
            if other is not own
        )
        for own in basins
        for at, basin in own
    ]
    shared = curve(replace(boxes[0], trials=records), BUDGET)
    return records[-1].at, repeats, float(np.mean(beside)), shared


def twins_rows(
    paths: list[str], seeds: range, strategy: str
) -> tuple[list[list[object]], np.ndarray]:
    """Also gives the curves of one box."""

    def runs(variant: str, count: int) -> list[np.ndarray]:
        jobs = [(p, variant, Terms(BUDGET, strategy, s), count) for p in paths for s in seeds]
        return [np.array(each) for each in zip(*in_parallel(twins, jobs), strict=True)]

    lone_s, _, _, alone = runs(WHOLE, 1)
    rows, by_file = [], (len(paths), len(seeds), -1)
    for variant in WHOLE, NO_CONGESTION:
        took_s, repeats, beside, curves = runs(variant, TWINS)
        sooner = np.exp(np.log(lone_s / took_s).mean())
        change = Score((curves - alone).reshape(by_file)).cells([50, BUDGET], "+")
        rows.append(
            [
                f"{strategy}, {variant}",
                f"{sooner:.2f}",
                repeats.sum(),
                f"{beside.mean():.0%}",
                *change,
            ]
        )
    return rows, alone.reshape(by_file)


def misled(path: str, how: str, seed: int) -> np.ndarray:
    """Beside a device that has this one's times, on other configs."""
    recording = kernel_in(path).recording
    ranked = sorted(recording.measurements, key=lambda each: each.time_ms or np.inf)
    dealt = ranked[::-1] if how == "reversed" else Random(seed).sample(ranked, len(ranked))
    swapped = [replace(b, config=a.config) for a, b in zip(ranked, dealt, strict=True)]
    liar = RecordedKernel(replace(recording, device="liar", measurements=swapped))
    return curve(simulate([kernel_in(path), liar], Terms(BUDGET, seed=seed))[0], BUDGET)


def print_joining(kernels: list[list[str]], seeds: range) -> None:
    jobs = [(p, [o for o in files if o != p], s) for files in kernels for p in files for s in seeds]
    curves = np.reshape(
        in_parallel(joining, jobs), (-1, len(seeds), len(JOINING_VARIANTS), JOINING_BUDGET)
    )
    rows = [
        [name, *Score(curves[:, :, at]).cells([10, 25])] for at, name in enumerate(JOINING_VARIANTS)
    ]
    print_table(["one joins the others", 10, 25], rows)


def print_starting_together(kernels: list[list[str]], seeds: range) -> None:
    paths = [path for files in kernels for path in files]
    rows = []
    for variant in VARIANTS[:-1]:
        runs = in_parallel(together, [(files, variant, s) for files in kernels for s in seeds])
        curves = [[c for run in runs[s :: len(seeds)] for c in run] for s in seeds]
        rows.append([variant, *Score(np.swapaxes(curves, 0, 1)).cells([10, 25, 50, BUDGET])])
    twin_rows, alone = twins_rows(paths, seeds, "auto")
    rows.append([ALONE, *Score(alone).cells([10, 25, 50, BUDGET])])
    print_table(["all devices start together", 10, 25, 50, BUDGET], rows)
    head = [
        f"{TWINS} twins against one box",
        "times sooner",
        "repeats",
        "beside a twin",
        50,
        BUDGET,
    ]
    print_table(head, twin_rows + twins_rows(paths, seeds, "evolve")[0])

    rows = []
    for how in "shuffled", "reversed":
        curves = in_parallel(misled, [(path, how, seed) for path in paths for seed in seeds])
        rows.append(
            [how, *Score(np.reshape(curves, alone.shape) - alone).cells([25, 50, BUDGET], "+")]
        )
    print_table(["against alone, with a peer whose times are", 25, 50, BUDGET], rows)


def main(arguments: list[str] | None = None) -> None:
    parts = {"together": print_starting_together, "joining": print_joining}
    parser = scores.parser_for(__doc__, seeds=5)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args(arguments)
    for name in [options.only] if options.only else parts:
        parts[name](list(scores.files_by_kernel(options.folder).values()), range(options.seeds))


if __name__ == "__main__":
    main()
