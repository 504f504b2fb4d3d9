"""How many timings are admitted with a busy process on the kernel's core, and how many without.

Kernels from under a microsecond to over a hundred milliseconds go up the real ladder in both
timing modes, with a sentinel: as contenders, as clear losers, and as hopeless.
"""

import argparse
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

from benchmarks.harness import passes_task, private_home
from fleet.agent.probes.cpu import CoreLoadMeter
from tuner.backends.cpu import usable_cores
from tuner.backends.devices import find_device
from tuner.core.trial import Status
from tuner.isolate.child import never
from tuner.measure.instrument import SearchState
from tuner.measure.ladder import Ladder
from tuner.measure.meters import Meters
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

SIZE = 2000
PASSES = (1, 100, 4000, 40_000)
SLOWDOWNS = "CASE == 2 ? 2 : CASE == 3 ? 20 : 1"


@contextmanager
def busy_process(core: int) -> Iterator[None]:
    # Linux shares a core among sessions first, so in the caller's it might get very little.
    command = [sys.executable, "-c", "while True: pass"]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            os.sched_setaffinity(process.pid, [core])
            yield
        finally:
            process.kill()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args(arguments).repeats
    core = usable_cores()[-1]
    device = find_device(f"cpu:{core}")
    counts: dict[str, Counter[Status]] = {"quiet": Counter(), "busy": Counter()}
    for mode in "queued", "isolated":
        for passes in PASSES:
            with private_home() as home:
                folder = passes_task(home, 4, SIZE, f"{passes} * ({SLOWDOWNS})")
                task = load_task(folder, timing={"mode": mode})
                with closing(Workspace(task, task.spec.shapes[0], device, home)) as workspace:
                    ladder = Ladder(workspace, Meters(CoreLoadMeter(device.cores)))
                    firsts = (ladder.evaluate({"CASE": 0}, None, never).cost for _ in range(10))
                    cost = next(filter(None, firsts), None) or sys.exit("The core is never quiet.")
                    for state, count in counts.items():
                        with busy_process(core) if state == "busy" else nullcontext():
                            for case in [1, 2, 3] * repeats:
                                state = SearchState({"CASE": 0}, cost, cost)
                                count[ladder.evaluate({"CASE": case}, state, never).status] += 1
    for state, count in counts.items():
        print(
            f"{state} core: {count[Status.OK]} of {count.total()} trials admitted, "
            f"{count[Status.CONTENDED]} refused as contended"
        )


if __name__ == "__main__":
    main()
