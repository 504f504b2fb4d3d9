"""The dashboard beside another checkout's, in one run, so that the machine's speed cancels out.

The other checkout shows 10 searches. This one shows the same field, and a workload of 2,000 shapes.
Each has 10 boxes. Starts and keys take turns, and idle shares are over the same seconds.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from benchmarks.dashboard import REPEATS, SHAPES, VIEWS, WORKLOAD_SIZES, Terminal, fleet_of
from benchmarks.harness import private_home
from benchmarks.scores import print_table

IDLE_VIEWS = 3, 1

Side = tuple[str, Path | None]
"""A field's URL, and the checkout that shows it."""


def tab(number: int) -> tuple[str, str]:
    """The text that shows that a view is open, and its key."""
    return f"[{number} {VIEWS[number - 1]}]", str(number)


def compare(
    folder: Path, sides: dict[str, Side], size: tuple[int, int], seconds: float
) -> list[list[str]]:
    firsts: dict[str, list[float]] = {name: [] for name in sides}
    waits: dict[str, list[float]] = {name: [] for name in sides}
    for name, (url, checkout) in [*sides.items()] * REPEATS:
        with closing(Terminal(folder, url, size, checkout)) as terminal:
            firsts[name].append(terminal.until("box-0001"))
    with ExitStack() as stack, ThreadPoolExecutor(len(sides)) as pool:
        terminals = [
            stack.enter_context(closing(Terminal(folder, url, size, checkout)))
            for url, checkout in sides.values()
        ]
        list(pool.map(lambda each: each.idle(10), terminals))
        for number in [2, 3, 4, 5, 1] * REPEATS:
            for name, terminal in zip(sides, terminals, strict=True):
                terminal.idle(0.1)
                waits[name].append(terminal.until(*tab(number)))
        shares = [
            list(pool.map(lambda each, at=number: each.share(*tab(at), seconds), terminals))
            for number in IDLE_VIEWS
        ]
    times = (
        [f"{median(firsts[name]):.2f} s", f"{1e3 * median(waits[name]):.0f} ms"] for name in sides
    )
    return [
        ["{}x{}".format(*size), name, *own, *idle]
        for name, own, *idle in zip(sides, times, *shares, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout, as from `git worktree`")
    parser.add_argument("--seconds", type=float, default=30, help="for each view's share of a core")
    options = parser.parse_args()
    if not (options.other / "tui").is_dir():
        parser.error(f"{options.other} is not a checkout of Fleet.")
    with (
        private_home() as folder,
        fleet_of(folder, 10, 10_000, 10) as small,
        fleet_of(folder, 10, shapes=SHAPES[-1]) as large,
    ):
        sides: dict[str, Side] = {
            "the other": (small.name, options.other),
            "this": (small.name, None),
            f"this, {SHAPES[-1]:,} shapes": (large.name, None),
        }
        rows = [
            row for size in WORKLOAD_SIZES for row in compare(folder, sides, size, options.seconds)
        ]
    idle = (f"idle, {VIEWS[number - 1]}" for number in IDLE_VIEWS)
    print_table(["size", "checkout", "first frame", "a change of view", *idle], rows)


if __name__ == "__main__":
    main()
