"""How often whole searches claim a gain that is only noise, and how small a real gain they find.

Each search is `fleet tune` with its defaults, in a new home, over twelve configs of a kernel that
takes about 2 ms. They are separate binaries that do the same work, but for one, at a random place
after the baseline, that may do less. Searches run side by side, one on each of two cores.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from random import Random

from benchmarks.harness import fleet, passes_task, private_home
from tuner.backends.cpu import usable_cores

CASES = 12
PASSES = 1000
SIZE = 20_000


def search(gain_percent: float, seed: int, core: int) -> tuple[bool, bool]:
    """Whether the verdict was `faster`, and whether the planted config won."""
    planted = Random(seed).randrange(1, CASES)
    passes = f"CASE == {planted} ? {PASSES} : {round(PASSES * (1 + gain_percent / 100))}"
    with private_home() as home:
        task = passes_task(home, CASES, SIZE, passes)
        options = "--seed", seed, "--device", f"cpu:{core}"
        winners = fleet(home, "tune", task, *options, statuses=(0, 1))["winners"]
    faster = [winner["config"]["CASE"] for winner in winners if winner["verdict"] == "faster"]
    return bool(faster), faster == [planted]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=100, help="for 0%% and for 5%%")
    parser.add_argument("--smaller", type=float, nargs="*", default=[3, 2, 1.5, 1])
    parser.add_argument("--smaller-searches", type=int, default=30)
    options = parser.parse_args(arguments)
    free: Queue[int] = Queue()
    for core in usable_cores()[:2]:
        free.put(core)

    def tally(gain: float, searches: int) -> int:
        def on_a_free_core(seed: int) -> tuple[bool, bool]:
            core = free.get()
            try:
                return search(gain, seed, core)
            finally:
                free.put(core)

        with ThreadPoolExecutor(free.qsize()) as pool:
            faster, found = map(sum, zip(*pool.map(on_a_free_core, range(searches)), strict=True))
        planted = f", {found} with the planted config" if gain else ""
        print(f"gain {gain:g}%: {faster} of {searches} searches say faster{planted}", flush=True)
        return found

    tally(0, options.searches)
    smallest = 5.0 if tally(5, options.searches) >= 0.9 * options.searches else None
    for gain in options.smaller if smallest else []:
        if tally(gain, options.smaller_searches) < 0.9 * options.smaller_searches:
            break
        smallest = gain
    print(f"smallest gain found 9 times in 10: {f'{smallest:g}%' if smallest else 'over 5%'}")


if __name__ == "__main__":
    main()
