"""What a proposal costs, with few and with many trials known, and in a space of 10^12 points.

After random trials, it times 40 proposals of each strategy, each with the time to record its
result. A first proposal is timed from Python's start, with the process's peak memory.
"""

import math
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from random import Random
from statistics import median

from benchmarks import scores
from benchmarks.harness import passes_task, private_home
from fleet.agent.journal import MAX_PEERS
from tuner.core.config import Config, key_of
from tuner.space.space import Region, Space
from tuner.strategies.base import Result
from tuner.strategies.registry import BUILT_IN, DEFAULT, StrategyFactory
from tuner.task.file import load_task

Cost = Callable[[Config], float | None]

TIMED = 40
_DIGITS = "".join(f"K{i} = {{ min = 1, max = 10 }}\n" for i in range(12))
_SUM = " + ".join(f"K{i}" for i in range(12))
HUGE = {
    "12 knobs, loose rules": (_DIGITS, ["K0 * K1 <= 64", "K2 % K3 == 0", "K4 + K5 > K6"]),
    "12 knobs, 1 in 160,000 legal": (_DIGITS, [f"{_SUM} >= 107"]),
    "3 ranges, each dividing the last": (
        "".join(f"{name} = {{ min = 1, max = 10000 }}\n" for name in "ABC"),
        ["A % B == 0", "B % C == 0", "C >= 16"],
    ),
}


def huge_space(name: str) -> Space:
    knobs, rules = HUGE[name]
    with private_home() as home:
        file = passes_task(home, 1, 1, "1") / "task.toml"
        file.write_text(
            f"rules = {rules}\n" + file.read_text().replace("[knobs]\n", f"[knobs]\n{knobs}")
        )
        task = load_task(file)
    return task.space("c", task.spec.shapes[0])


def random_results(space: Space, cost: Cost, count: int) -> list[Result]:
    found, rng = {}, Random(1)
    region = Region(space, lambda config: key_of(config) not in found)
    while len(found) < count:
        found[key_of(config)] = Result(config := region.sample(rng, draws=20), cost(config))
    return list(found.values())


def milliseconds(
    name: str, space: Space, cost: Cost, known: list[Result], peers: Sequence[list[Result]] = ()
) -> list[float]:
    """Of a strategy that resumes from these results: to propose, and to take in the result."""
    strategy, tried = (
        StrategyFactory(space).make(name, Random(0)),
        {key_of(r.config) for r in known},
    )
    region, took = Region(space, lambda config: key_of(config) not in tried), []
    for result in known:
        strategy.tell(result)
    for source, results in enumerate(peers):
        for result in results:
            strategy.hear(str(source), result)
    for _ in range(TIMED):
        started = time.perf_counter()
        config = strategy.ask(region)
        strategy.tell(Result(config, cost(config)))
        took.append(1e3 * (time.perf_counter() - started))
        tried.add(key_of(config))
    return took


def bowl(config: Config) -> float:
    return 1 + sum(math.log(value / 7) ** 2 for value in config.values() if value)


def first_proposal(space: str, strategy: str) -> None:
    """In a new process: prints the peak of its memory, in MB."""
    loaded = huge_space(space)
    assert (
        StrategyFactory(loaded).make(strategy, Random(0)).ask(Region(loaded, lambda _: True))
        in loaded
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(peak / (1e6 if sys.platform == "darwin" else 1e3), flush=True)


def main(arguments: list[str] | None = None) -> None:
    options = scores.parser_for(__doc__, seeds=1).parse_args(arguments)
    rows = []
    for space in HUGE:
        found = {}
        for name in BUILT_IN:
            code = f"from benchmarks.proposals import *; first_proposal({space!r}, {name!r})"
            started = time.perf_counter()
            with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
                found[name] = float(child.stdout.readline()), time.perf_counter() - started
        most = map(max, zip(*found.values(), strict=True))
        rows.append([space, *(f"{s:.2f} s, {mb:.0f} MB" for mb, s in (found[DEFAULT], most))])
    scores.print_table(["first proposal, with Python's start", DEFAULT, "the worst of all"], rows)

    cases = {name: (huge_space(name), bowl) for name in HUGE}
    for name, files in scores.files_by_kernel(options.folder).items():
        kernel = scores.kernel_in(files[0])
        cases[name] = kernel.space, lambda config, k=kernel: k.measurement(config).time_ms
    rows = []
    for case, (space, cost) in cases.items():
        row = [case]
        results = random_results(space, cost, min(5000, space.count_up_to(5100) - 100))
        for known in results[:200], results:
            took = {name: milliseconds(name, space, cost, known) for name in BUILT_IN}
            worst = max(took, key=lambda name: max(took[name]))
            row.append(f"{median(took[DEFAULT]):.0f}, at most {max(took[DEFAULT]):.0f}")
            row.append(f"{max(took[worst]):.0f} ({worst})")
        rows.append(row)
    head = [
        f"{what}, {n} known" for n in ("200", "5,000") for what in (DEFAULT, "the worst of all")
    ]
    scores.print_table(["ms a proposal", *head], rows)

    space, cost = cases[case := list(cases)[-1]]
    results = random_results(space, cost, 200 * (1 + MAX_PEERS))
    own, *peers = (results[at : at + 200] for at in range(0, len(results), 200))
    took = milliseconds(DEFAULT, space, cost, own, peers)
    print(
        f"\n{case} with 200 known, and 200 of each of {MAX_PEERS} peers: {median(took):.0f} ms, "
        f"at most {max(took):.0f}."
    )


if __name__ == "__main__":
    main()
