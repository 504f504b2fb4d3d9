"""Commands on large input: their time, memory, longest silence and delay to a signal.

Each case is a `fleet` command in a new process, with its output in pipes. One that takes over 3 s
is run again from the same state, and gets the signal halfway.
"""

import argparse
import json
import multiprocessing
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, pairwise, product
from pathlib import Path
from random import Random

from benchmarks.harness import FLEET, environment, private_home
from benchmarks.many_shapes import fill, write_sweep
from fleet.field import open_field
from fleet.field.codec import fetch_all, store
from fleet.field.records import Progress, WinnerRecord
from tuner.core.trial import Verdict, Winner

SHAPES = 2000
TRIALS = 18_000
SIGNALLED_FROM_S = 3.0
POLL_S = 0.02

_COMMAND = """
[timing]
contended = "admit"
[kernel.command]
check = "significance"
repeats = 1
measure = ["echo", "10"]
"""
_PROGRAM = f"""
import numpy as np, tuner

@tuner.autotune(knobs={{"ROWS": [16, 64, 256]}}, key=["x"])
def sums(x, ROWS):
    return np.concatenate([x[at : at + ROWS].sum(axis=1) for at in range(0, len(x), ROWS)])

for rows in range({SHAPES}):
    sums(np.ones((300 + rows, 16)))
"""


@dataclass(frozen=True)
class Case:
    """`words` run in the folder of the inputs, on the field in the folder `home`."""

    name: str
    words: str
    home: str = "empty"
    status: int = 0


CASES = [
    Case("1,000 bans, small task", "bans apply small.bans --yes", "tasks"),
    Case("20 bans, 30 knobs", "bans apply few.bans --yes", "tasks"),
    Case("1,000 bans, 30 knobs", "bans apply thirty.bans --yes", "tasks"),
    Case("a ban, 2,000 shapes", "bans add K0>2 --task shapes --reason slow --yes", "tasks"),
    Case("a ban, gemm at 2,000", "bans add MR>4 --task gemm --reason slow --yes", "gemm"),
    Case("a ban file of 5 GB", "bans apply huge --yes", "tasks", 2),
    Case("tree, long ranges", "check long --tree"),
    Case("tree, 30 knobs", "check thirty --tree"),
    Case("trials, 18,000 measured", "trials", "measured"),
    Case("trials, 18,000 as JSON", "trials --json", "measured"),
    Case("import, 18,000 results", "import cache.json"),
    Case("trials, 18,000 imported", "trials", "imported"),
    Case("check, 1,200 knobs", "check knobs", status=2),
    Case("tune 5 s, powers of two", "tune powers --time 5s"),
    Case("tune 5 s, sparse ranges", "tune sparse --time 5s"),
    Case("tune 5 s, 30 knobs", "tune thirty --time 5s --budget 100000"),
    Case("tune 5 s, 2,000 shapes", "tune shapes --time 5s", status=1),
    Case("tune 5 s, gemm at 2,000", "tune gemm --workload shapes.csv --time 5s", status=1),
    Case("tune 5 s, 2,000 captured", "tune captured --time 5s", status=1),
    Case("submit, 2,000 shapes", "submit gemm --workload shapes.csv"),
    Case("import, a sweep of 96,000", "import sweep.csv"),
    Case("dispatch, that sweep", "dispatch sweep.csv --to rule.py"),
    Case("simulate, that sweep", "simulate sweep.csv --total 2000 --time 1m"),
    Case("winners, 2,000 shapes", "winners", "measured"),
    Case("export, 18,000 trials", "export --format csv", "measured"),
    Case("report, 2,000 shapes", "report --to report.html", "measured"),
    Case("dump, 18,000 trials", "dump again.dump", "measured"),
    Case("restore, 18,000 trials", "restore measured.dump"),
]


@dataclass(frozen=True)
class Run:
    status: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    silence_s: float
    last_message: str


def write_task(folder: Path, knobs: Sequence[str], rules: Sequence[str], head: str = "") -> None:
    folder.mkdir()
    lines = [f'name = "{folder.name}"', f"rules = {json.dumps(rules)}", head, "[knobs]"]
    lines += [f"K{at} = {values}" for at, values in enumerate(knobs)]
    (folder / "task.toml").write_text("\n".join(lines) + _COMMAND)


def write_bans(file: Path, task: str, rules: Sequence[str]) -> None:
    tables = (f'[[ban]]\nwhere = "{rule}"\ntask = "{task}"\nreason = "slow"\n' for rule in rules)
    file.write_text("\n".join(tables))


