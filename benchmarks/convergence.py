"""How near the optimum Fleet, Kernel Tuner and Optuna are after so many configs.

Fleet's rows are one real agent alone, as `fleet simulate` runs it, with its baseline counted.
`model` is not listed, as it proposes exactly what `auto` does. `benchmarks.peers` runs the others.
Intervals are 95%, over seeds.
"""

from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks import scores
from benchmarks.peers import PEERS
from benchmarks.scores import MARKS, Score, print_table
from fleet.control.tasks import Terms
from tuner.strategies.registry import BUILT_IN, DEFAULT

BUDGET = MARKS[-1]


def run(search: str, path: str, seed: int) -> np.ndarray:
    if search in PEERS:
        return scores.curve_of(path, PEERS[search](path, seed, BUDGET), BUDGET)
    return scores.alone(path, Terms(BUDGET, search, seed))


def plot(found: dict[str, Score], file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fleet", "font.size": 11})
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes, configs = figure.subplots(), np.unique(np.geomspace(5, BUDGET, 50).round().astype(int))
    for name in filter(found.__contains__, [DEFAULT, *PEERS, "random"]):
        mean, margin = found[name].mean[configs - 1], found[name].margin[configs - 1]
        style = {DEFAULT: {"linewidth": 2.6}, "random": {"color": "grey", "linestyle": ":"}}
        label = f"Fleet {name}" if name == DEFAULT else name
        (line,) = axes.plot(configs, mean, label=label, **style.get(name, {}))
        axes.fill_between(
            configs, mean - margin, mean + margin, color=line.get_color(), alpha=0.15, lw=0
        )
    axes.set(xscale="log", xlim=(5, BUDGET), ylim=(0.6, 1.005), xlabel="configs tried")
    axes.set_ylabel("best speed so far, as a share of the optimum")
    axes.set_xticks([5, *MARKS], labels=map(str, [5, *MARKS]))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(
        file, metadata={"Date": None, "Creator": None} if file.suffix == ".svg" else None
    )


def main(arguments: list[str] | None = None) -> None:
    everyone = [*(name for name in BUILT_IN if name not in ("exhaustive", "dfs", "dp")), *PEERS]
    parser = scores.parser_for(__doc__, seeds=20)
    parser.add_argument("--only", nargs="+", default=everyone, choices=everyone, metavar="SEARCH")
    parser.add_argument("--plot", type=Path, help="writes the curves there, such as an .svg")
    options = parser.parse_args(arguments)
    kernels = scores.files_by_kernel(options.folder)
    paths, seeds = [path for files in kernels.values() for path in files], range(options.seeds)
    print(f"{len(paths)} recordings, {len(seeds)} seeds; Kernel Tuner {version('kernel-tuner')}, "
          f"Optuna {version('optuna')}. The intervals are 95%.", flush=True)  # fmt: skip
    jobs = [(search, path, seed) for path in paths for search in options.only for seed in seeds]
    curves = np.reshape(scores.in_parallel(run, jobs), (len(paths), -1, len(seeds), BUDGET))
    found = {search: Score(curves[:, at]) for at, search in enumerate(options.only)}
    print_table(["search", *MARKS], ([name, *each.cells(MARKS)] for name, each in found.items()))
    rows = [
        [kernel, name, *Score(found[name].curves[np.isin(paths, files)]).cells(MARKS)]
        for kernel, files in kernels.items()
        for name in filter(found.__contains__, [DEFAULT, next(iter(PEERS))])
    ]
    print_table(["kernel", "search", *MARKS], rows)
    if options.plot:
        plot(found, options.plot)


if __name__ == "__main__":
    main()
