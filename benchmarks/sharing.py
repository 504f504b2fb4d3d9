"""What devices gain from each other, what twins gain, and what a misleading peer costs."""

from contextlib import closing
from dataclasses import replace
from itertools import product
from random import Random
from threading import Event
from unittest import mock

import numpy as np

from benchmarks import scores
from benchmarks.scores import Score, curve_of, in_parallel, kernel_in, print_table
from fleet.field.embedded import EmbeddedField
from fleet.simulate import AFTER_BUDGET, Box, run_boxes, simulate
from fleet.tasks import Terms
from fleet.virtual import VirtualClock
from tuner.backends.recorded import RecordedKernel
from tuner.config import key_of
from tuner.search.migrants import Migrants

BUDGET = 100
JOINING_BUDGET = 25
TWINS = 4
VARIANTS = "as it is", "without migration", "without the shared model", "alone"


def curve(box: Box, budget: int) -> np.ndarray:
    return curve_of(box.kernel.recording.path, [r.trial.time_ms for r in box.trials], budget)


def terms_of(variant: str, budget: int, seed: int) -> Terms:
    deaf = {"model": {"peers": 0.0}} if variant in VARIANTS[2:] else {}
    return Terms(budget, seed=seed, settings=deaf)


def migration(variant: str) -> mock._patch:
    offer = Migrants.offer if variant in (VARIANTS[0], VARIANTS[2]) else lambda *_: None
    return mock.patch.object(Migrants, "offer", offer)


def together(paths: list[str], variant: str, seed: int) -> list[np.ndarray]:
    with migration(variant):
        boxes = simulate(list(map(kernel_in, paths)), terms_of(variant, BUDGET, seed))
    return [curve(box, BUDGET) for box in boxes]


def joining(path: str, others: list[str], seeds: int) -> np.ndarray:
    """By variant and seed. The others' 200 trials each are made once, with the first seed."""
    clock, found = VirtualClock(), []
    with closing(EmbeddedField(None, clock)) as before:
        peers = [Box(kernel_in(other).recording.device, kernel_in(other)) for other in others]
        run_boxes(peers, Terms(AFTER_BUDGET), before, clock, Event())
        for variant, seed in product(VARIANTS, range(seeds)):
            box, terms = Box("joiner", kernel_in(path)), terms_of(variant, JOINING_BUDGET, seed)
            with migration(variant), closing(EmbeddedField(None, clock)) as field:
                before._db.backup(field._db)
                run_boxes([box], terms, field, clock, Event())
            found.append(curve(box, JOINING_BUDGET))
    return np.reshape(found, (len(VARIANTS), seeds, -1))


def twins(path: str, seed: int) -> tuple[float, int, np.ndarray, np.ndarray]:
    """How many times sooner they are done than one box, their repeats, and the two curves."""
    (one,), several = (
        simulate([kernel_in(path)] * k, Terms(BUDGET, seed=seed)) for k in (1, TWINS)
    )
    records = sorted((record for box in several for record in box.trials), key=lambda r: r.at)
    repeats = len(records) - len({key_of(record.trial.config) for record in records})
    shared = curve(replace(one, trials=records), BUDGET)
    return one.trials[-1].at / records[-1].at, repeats, curve(one, BUDGET), shared


def misled(path: str, how: str, seed: int) -> np.ndarray:
    """Beside a device that has this one's times, on other configs."""
    recording = kernel_in(path).recording
    ranked = sorted(recording.measurements, key=lambda each: each.time_ms or np.inf)
    dealt = ranked[::-1] if how == "reversed" else Random(seed).sample(ranked, len(ranked))
    swapped = [replace(b, config=a.config) for a, b in zip(ranked, dealt, strict=True)]
    liar = RecordedKernel(replace(recording, device="liar", measurements=swapped))
    return curve(simulate([kernel_in(path), liar], Terms(BUDGET, seed=seed))[0], BUDGET)


def main(arguments: list[str] | None = None) -> None:
    options = scores.parser_for(__doc__, seeds=5).parse_args(arguments)
    kernels, seeds = scores.files_by_kernel(options.folder).values(), range(options.seeds)
    paths = [path for files in kernels for path in files]

    rows = []
    for variant in VARIANTS[:3]:
        runs = in_parallel(together, [(files, variant, s) for files in kernels for s in seeds])
        curves = [[c for run in runs[s :: len(seeds)] for c in run] for s in seeds]
        rows.append([variant, *Score(np.swapaxes(curves, 0, 1)).cells([10, 25, 50, BUDGET])])
    found = in_parallel(twins, [(path, seed) for path in paths for seed in seeds])
    sooner, repeats, alone, shared = (np.array(each) for each in zip(*found, strict=True))
    alone, shared = (each.reshape(len(paths), len(seeds), -1) for each in (alone, shared))
    rows.append(["alone", *Score(alone).cells([10, 25, 50, BUDGET])])
    print_table(["all devices start together", 10, 25, 50, BUDGET], rows)
    print(
        f"\n{TWINS} twins are done {np.exp(np.log(sooner).mean()):.2f} times sooner (geometric "
        f"mean), with {repeats.sum()} repeats; their score is "
        f"{Score(shared - alone).cells([BUDGET], '+')[0]} beside one box's."
    )

    jobs = [(p, [o for o in files if o != p], len(seeds)) for files in kernels for p in files]
    curves = np.array(in_parallel(joining, jobs))
    rows = [[name, *Score(curves[:, at]).cells([10, 25])] for at, name in enumerate(VARIANTS)]
    print_table(["one joins the others", 10, 25], rows)

    rows = []
    for how in "shuffled", "reversed":
        curves = in_parallel(misled, [(path, how, seed) for path in paths for seed in seeds])
        rows.append(
            [how, *Score(np.reshape(curves, alone.shape) - alone).cells([25, 50, BUDGET], "+")]
        )
    print_table(["against alone, with a peer whose times are", 25, 50, BUDGET], rows)


if __name__ == "__main__":
    main()
