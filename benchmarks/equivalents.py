"""Times one build of a family beside numpy's way to the same result, in turns, in this process.

Usage: python -m benchmarks.equivalents FAMILY SHAPE CONFIG..., the last two as JSON. The caller
sets the cores and OPENBLAS_NUM_THREADS. Prints a line of JSON for each config.

numpy's conv2d is a view of windows and one matrix product. Its matvec is sgemv on weights that were
widened off the clock.
"""

import ctypes
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from statistics import median, quantiles
from types import SimpleNamespace
from typing import Any

import numpy as np

from tuner.backends.base import Binary
from tuner.backends.cpu import cpu_device
from tuner.isolate.child import never
from tuner.measure.reference import draw
from tuner.measure.worker import copies_to_outgrow
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

ROUNDS = 30
TURN_S = 0.04
# Both libraries' idle threads spin for a while, and would take a core from the other.
SETTLING_S = 0.15

Call = Callable[[], object]


def gemm(v: Any) -> Call:
    a = v.a.reshape(-1, v.k, v.m).swapaxes(1, 2) if v.ta else v.a.reshape(-1, v.m, v.k)
    b = v.b.reshape(-1, v.n, v.k).swapaxes(1, 2) if v.tb else v.b.reshape(-1, v.k, v.n)
    return partial(np.matmul, a, b, v.c)


def conv2d(v: Any) -> Call:
    """Windows as a view, and one product: far faster than scipy.signal for many channels."""

    def call() -> None:
        x = np.pad(v.x, [(0, 0), (v.pad, v.pad), (v.pad, v.pad), (0, 0)])
        spans = [v.dilation * (size - 1) + 1 for size in (v.r, v.s)]
        windows = np.lib.stride_tricks.sliding_window_view(x, spans, axis=(1, 2))
        windows = windows[:, :: v.stride, :: v.stride, :, :: v.dilation, :: v.dilation]
        rows = windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, v.r * v.s * v.c)
        np.matmul(rows, v.filters.reshape(-1, v.f), v.y.reshape(-1, v.f))

    return call


def reduce(v: Any) -> Call:
    return partial(np.sum, v.x, axis=1, out=v.y)


def rms_norm(v: Any) -> Call:
    def call() -> None:
        scale = (np.vecdot(v.x, v.x) / v.width + v.epsilon) ** -0.5
        np.multiply(np.multiply(v.x, scale[:, None], v.y), v.weight, v.y)

    return call


def matvec(v: Any) -> Call:
    """On weights that were widened beforehand, off the clock: numpy has no faster way."""
    return partial(np.matmul, v.w * v.scales.repeat(32, axis=1)[:, : v.width], v.x, v.y)


def aligned(array: Any) -> Any:
    room = np.empty(array.nbytes + 64, np.uint8)
    start = -room.ctypes.data % 64
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def per_call_s(calls: Iterator[Call], seconds: float) -> float:
    count, started = 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - started) < seconds:
        next(calls)()
        count += 1
    return elapsed_s / count


def compare(workspace: Workspace, config: dict[str, Any]) -> dict[str, Any]:
    """Both go round the same copies of the arrays, which outgrow the cache, as when tuning."""
    if not isinstance(binary := workspace.builds.get(config, never).result, Binary):
        sys.exit(binary.detail)
    kernel = getattr(ctypes.CDLL(binary.path), workspace.task.name)
    problem, rng = workspace.task.problem(workspace.shape), np.random.default_rng(0)
    first = {a.name: a.value if a.extents is None else draw(a, rng) for a in problem.arguments}
    copies = [
        {name: aligned(each) if np.ndim(each) else each for name, each in first.items()}
        for _ in range(copies_to_outgrow(workspace.device.cache_bytes, problem, 64))
    ]

    def plain(value: Any, kind: str) -> Any:
        if np.ndim(value):
            return ctypes.c_void_p(value.ctypes.data)
        return ctypes.c_float(value) if kind == "float32" else value

    ours = [partial(kernel, *(plain(c[a.name], a.type) for a in problem.arguments)) for c in copies]
    theirs = [globals()[workspace.task.name](SimpleNamespace(**copy)) for copy in copies]
    output = copies[0][problem.arguments[0].name]
    theirs[0]()
    expected, output[...] = output.copy(), np.nan
    ours[0]()
    if not np.abs(output - expected).max() <= 1e-4 * np.abs(expected).max():
        sys.exit("The two disagree.")

    # One place in the rotation for both, so that neither finds what the other has just read.
    places = itertools.cycle(range(len(copies)))
    sides = [map(calls.__getitem__, places) for calls in (ours, theirs)]
    times_s: list[list[float]] = [[], []]
    for turn in range(ROUNDS):
        for side in (0, 1) if turn % 2 else (1, 0):
            time.sleep(SETTLING_S * (len(os.sched_getaffinity(0)) > 1))
            per_call_s(sides[side], TURN_S / 4)
            times_s[side].append(per_call_s(sides[side], TURN_S))
    ratios = [other / own for own, other in zip(*times_s, strict=True)]
    return {
        "ours_ms": 1e3 * median(times_s[0]),
        "numpy_ms": 1e3 * median(times_s[1]),
        "quartiles": quantiles(ratios),
    }


if __name__ == "__main__":
    family, (shape, *configs) = sys.argv[1], map(json.loads, sys.argv[2:])
    with closing(Workspace(load_task(family, [shape]), shape, cpu_device(), None)) as opened:
        for each in configs:
            print(json.dumps(compare(opened, each)), flush=True)
