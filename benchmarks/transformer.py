"""The C gemm on 40 shapes of a small transformer: an earlier release beside this code.

Each side starts with an empty FLEET_HOME and a Redis of its own, and runs two agents, on cpu:0 and
cpu:1. The release gives every shape the same budget. This code gets the workload and a total.
Its wall time is from the submission until both agents are idle. All sides' winners are then timed
in interleaved rounds, and weighted by their calls.

The model has six layers, a width of 256, a hidden size of 1,024 and a vocabulary of 4,096, and runs
at 1 to 256 tokens.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.harness import FLEET, Server, environment, private_home
from tuner.backends.devices import find_device
from tuner.core.config import Config, Shape, key_of, label_of
from tuner.isolate.child import never
from tuner.measure.gate import median_interval
from tuner.measure.timing import batch_depth
from tuner.measure.toolkit import Toolkits
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

ROOT = Path(__file__).parents[1]
WIDTH, HIDDEN, VOCABULARY, LAYERS = 256, 1024, 4096, 6
# N, K and the calls in one pass: QKV, the attention's output, the two of the MLP, and the logits.
WEIGHTS = [
    (3 * WIDTH, WIDTH, LAYERS),
    (WIDTH, WIDTH, LAYERS),
    (HIDDEN, WIDTH, LAYERS),
    (WIDTH, HIDDEN, LAYERS),
    (VOCABULARY, WIDTH, 1),
]
# Passes by their tokens: many small batches of decoding, and fewer prompts.
PASSES = {1: 400, 4: 300, 8: 200, 16: 100, 32: 40, 64: 20, 128: 10, 256: 5}
WORKLOAD = [
    ({"M": tokens, "N": n, "K": k}, passes * calls)
    for tokens, passes in PASSES.items()
    for n, k, calls in WEIGHTS
]
DEVICES = "cpu:0", "cpu:1"
ROUNDS, BATCH_S = 31, 0.003

Workload = Sequence[tuple[Shape, int]]


@dataclass(frozen=True)
class Side:
    """One run. `winners` has a config for the key of each shape."""

    name: str
    wall_s: float
    trials: int
    binaries: int
    winners: dict[str, Config]


def run_side(name: str, checkout: Path, workload: Workload, words: Sequence[object]) -> Side:
    with private_home() as folder, closing(Server(folder / "redis")) as server:
        log, script = folder / "cc.log", folder / "logging-cc"
        compiler = os.environ.get("CC") or "cc"
        script.write_text(
            f'#!/bin/sh\necho "$*" >> {shlex.quote(str(log))}\nexec {compiler} "$@"\n'
        )
        script.chmod(0o755)
        variables = environment(folder / "home", server.url) | {
            "CC": str(script),
            "FLEET_BACKENDS": "c",
            "PYTHONPATH": str(checkout.absolute()),
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }

        def fleet(*arguments: object, **more: str) -> str:
            command = [*FLEET, *map(str, arguments)]
            done = subprocess.run(command, capture_output=True, text=True, env=variables | more)
            if done.returncode:
                sys.exit(f"{name}: {arguments[0]} failed:\n{done.stdout}{done.stderr}")
            return done.stdout

        # Both sides then start with their bytecode compiled, as an installed Fleet does.
        warm_up = "tune", "gemm", "--shape", "M=8,N=8,K=8", "--budget", 1, "--timing", "admit"
        fleet(*warm_up, FLEET_HOME=str(folder / "other"), FLEET_URL="embedded")
        log.write_text("")
        started = time.monotonic()
        fleet("submit", "gemm", *words)
        with ExitStack() as stack:
            agents = []
            for at, device in enumerate(DEVICES):
                command = [*FLEET, "agent", "--box", f"box{at}", "--device", device, "--until-idle"]
                agents.append(stack.enter_context(subprocess.Popen(command, env=variables)))
                stack.callback(agents[-1].terminate)
            if any([agent.wait() for agent in agents]):  # noqa: C419  It waits for both.
                sys.exit(f"{name}: an agent failed.")
        wall_s = time.monotonic() - started
        found = json.loads(fleet("winners", "--json"))
        winners = {key_of(each["shape"]): each["config"] for each in found}
        if missing := [label_of(shape) for shape, _ in workload if key_of(shape) not in winners]:
            sys.exit(f"{name}: no winner for {', '.join(missing)}.")
        links = [line for line in log.read_text().splitlines() if "kernel.so" in line]
        trials = len(json.loads(fleet("trials", "--json")))
    return Side(name, wall_s, trials, sum("-DMR=" in line for line in links), winners)


def workload_times_s(sides: Sequence[Side], workload: Workload) -> list[list[float]]:
    """For the baseline and then each side, the workload's time in each round."""
    totals, rng = [[0.0] * ROUNDS for _ in range(1 + len(sides))], Random(0)
    task, device = load_task("gemm", [shape for shape, _ in workload]), find_device(DEVICES[0])
    with closing(Toolkits(None)) as toolkits:
        for shape, calls in workload:
            configs = [task.baseline("c", shape) or {}, *(s.winners[key_of(shape)] for s in sides)]
            with closing(Workspace(task, shape, device, toolkits)) as workspace:
                binaries = [workspace.builds.binary(config, never) for config in configs]
                runner = workspace.runner(never)
                firsts = (
                    min(runner.sample(b, 1, never).seconds for _ in range(3)) for b in binaries
                )
                depths = [batch_depth(seconds, True, BATCH_S) for seconds in firsts]
                for turn in range(ROUNDS):
                    for at in rng.sample(range(len(configs)), len(configs)):
                        sample = runner.sample(binaries[at], depths[at], never)
                        totals[at][turn] += calls * sample.per_launch_s
    return totals


