"""What the Python backend costs beyond its kernel, and what a hit of `@tuner.autotune` costs.

`fleet tune` tries 50 configs of a 1 ms sine, three times, each from an empty FLEET_HOME. Overhead
is the wall time outside the kernel for each trial, start-up and the gate included. For a hit, both
decorators wrap a kernel that does nothing and has a matmul's 12 arguments, in interleaved rounds.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import environment, fleet, private_home

CONFIGS = 50
RUNS = 3
_TASK = """
name = "waves"
reference = "reference.py:waves"
shapes = [{{ N = {size} }}]
args = [
  {{ name = "y", role = "out", type = "float64", shape = ["N"] }},
  {{ name = "x", type = "float64", shape = ["N"] }},
]
[knobs]
PARTS = {{ min = 1, max = {configs} }}
[kernel.python]
source = "waves.py"
arrays = "{library}"
"""
# A process that calls the kernel is a worker. Each notes its start, and its time in the kernel.
_KERNEL = """
import mmap, os, time
import {library} as library

spent = None

def waves(y, x, PARTS):
    global spent
    started = time.perf_counter()
    step = -(-len(x) // PARTS)
    for at in range(0, len(x), step):
        library.sin(x[at : at + step], out=y[at : at + step])
    if spent is None:
        with open(f"{folder}/worker-{{os.getpid()}}", "w+b") as file:
            file.truncate(8)
            spent = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
    spent[0] += time.perf_counter() - started
"""
_SIZE = """
import sys, timeit
library = __import__(sys.argv[1])
x = library.linspace(-1, 1, 100_000, dtype=library.float64)
print(round(1e-3 * len(x) / min(timeit.repeat(lambda: library.sin(x), number=1, repeat=200))))
"""
# Both wrappers call a kernel that does nothing, with the arguments of a matmul.
_HITS = """
import os, statistics, timeit
import torch, triton, triton.language as tl
import tuner

@triton.jit
def kernel(a, b, c, M, N, K, s0, s1, s2, s3, s4, s5, BM: tl.constexpr, BN: tl.constexpr):
    at = tl.arange(0, BM)
    tl.store(c + at, tl.load(a + at, at < M * K) + tl.load(b + at, at < K * N), at < M * N)

configs = [triton.Config({"BM": size, "BN": size}) for size in (64, 128)]
args = *(torch.rand(8, 8) for _ in "abc"), 8, 8, 8, 8, 1, 8, 1, 8, 1
ours = tuner.autotune(configs, ["M", "N", "K"])(kernel)
theirs = triton.autotune(configs, ["M", "N", "K"], do_bench=lambda *_, **k: [1, 1, 1])(kernel)
for each in ours, theirs:
    each[(1,)](*args)
kernel.run = ours._launch = lambda *args, **keywords: None
calls = [lambda: kernel[(1,)](*args, BM=64, BN=64), lambda: ours[(1,)](*args)]
calls.append(lambda: theirs[(1,)](*args))
rounds = [[timeit.timeit(call, number=2000) / 2000 for call in calls] for _ in range(50)]
print(*(statistics.median(1e6 * (each[at] - each[0]) for each in rounds) for at in (1, 2)))
"""


def _search(library: str, size: int) -> tuple[float, ...]:
    with private_home() as home:
        (folder := home / "waves").mkdir()
        (folder / "task.toml").write_text(_TASK.format(size=size, configs=CONFIGS, library=library))
        (folder / "waves.py").write_text(_KERNEL.format(library=library, folder=home))
        reference = 'import numpy\ndef waves(x):\n    return {"y": numpy.sin(x)}\n'
        (folder / "reference.py").write_text(reference)
        started = time.monotonic()
        report = fleet(home, "tune", folder, "--budget", CONFIGS)
        wall_s = time.monotonic() - started
        assert report["new_trials"] == CONFIGS
        workers = [memoryview(file.read_bytes()).cast("d")[0] for file in home.glob("worker-*")]
        beyond_s = (wall_s - sum(workers)) / CONFIGS
        return report["winners"][0]["time_ms"], wall_s, len(workers), beyond_s


def _hits_us() -> list[float]:
    with private_home() as home:
        (script := Path(home, "hits.py")).write_text(_HITS)
        variables = environment(home) | {"TRITON_INTERPRET": "1"}
        return list(
            map(float, subprocess.check_output([sys.executable, script], env=variables).split())
        )


def main(arguments: list[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    print(f"| arrays | the winner | `fleet tune`, {CONFIGS} configs | workers | overhead |")
    print("| --- " * 5 + "|")
    for library in "numpy", "torch":
        size = int(subprocess.check_output([sys.executable, "-c", _SIZE, library]))
        times_ms, walls_s, workers, beyond_s = zip(
            *(_search(library, size) for _ in range(RUNS)), strict=True
        )
        cells = (
            f"{median(times_ms):.2f} ms",
            f"{median(walls_s):.1f} s (at most {max(walls_s):.1f})",
        )
        more = f"at most {max(workers)}", f"{median(beyond_s):.2f} s"
        print(f"| {' | '.join([library, *cells, *more])} |")
    ours, theirs = _hits_us()
    print(f"A hit adds {ours:.1f} us, Triton {theirs:.1f}: {ours / theirs:.2f} of it.")


if __name__ == "__main__":
    main()
