"""`@tuner.autotune` beside `@triton.autotune`, on one matmul and one list of configs."""

import os
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import tuner
from benchmarks.gpu.environment import ROOT
from benchmarks.gpu.step import StepRun
from fleet.control.reader import FieldReader
from fleet.field import open_field
from tuner.backends.devices import find_device
from tuner.backends.python.packages import TORCH_BACKENDS, is_interpreting
from tuner.core.modules import load_module

SIZE, INTERPRETED_SIZE = 4096, 64
ROUNDS = 5
# BM, BN, BK, num_warps, num_stages
TILINGS = [
    (64, 64, 32, 4, 2), (64, 128, 32, 4, 4), (128, 64, 32, 4, 4), (128, 128, 32, 4, 4),
    (128, 128, 64, 8, 3), (64, 256, 32, 4, 4), (256, 128, 64, 8, 3), (128, 256, 64, 8, 3),
]  # fmt: skip
MIN_SPEED_RATIO = 0.95
MAX_CLOCK_RATIO = 1.25


def compare(run: StepRun) -> None:
    """Each tuner starts with an empty Triton cache. In the interpreter only the code is checked."""
    if not (find_spec("torch") and find_spec("triton")):
        return run.skip("torch and Triton are not both here")
    import torch
    import triton

    device, on_gpu = find_device(run.selector), not is_interpreting()
    if on_gpu and not (device.backend in TORCH_BACKENDS and torch.cuda.is_available()):
        return run.skip(f"torch cannot use {run.selector}")
    place, size = (f"cuda:{device.index}", SIZE) if on_gpu else ("cpu", INTERPRETED_SIZE)
    if on_gpu:
        torch.cuda.set_device(device.index)
    bench = triton.testing.do_bench if on_gpu else _time_on_host
    a, b = (torch.randn(size, size, dtype=torch.float16, device=place) for _ in "ab")
    configs = [
        triton.Config({"BM": m, "BN": n, "BK": k, "GROUP": 8}, num_warps=warps, num_stages=stages)
        for m, n, k, warps, stages in TILINGS
    ]
    example = load_module(ROOT / "examples" / "triton" / "matmul.py")
    inner, key, kernels = example.matmul_kernel.fn, ["M", "N", "K"], {}
    for name, decorator in ("triton", triton.autotune), ("fleet", tuner.autotune):
        os.environ["TRITON_CACHE_DIR"] = str(Path(run.scratch, f"{name}-cache"))
        kernel = decorator(configs, key, do_bench=None if on_gpu else bench)(inner)
        example.matmul_kernel = kernels[name] = kernel
        started = time.monotonic()
        error = float((example.matmul(a, b) - a.float() @ b.float()).abs().max())
        run.record(**{f"{name}_s": time.monotonic() - started, name: str(kernel.best_config)})
        run.require(error < 0.01 * size**0.5, f"{name}'s winner is off by {error:.3g}.")
    with closing(open_field(None)) as field:
        winners = [v for v in FieldReader(field).winners() if v.subject.backend == "python"]
    run.require(winners, "Fleet found no winner. See the log.")
    times_ms: dict[str, list[float]] = {name: [] for name in kernels}
    for name in [*kernels] * ROUNDS:
        example.matmul_kernel = kernels[name]
        times_ms[name].append(bench(lambda: example.matmul(a, b), quantiles=[0.5, 0.2])[0])
    ratio = median(t / f for t, f in zip(times_ms["triton"], times_ms["fleet"], strict=True))
    run.record(f"Fleet's winner has {ratio:.2f} of the speed of Triton's", speed_ratio=ratio)
    for view in winners:
        clocks = view.winner.time_ms / median(times_ms["fleet"])
        run.record(winner_ms=view.winner.time_ms, over_do_bench=clocks, note=view.winner.note)
        agree = 1 / MAX_CLOCK_RATIO < clocks < MAX_CLOCK_RATIO
        run.require(agree or not on_gpu, f"Fleet's time is {clocks:.2f} of `do_bench`'s.")
    return run.require(ratio > MIN_SPEED_RATIO or not on_gpu, "Triton's winner is faster.")


def _time_on_host(call, quantiles):
    started = time.perf_counter()
    call()
    return [1e3 * (time.perf_counter() - started)] * len(quantiles)
