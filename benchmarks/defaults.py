"""Whether the defaults hold beyond the kernels that they were chosen on, and what members add.

For each kernel in turn, the variant that does best on the other kernels is scored on that one.
Each variant is also held against the defaults, seed by seed.
"""

import numpy as np

from benchmarks import scores
from benchmarks.scores import Score, print_table
from fleet.control.tasks import Terms
from tuner.strategies.registry import DEFAULT

MARKS = 25, 50, 100
MEMBERS = "anneal", "evolve", "beam", "mcts", "greedy", "sequential", "downsampled", "random"
SETTINGS = {"exploration": (1.0, 3.0), "powers_of_two": (0.0, 8.0), "seeds": (3, 10)}
VARIANTS = {
    "the defaults": {},
    **{
        f"model.{key}={value:g}": {"model": {key: value}}
        for key, values in SETTINGS.items()
        for value in values
    },
    **{f"members=model,{name}": {"auto": {"members": f"model,{name}"}} for name in MEMBERS},
}


def main(arguments: list[str] | None = None) -> None:
    parser = scores.parser_for(__doc__, seeds=10)
    options = parser.parse_args(arguments)
    kernels = scores.files_by_kernel(options.folder)
    paths = [path for files in kernels.values() for path in files]
    # Not the seeds of the headline figures, which so play no part in any choice.
    seeds = range(1000, 1000 + options.seeds)
    jobs = [
        (path, Terms(MARKS[-1], DEFAULT, seed, settings=changes))
        for path in paths
        for changes in VARIANTS.values()
        for seed in seeds
    ]
    shape = len(paths), len(VARIANTS), len(seeds), -1
    curves = np.reshape(scores.in_parallel(scores.alone, jobs), shape)
    rows = [
        [name, *(Score(curves[:, at] - curves[:, 0]).cells(MARKS, "+"))]
        for at, name in enumerate(VARIANTS)
    ]
    print_table(["against the defaults", *MARKS], rows[1:])

    merit, held_out, rows = curves[..., np.array(MARKS) - 1].mean(axis=(2, 3)), [], []
    for kernel, files in kernels.items() if len(kernels) > 1 else ():
        own = np.isin(paths, files)
        held_out.append(curves[own, chosen := merit[~own].mean(axis=0).argmax()])
        rows.append([kernel, list(VARIANTS)[chosen], *Score(held_out[-1]).cells(MARKS)])
    if held_out:
        rows.append(["each in turn", "", *Score(np.concatenate(held_out)).cells(MARKS)])
    rows.append(["none", "the defaults", *Score(curves[:, 0]).cells(MARKS)])
    print_table(["left out", "chosen on the rest", *MARKS], rows)


if __name__ == "__main__":
    main()
