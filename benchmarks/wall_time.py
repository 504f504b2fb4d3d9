"""Wall time for the same configs of the built-in gemm, beside Kernel Tuner.

Fleet runs first. Kernel Tuner then gets the same configs, source, compiler and
flags, checks each once, and times each with exactly as many launches as Fleet timed it with.
Fleet's time is that of the whole command: start-up, check shapes, warm-up, sentinel and gates.
The device's peaks are measured once and for all tasks, so the ratio is given without and with that.

Kernel Tuner's time leaves out Python's start.
"""

import argparse
import contextlib
import os
import time
import warnings
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.harness import fleet, private_home
from tuner.core.config import macro_of
from tuner.task.families import families

# The task as it is; and a quicker shape, timed a launch at a time as Kernel Tuner does.
SETTINGS = (512, "queued"), (256, "isolated")

_WRAPPER = """
/* Kernel Tuner searches this text. Unless it finds extern "C", it compiles the file as C++; and
   unless it finds #pragma omp, it unloads OpenMP from under its threads. */
#include <time.h>
float timed(float *c, const float *a, const float *b, int m, int n, int k) {
    static int checked;  /* The first call is Kernel Tuner's check. */
    float least = 1e9;
    for (int left = checked++ ? LAUNCHES : 1; left; left--) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        gemm(c, a, b, NULL, m, n, k, 1, 0, 0, 0);
        clock_gettime(CLOCK_MONOTONIC, &end);
        float ms = 1e3 * (end.tv_sec - start.tv_sec) + 1e-6 * (end.tv_nsec - start.tv_nsec);
        if (ms < least) least = ms;
    }
    return least;
}
"""


def kernel_tuner_seconds(trials: list[dict[str, Any]], size: int, folder: Path) -> float:
    from kernel_tuner import tune_kernel

    cases = ""
    for case, trial in enumerate(trials):
        macros = trial["config"] | {"LAUNCHES": trial["launches"]}
        defines = "".join(f"#define {name} {macro_of(value)}\n" for name, value in macros.items())
        cases += f"#if CASE == {case}\n{defines}#endif\n"
    source = folder / "timed.c"
    source.write_text(cases + families()["gemm"].with_name("gemm.c").read_text() + _WRAPPER)
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, size, size)).astype(np.float32)
    answer = [a @ b, *[None] * 5]
    native = "-march=native" if os.uname().machine == "x86_64" else "-mcpu=native"
    started = time.monotonic()
    with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
        results, _ = tune_kernel(
            "timed",
            str(source),
            1,
            [np.zeros_like(a), a, b, *[np.int32(size)] * 3],
            {"CASE": list(range(len(trials)))},
            answer=answer,
            atol=1e-3,
            iterations=1,
            lang="C",
            compiler="cc",
            compiler_options=["-O3", native, "-fopenmp", f"-I{families()['gemm'].parent}"],
            quiet=True,
        )
    seconds = time.monotonic() - started
    if sum(isinstance(result["time"], float) for result in results) != len(trials):
        raise SystemExit("Kernel Tuner did not time every config.")
    return seconds


def compare(size: int, mode: str, configs: int, seed: int) -> float:
    with private_home() as home:
        shape = f"M={size},N={size},K={size}"
        options = "--strategy", "random", "--seed", seed, "--budget", configs, "--shape", shape
        started = time.monotonic()
        fleet(home, "peaks", "--measure")
        peaks = time.monotonic() - started
        started = time.monotonic()
        fleet(home, "tune", "gemm", "--timing", mode, *options)
        ours = time.monotonic() - started
        trials = fleet(home, "trials", "--status", "ok")
        theirs = kernel_tuner_seconds(trials, size, home)
    costs = {
        rung: sum(t["rung_costs_s"][rung] for t in trials) for rung in trials[0]["rung_costs_s"]
    }
    timed = sum(trial["launches"] * trial["time_ms"] for trial in trials) / 1e3
    print(
        f"{size}^3 {mode}, seed {seed}, {len(trials)} configs: Fleet {ours:.1f} s, Kernel Tuner "
        f"{theirs:.1f} s, ratio {ours / theirs:.2f}; with the peaks {(ours + peaks) / theirs:.2f}. "
        f"Fleet's builds {costs['static']:.1f} s in "
        f"parallel, checks {costs['correctness']:.1f} s, timing {costs['timing']:.1f} s, of which "
        f"timed launches {timed:.1f} s.",
        flush=True,
    )
    return ours / theirs


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args(arguments)
    for size, mode in SETTINGS:
        ratios = [compare(size, mode, options.configs, seed) for seed in range(options.seeds)]
        print(f"{size}^3 {mode}: median ratio {median(ratios):.2f}")


if __name__ == "__main__":
    main()