def report(sides: Sequence[Side], workload: Workload) -> None:
    baseline, *times = workload_times_s(sides, workload)
    print(f"{len(workload)} shapes. With the baseline the workload takes {median(baseline):.3f} s.")
    for side, own in zip(sides, times, strict=True):
        configs = len({key_of(config) for config in side.winners.values()})
        line = (
            f"{side.name}: workload {median(own):.3f} s, wall time {side.wall_s:.0f} s, "
            f"{side.trials} trials, {side.binaries} binaries built, {configs} distinct winners."
        )
        if side is not sides[0]:
            ratios = [new / old for new, old in zip(own, times[0], strict=True)]
            low, high = median_interval(ratios, 0.025)
            line += (
                f" Over the release's: workload {median(ratios):.3f} ({low:.3f} to {high:.3f}), "
                f"wall time {side.wall_s / sides[0].wall_s:.3f}."
            )
        print(line, flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a checkout of the earlier release")
    parser.add_argument("--total", type=int, nargs="+", default=[200, 400], help="a run for each")
    parser.add_argument("--budget", type=int, default=25, help="the release's, for each shape")
    parser.add_argument("--saved", type=Path, help="keeps the release's result, to use it again")
    parser.add_argument("--shapes", type=int, default=len(WORKLOAD), help="only the first few")
    parser.add_argument("--timing", choices=["refuse", "admit"], default="refuse")
    parser.add_argument("--seed", type=int, default=0, help="of this code's runs")
    options = parser.parse_args(arguments)
    if not (options.release / "fleet" / "__main__.py").exists():
        parser.error(f"{options.release} is not a checkout of Fleet.")
    workload = WORKLOAD[: options.shapes]
    words = ["--budget", options.budget, "--timing", options.timing]
    for shape, _ in workload:
        words += ["--shape", label_of(shape).replace(" ", ",")]
    if options.saved and options.saved.exists():
        saved = json.loads(options.saved.read_text())
        if saved["words"] != words:
            parser.error(f"{options.saved} has other shapes, or another budget or timing.")
        sides = [Side(**saved["side"])]
    else:
        sides = [run_side(f"release, budget {options.budget}", options.release, workload, words)]
        if options.saved:
            options.saved.write_text(json.dumps({"words": words, "side": asdict(sides[0])}))
    with private_home() as folder:
        rows = (f"{shape['M']},{shape['N']},{shape['K']},{calls}\n" for shape, calls in workload)
        (file := folder / "transformer.csv").write_text("M,N,K,calls\n" + "".join(rows))
        words = ["--workload", file, "--timing", options.timing, "--seed", options.seed]
        for total in options.total:
            sides.append(run_side(f"total {total}", ROOT, workload, [*words, "--total", total]))
        os.environ["FLEET_HOME"] = str(folder)
        report(sides, workload)


if __name__ == "__main__":
    main()
