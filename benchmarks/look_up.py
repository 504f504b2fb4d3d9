"""How long `tuner.look_up` takes: to import, to read an export, and for each call after that.

A real export's winner is copied to many devices and shapes. Each figure is the median of 11
processes, and a call's is the mean of 1,000.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.harness import fleet, passes_task, private_home

RUNS = 11
_PROGRAM = """
import sys, time
path, clock = sys.argv[1], time.perf_counter
started = clock()
from tuner import look_up
imported = clock()
assert look_up(path, "passes", "device 0", {"N": 1})
times = [imported - started, clock() - imported]
for size, nearest, found in (1, False, True), (0, False, False), (0, True, True):
    look_up(path, "passes", "device 0", {"N": size}, nearest=nearest)
    started = clock()
    for _ in range(1000):
        match = look_up(path, "passes", "device 0", {"N": size}, nearest=nearest)
    times.append((clock() - started) / 1000)
    assert bool(match) is found
print(*times)
"""


def times_s(export: Path) -> list[float]:
    command = [sys.executable, "-P", "-c", _PROGRAM, str(export)]
    runs = [subprocess.check_output(command).split() for _ in range(RUNS)]
    return [median(map(float, column)) for column in zip(*runs, strict=True)]


def main(arguments: list[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    with private_home() as home:
        fleet(home, "tune", passes_task(home, 2, 1000, "1"), "--timing", "admit")
        export = fleet(home, "export")
        (real,) = export["winners"]
        real["rules"]["require"].append("N % 2 == 0 or N < 1000")
        print("| winners | the import | the first call | a hit | a miss | the nearest |")
        print("| --- " * 6 + "|")
        for devices, shapes in (2, 5), (10, 100):
            winners = [
                real | {"device": f"device {device}", "shape": {"N": size + 1}}
                for device in range(devices)
                for size in range(shapes)
            ]
            (file := home / "winners.json").write_text(json.dumps(export | {"winners": winners}))
            imported, first, *calls = times_s(file)
            cells = [f"{1e3 * each:.1f} ms" for each in (imported, first)]
            cells += [f"{1e6 * each:.1f} µs" for each in calls]
            print(f"| {len(winners):,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
