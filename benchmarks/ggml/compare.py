"""Times winners in turns with ggml, in this process. The caller sets the cores and threads.

Usage: python -m benchmarks.ggml.compare TURNS.so MODEL WINNERS. Prints a line of JSON for each.
"""

import ctypes
import itertools
import json
import math
import os
import sys
from contextlib import closing
from statistics import median
from typing import Any

import gguf
import numpy as np

from tuner.backends.cpu import cpu_device
from tuner.isolate.child import never
from tuner.measure.toolkit import Toolkits
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

ROUNDS = 30
STREAMS = 1, 4, 8
# Each side's copies of a matrix take this many times the last cache, and a turn about so long.
CACHES, TURN_S = 4, 0.004
# ggml rounds Q4_K's activations in groups of 256, and so differs by more than float32 would.
MAX_DIFFERENCE = 0.02


def compare(turns: Any, kernel: Any, tensor: Any, m: int, cache_bytes: int) -> dict[str, Any]:
    k, n = map(int, tensor.shape)
    x, y = np.random.default_rng(0).standard_normal((m, k), "f"), np.zeros((m, n), "f")
    calls = math.ceil(TURN_S / (tensor.n_bytes / 20e9 + m * n * k / 200e9))
    count = max(3, math.ceil(CACHES * cache_bytes / tensor.n_bytes / calls))
    arrays = (ctypes.c_void_p(each.ctypes.data) for each in (tensor.data, x, y))
    threads = len(os.sched_getaffinity(0))
    buffer = turns.open_ring(
        int(tensor.tensor_type), *arrays, m, n, k, count, calls, threads
    ).decode()
    turns.take_turn(0, None)
    theirs, y[...] = y.copy(), np.nan
    turns.take_turn(0, kernel)
    if not np.linalg.norm(y - theirs) < MAX_DIFFERENCE * np.linalg.norm(theirs):
        sys.exit(f"The two disagree on {tensor.name}.")
    # One place in the ring for all, so that none finds what another has just read.
    places = itertools.cycle(range(count))
    sides = {
        "ours_s": lambda: turns.take_turn(next(places), kernel),
        "ggml_s": lambda: turns.take_turn(next(places), None),
        **{
            way: lambda way=way: turns.read_turn(next(places), *way)
            for way in itertools.product(STREAMS, (False, True))
        },
    }
    times_s: dict[Any, list[float]] = {name: [] for name in sides}
    for turn in range(ROUNDS):
        for name in list(sides)[:: 1 if turn % 2 else -1]:
            times_s[name].append(sides[name]())
    turns.close_ring()
    medians = {name: median(each) for name, each in times_s.items()}
    read_s, read_each_s = (min(medians.pop((s, each)) for s in STREAMS) for each in (False, True))
    about = {"key": [m, n, k, tensor.tensor_type.name], "bytes": int(tensor.n_bytes)}
    return about | medians | {"read_s": read_s, "read_each_s": read_each_s, "buffer": buffer}


def main(library: str, model: str, winners: str) -> None:
    turns, device = ctypes.CDLL(library), cpu_device()
    turns.open_ring.restype = ctypes.c_char_p
    turns.take_turn.restype = turns.read_turn.restype = ctypes.c_double
    tensors = gguf.GGUFReader(model).tensors
    by_form = {(*map(int, each.shape), each.tensor_type.name): each for each in tensors}
    task = load_task("qmatmul", [shape for shape, _ in json.loads(winners)])
    with closing(Toolkits(None)) as toolkits:
        for shape, config in json.loads(winners):
            with closing(Workspace(task, shape, device, toolkits)) as workspace:
                kernel = ctypes.CDLL(workspace.builds.binary(config, never).path).qmatmul
            tensor = by_form[shape["K"], shape["N"], task.sizes(shape)["TYPE"]]
            found = compare(turns, kernel, tensor, shape["M"], device.cache_bytes)
            print(json.dumps(found | {"config": config}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