def write_cache(file: Path) -> None:
    knobs, rng = {"A": range(30), "B": range(30), "C": range(TRIALS // 900)}, Random(0)
    results = {
        ",".join(map(str, values)): dict(zip(knobs, values, strict=True), time=1 + rng.random())
        for values in product(*knobs.values())
    }
    head = {"device_name": "Card", "kernel_name": "cached", "problem_size": [64]}
    head |= {"tune_params_keys": list(knobs), "objective": "time"}
    menus = {name: list(values) for name, values in knobs.items()}
    file.write_text(json.dumps(head | {"tune_params": menus, "cache": results}))


def write_inputs(folder: Path) -> None:
    menu, long, rng = "[1, 2, 4, 8]", "{ min = 1, max = 1000000 }", Random(0)
    write_task(folder / "small", [str([*range(11)])] * 3, ["K0 + K1 < 20"])
    sums = [" + ".join(f"K{at}" for at in range(30)) + " <= 120", "K0 * K29 <= 32"]
    write_task(folder / "thirty", [menu] * 30, sums)
    write_task(folder / "long", [long] * 3, ["K0 * K1 <= 1000000 * K2", "K0 % K1 == 0"])
    powers = [f"K{at} & (K{at} - 1) == 0" for at in range(2)]
    write_task(folder / "powers", [long] * 3, [*powers, "K0 * K1 >= 4096"])
    write_task(folder / "sparse", [long] * 3, [f"K{at} ** 2 % 99991 == 1" for at in range(2)])
    write_task(folder / "knobs", ["[1, 2]"] * 1200, [])
    shapes = ", ".join(f"{{ N = {64 + at} }}" for at in range(SHAPES))
    write_task(folder / "shapes", [menu] * 5, ["K0 * K1 * 4 <= N"], f"shapes = [{shapes}]")
    rows = (f"{1 + at},{64 + at % 7 * 64},256" for at in range(SHAPES))
    (folder / "shapes.csv").write_text("\n".join(["M,N,K", *rows]))
    points = [f"K0 == {a} and K1 == {b} and K2 == {c}" for a, b, c in product(range(10), repeat=3)]
    write_bans(folder / "small.bans", "small", points)
    triples = (rng.sample(range(30), 3) for _ in range(1000))
    rules = [f"K{a} == 8 and K{b} >= 4 and K{c} == 1" for a, b, c in triples]
    write_bans(folder / "thirty.bans", "thirty", rules)
    write_bans(folder / "few.bans", "thirty", rules[:20])
    with (folder / "huge").open("wb") as file:
        file.truncate(5 * 10**9)
    write_cache(folder / "cache.json")
    (folder / "program.py").write_text(_PROGRAM)
    write_sweep(folder / "sweep.csv", SHAPES)


def fill_measured(folder: Path) -> None:
    """A night's workload: trials, and a winner for each shape."""
    fill(environment(folder / "measured"), folder / "sweep.csv", TRIALS, TRIALS)
    with closing(open_field(None)) as field:
        for search in fetch_all(field, Progress):
            config, time_ms = search.best.config, search.best.time_ms
            winner = Winner(config, Verdict.TIED, time_ms, 1, None, config, time_ms, [config], 1)
            record = WinnerRecord(search.subject, search.run, "earlier", time.time(), winner)
            store(field, search.subject.key, record)


def fill_fields(folder: Path) -> None:
    """In other processes, since a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(fill_measured, folder).result()
    (folder / "empty").mkdir()
    for home, words in [
        *(("tasks", f"submit {task}") for task in ("small", "thirty", "shapes")),
        ("gemm", "submit gemm --workload shapes.csv"),
        ("imported", "import cache.json"),
        ("measured", "dump measured.dump"),
    ]:
        env = environment(folder / home)
        command = [*FLEET, *words.split()]
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    command, env = [*FLEET, "capture", sys.executable, "program.py"], environment(folder / "own")
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)


def run(case: Case, folder: Path, signal_at_s: float, number: int) -> Run:
    """Runs the case on a copy of its field. It is killed 10 s after the signal."""
    shutil.rmtree(home := folder / "home", ignore_errors=True)
    shutil.copytree(folder / case.home, home)
    times, errors, due = [time.monotonic()], b"", [(signal_at_s, number)]
    due.append((signal_at_s + 10, signal.SIGKILL))
    with subprocess.Popen(
        [*FLEET, *case.words.split()],
        cwd=folder,
        env=environment(home) | {"PYTHONDONTWRITEBYTECODE": "", "FLEET_PROGRESS": ""},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        pipes = [process.stdout, process.stderr]
        while pipes:
            if due and time.monotonic() - times[0] > due[0][0]:
                os.kill(process.pid, due.pop(0)[1])
            for pipe in select.select(pipes, [], [], POLL_S)[0]:
                times.append(time.monotonic())
                if not (data := os.read(pipe.fileno(), 1 << 20)):
                    pipes.remove(pipe)
                errors += data if pipe is process.stderr else b""
        _, status, usage = os.wait4(process.pid, 0)
    times.append(time.monotonic())
    return Run(
        os.waitstatus_to_exitcode(status),
        times[-1] - times[0],
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
        max(later - earlier for earlier, later in pairwise(times)),
        errors.decode(errors="replace").strip().rpartition("\n")[2],
    )


def measure(cases: Sequence[Case], folder: Path, limit_s: float) -> None:
    print(f"{'':28}{'wall s':>8}{'CPU s':>8}{'MB':>6}{'silence s':>11}  signal heard after")
    numbers = cycle([signal.SIGINT, signal.SIGTERM])
    for case in cases:
        done = run(case, folder, limit_s, signal.SIGINT)
        line = f"{case.name:28}{done.wall_s:8.1f}{done.cpu_s:8.1f}{done.peak_mb:6.0f}"
        line += f"{done.silence_s:11.1f}  "
        if done.wall_s > limit_s:
            line += f"{done.wall_s - limit_s:.1f} s (SIGINT at the limit)"
        elif done.status != case.status:
            line += f"status {done.status}: {done.last_message}"
        elif done.wall_s > SIGNALLED_FROM_S:
            at_s, number = done.wall_s / 2, next(numbers)
            line += f"{run(case, folder, at_s, number).wall_s - at_s:.1f} s ({number.name})"
        print(line.rstrip(), flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only the cases with one of these in their name")
    parser.add_argument("--limit", type=float, default=20, help="seconds for each case")
    options = parser.parse_args(arguments)
    cases = [each for each in CASES if any(word in each.name for word in options.only or [""])]
    with private_home() as folder:
        write_inputs(folder)
        fill_fields(folder)
        measure(cases, folder, options.limit)


if __name__ == "__main__":
    main()
