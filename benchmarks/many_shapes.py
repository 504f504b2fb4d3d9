"""What a choice costs a real agent with thousands of shapes, and many trials in the field.

The agent replays a sweep whose times are a formula's, and its trials take no time. So the time from
one trial's end to the next one's start is all the agent's own. It has a process to itself.

The memory is an upper bound: the process may reach its peak before the agent starts.
"""

import argparse
import csv
import math
import multiprocessing
import os
import resource
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from random import Random
from statistics import median
from typing import Any
from unittest import mock

from benchmarks.harness import Server, environment, private_home
from fleet.agent.agent import Agent
from fleet.agent.replayed import ReplayedHardware, submit_recorded
from fleet.agent.work import work_of
from fleet.control.tasks import Terms
from fleet.field import open_field
from fleet.field.base import Entry
from fleet.field.codec import encode, store
from fleet.field.records import Listing, Progress, TrialRecord
from fleet.field.sqlite import EmbeddedField
from fleet.field.transfer import upload
from tuner.core.config import Config, Shape, key_of
from tuner.core.objective import TIME
from tuner.core.trial import Trial
from tuner.interop.formats.sweep import read_sweep
from tuner.interop.replay import Replay
from tuner.interop.sweep_replay import SweptKernel

KNOBS = {"BM": [16, 32, 64, 128], "BN": [16, 32, 64, 128], "STAGES": [1, 2, 4]}
SIZES = [round(2 ** (4 + step / 4)) for step in range(40)]
MAX_CALLS = 1000
FIELDS = "embedded", "Redis"


def time_ms(shape: Shape, config: Config, rng: Random) -> float:
    """Larger shapes want larger tiles and more stages."""
    wanted = {"BM": shape["M"] ** 0.5, "BN": shape["N"] ** 0.5, "STAGES": shape["K"] ** 0.15}
    apart = sum(math.log(float(config[name]) / wanted[name]) ** 2 for name in KNOBS)
    return (0.005 + math.prod(shape.values()) / 1e11) * (1 + 0.3 * apart) * rng.uniform(1, 1.05)


def write_sweep(path: Path, shapes: int) -> None:
    rng = Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*(f"shape.{n}" for n in "MNK"), *(f"knob.{n}" for n in KNOBS), "time_ms"])
        for sizes in rng.sample(list(product(SIZES, repeat=3)), shapes):
            shape = dict(zip("MNK", sizes, strict=True))
            for values in product(*KNOBS.values()):
                config = dict(zip(KNOBS, values, strict=True))
                writer.writerow([*sizes, *values, f"{time_ms(shape, config, rng):.6g}"])


def kernel_in(path: Path) -> SweptKernel:
    sweep, rng = read_sweep(str(path)), Random(0)
    shapes = (each.shape for each in sweep.recordings.values())
    return SweptKernel(sweep, [(shape, round(MAX_CALLS ** rng.random())) for shape in shapes])


def fill(env: dict[str, str], path: Path, trials: int, total: int) -> None:
    """Submits the workload, with as many random trials as an earlier box would have left."""
    os.environ.update(env)
    kernel, rng = kernel_in(path), Random(0)
    hardware, shapes = ReplayedHardware(kernel, "earlier"), len(kernel.workload)
    with closing(EmbeddedField(None)) as staged, closing(open_field(None)) as field:
        submission = submit_recorded(staged, kernel, Terms(total, total=total))
        for index, (shape, _) in enumerate(kernel.workload):
            key, count = kernel.search_key(submission.name, shape), (trials + index) // shapes
            subject = replace(work_of(submission, shape, hardware.device).subject, key=key)
            tried = [
                Trial(each.config, "random", {TIME: each.time_ms or 0}, rung_costs_s={"timing": 1})
                for each in rng.sample(kernel.at(shape).recording.measurements, count)
            ]
            records = [
                TrialRecord(f"{key}-{n}", key, submission.run, "earlier", time.time(), trial)
                for n, trial in enumerate(tried)
            ]
            staged.append([Entry(r.id, key, key_of(r.trial.config), encode(r)) for r in records])
            staged.put(f"{Listing.KIND}:{subject.task}", key, encode(Listing(subject)))
            best = min(tried, key=lambda trial: trial.cost or 0, default=None)
            store(staged, key, Progress(subject, submission.run, tried=count, best=best))
        upload(staged, field)


def peak_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def run_agent(env: dict[str, str], path: Path, choices: int) -> list[str]:
    os.environ.update(env)
    hardware = ReplayedHardware(kernel_in(path), "measured", speed=1e9)
    before_mb, stop, evaluate = peak_mb(), threading.Event(), Replay.evaluate
    spans: list[tuple[float, float]] = []

    def timed(*arguments: Any) -> Trial:
        began, trial = time.perf_counter(), evaluate(*arguments)
        spans.append((began, time.perf_counter()))
        if len(spans) > choices:
            stop.set()
        return trial

    started = time.perf_counter()
    with (
        mock.patch.object(Replay, "evaluate", timed),
        closing(open_field(None)) as field,
        closing(Agent(field, "measured", hardware, stop)) as agent,
    ):
        agent.run(until_idle=True, on_progress=lambda progress: None)
    if len(spans) <= choices:
        raise RuntimeError(f"the agent stopped after {len(spans)} trials.")
    gaps_ms = sorted(1e3 * (began - ended) for (_, ended), (began, _) in pairwise(spans))
    return [
        f"{spans[0][0] - started:.1f} s",
        *(
            f"{ms:.0f} ms"
            for ms in (median(gaps_ms), gaps_ms[len(gaps_ms) * 99 // 100], gaps_ms[-1])
        ),
        *(f"{mb:.0f} MB" for mb in (peak_mb(), before_mb)),
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=2000)
    parser.add_argument("--trials", type=int, default=20_000, help="in the field at the start")
    parser.add_argument("--choices", type=int, default=300, help="how many to time")
    parser.add_argument("--fields", nargs="+", choices=FIELDS, default=FIELDS)
    options = parser.parse_args(arguments)
    print(f"\n{options.shapes:,} shapes, {options.trials:,} trials, {options.choices} choices\n")
    head = "field", "first trial", "median choice", "99th percentile", "worst", "peak memory"
    for row in [*head, "peak before the agent"], ["---"] * (len(head) + 1):
        print("|", " | ".join(row), "|")
    for name in options.fields:
        with private_home() as home, ExitStack() as stack:
            url = (
                stack.enter_context(closing(Server(home / "redis"))).url if name == "Redis" else ""
            )
            write_sweep(path := home / "formula.csv", options.shapes)
            env, total = environment(home, url), 2 * (options.trials + options.choices)
            spawn = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
                pool.submit(fill, env, path, options.trials, total).result()
                cells = pool.submit(run_agent, env, path, options.choices).result()
            print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
