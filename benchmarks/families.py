"""Each family, tuned from nothing within a budget, against numpy: on one core, and on all.

A row is one search with seed 0. `benchmarks.equivalents` then times its winner, its baseline and
the config that the roofline picks in turns with numpy, on the same cores and the same copies of the
data. A speed is the median over the turns, with its quartiles.
"""

import argparse
import json
import os
import subprocess
import sys
from typing import Any

from benchmarks.harness import fleet, private_home
from tuner.backends.cpu import usable_cores
from tuner.core.config import label_of
from tuner.task.file import load_task

LARGE = {"M": 768, "N": 768, "K": 768}
INFERENCE = [
    {"M": 1, "N": 2048, "K": 2048, "TB": 1},  # one token through a layer
    {"M": 8, "N": 2048, "K": 2048, "TB": 1},  # a few sequences at once
    {"M": 32, "N": 768, "K": 768},  # a short prompt
    {"M": 128, "N": 128, "K": 64, "BATCH": 12, "TB": 1},  # attention's scores
]
OTHERS = "conv2d", "reduce", "rms_norm", "matvec"


def beside_numpy(family: str, shape: Any, configs: list[Any], cores: list[int]) -> list[Any]:
    words = [family, *map(json.dumps, [shape, *configs])]
    lines = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.equivalents", *words],
        env=os.environ | {"OPENBLAS_NUM_THREADS": str(len(cores))},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    return list(map(json.loads, lines.splitlines()))


def measure(family: str, shape: Any, cores: list[int], budget: int, seed: int) -> None:
    device = "cpu" if len(cores) > 1 else f"cpu:{cores[0]}"
    where = ["--device", device, "--shape", label_of(shape).replace(" ", ",")]
    with private_home() as home:
        fleet(home, "peaks", "--measure", "--device", device)
        (picked,) = fleet(home, "pick", family, *where)  # Before it can find the winner.
        report = fleet(home, "tune", family, *where, "--budget", budget, "--seed", seed)
        (winner,) = report["winners"]
    configs = [winner["config"], picked["config"], winner["baseline"]]
    tuned, *others = beside_numpy(family, shape, configs, cores)
    low, middle, high = tuned["quartiles"]
    cells = [
        f"{family} {label_of(shape)}",
        len(cores),
        report["new_trials"],
        f"{tuned['ours_ms']:.3g} ms",
        f"{middle:.2f} ({low:.2f}-{high:.2f})",
        *(f"{each['quartiles'][1]:.2f}" for each in others),
        label_of(winner["config"]),
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="*", help="these rows, from 0")
    options, cores = parser.parse_args(arguments), usable_cores()
    each = [("gemm", LARGE), *((name, load_task(name).spec.shapes[0]) for name in OTHERS)]
    rows = [(*case, cores[-1:]) for case in [each[0], *(("gemm", s) for s in INFERENCE), *each[1:]]]
    rows += [(*case, cores) for case in each if len(cores) > 1]
    print("Speeds are over numpy's.")
    print("| kernel | cores | configs | time | tuned | pick | baseline | winner |")
    for at, row in enumerate(rows):
        if options.only is None or at in options.only:
            measure(*row, options.budget, options.seed)


if __name__ == "__main__":
    main()
