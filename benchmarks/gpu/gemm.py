"""The main job: `fleet tune gemm`, and then its winner beside the vendor's library."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import numpy as np

from benchmarks.gpu.chain import chain_task, launch, locked_device, open_task
from benchmarks.gpu.step import StepRun
from benchmarks.harness import FLEET
from tuner.backends.base import Device
from tuner.backends.gpu.identity import AMD, APPLE, NVIDIA
from tuner.core.config import Shape, label_of
from tuner.task.file import load_task
from tuner.task.task import Task

# Beyond the largest, checking each config on the host would be most of the time.
SIZES = 64, 128, 256, 512, 1024, 2048
LAUNCHES_OF_WORK = 4
ROUNDS, TURN_S = 20, 0.03

Product = Callable[[int], None]
"""Multiplies two matrices so many times, and waits for the device."""


def size_for(run: StepRun) -> int:
    """The side of a product that the device does in a few milliseconds."""
    with locked_device(run) as device:
        shape = chain_task(run, device).spec.shapes[0]
    work = LAUNCHES_OF_WORK * shape["N"] * shape["TURNS"]  # Multiply-adds in about 4 ms.
    return max((each for each in SIZES if each**3 <= work), default=SIZES[0])


def tuned(run: StepRun, family: str, shape: Shape, seconds: float) -> tuple[Any, list[Any]]:
    """Runs `fleet tune`, and gives its report and the shape's trials. No config may be broken."""
    words = ["tune", family, "--device", run.selector, "--shape", label_of(shape).replace(" ", ",")]
    words += ["--budget", str(run.budget), "--time", f"{max(1, int(0.8 * seconds - 8))}s"]
    run.record(command=" ".join(["fleet", *words]))
    done = subprocess.run([*FLEET, *words, "--json"], stdout=subprocess.PIPE)
    run.require(done.returncode == 0, f"It ended with status {done.returncode}. See the log.")
    if not done.stdout:
        return {}, []
    report = json.loads(done.stdout)
    trials = json.loads(subprocess.check_output([*FLEET, "trials", family, "--json"]))
    broken = [trial for trial in trials if trial["status"] in ("wrong", "crash", "build-error")]
    run.require(not broken, f"{len(broken)} configs are broken, such as {broken[:1]}.")
    run.require(report["winners"], "It found no winner.")
    return report, trials


def tune(run: StepRun) -> None:
    size, started = size_for(run), time.monotonic()
    report, trials = tuned(run, "gemm", dict.fromkeys("MNK", size), run.left_s)
    if not report:
        return
    costs_s: Counter[str] = Counter()
    for trial in trials:
        costs_s.update(trial["rung_costs_s"])
    rate = 60 * report["new_trials"] / (time.monotonic() - started)
    failures = Counter(f"{t['status']}: {t['cause']}" for t in trials if t["status"] != "ok")
    run.record(trials=len(trials), trials_a_minute=rate, failures=failures, rung_costs_s=costs_s)
    for winner in report["winners"]:
        Path(run.scratch, "winner.json").write_text(json.dumps(winner))
        run.record(
            f"{len(trials)} trials at {size}^3, {rate:.0f} a minute; the winner does "
            f"{winner['gflops']:,.1f} GFLOP/s, {winner['speedup']:.2f}x the baseline",
            winner=winner,
        )


def library(run: StepRun) -> None:
    """In float32 and on warm caches."""
    if not (saved := Path(run.scratch, "winner.json")).exists():
        return run.skip("the tune step gave no winner")
    winner = json.loads(saved.read_text())
    size, task = winner["shape"]["M"], load_task("gemm", [winner["shape"]], {"cache": "warm"})
    with locked_device(run) as device:
        if not (found := torch_product(device, size, size, size) or _cupy(device, size)):
            return run.skip("neither torch nor CuPy is here for this device")
        figures = beside(run, task, device, winner, *found)
    ratio, name = figures["speed_ratio"], figures["library"]
    return run.record(f"the winner has {ratio:.2f} of the speed of {name}", **figures)


def beside(
    run: StepRun, task: Task, device: Device, winner: Any, name: str, product: Product
) -> dict[str, Any]:
    """Times the winner and a library in turns. The library is timed by the host, in batches."""
    depth = max(1, round(TURN_S / (winner["time_ms"] / 1e3)))
    product(depth)
    ours_s, theirs_s = [], []
    with open_task(run, task, device) as workspace:
        while len(ours_s) < ROUNDS and (len(ours_s) < 2 or run.left_s > 3):
            ours_s.append(launch(workspace, depth, winner["config"]).seconds / depth)
            started = time.perf_counter()
            product(depth)
            theirs_s.append((time.perf_counter() - started) / depth)
    low, ratio, high = quantiles([b / a for a, b in zip(ours_s, theirs_s, strict=True)])
    gigaflops = winner["gflops"] * winner["time_ms"] / 1e3
    return {
        "library": name,
        "speed_ratio": ratio,
        "quartiles": [low, high],
        "winner_gflops": gigaflops / median(ours_s),
        "library_gflops": gigaflops / median(theirs_s),
    }


def _index(device: Device) -> int:
    """CUDA and HIP number their devices as the libraries do. Other backends get the first."""
    return device.index if device.backend in ("cuda", "hip") else 0


def torch_product(
    device: Device, m: int, n: int, k: int, kind: str = "float32", is_turned: bool = False
) -> tuple[str, Product] | None:
    """On a GPU it is cuBLAS's or hipBLASLt's. With `is_turned`, B is stored N x K."""
    if not find_spec("torch"):
        return None
    import torch

    if device.on_host:
        place, module = "cpu", torch.cpu
    elif device.vendor == APPLE and torch.backends.mps.is_available():
        place, module = "mps", torch.mps
    elif device.vendor == (AMD if torch.version.hip else NVIDIA) and torch.cuda.is_available():
        place, module = "cuda", torch.cuda
        torch.cuda.set_device(_index(device))
        if torch.version.hip and kind != "float32":
            torch.backends.cuda.preferred_blas_library("hipblaslt")
    else:
        return None
    torch.set_float32_matmul_precision("highest")
    sizes = (m, k), (n, k) if is_turned else (k, n), (m, n)
    a, b, c = (torch.randn(each, device=place, dtype=getattr(torch, kind)) for each in sizes)
    b = b.T if is_turned else b

    def product(times: int) -> None:
        for _ in range(times):
            torch.mm(a, b, out=c)
        module.synchronize()

    return f"torch {torch.__version__} on {place}", product


def _cupy(device: Device, size: int) -> tuple[str, Product] | None:
    if device.vendor not in (NVIDIA, AMD) or not find_spec("cupy"):
        return None
    import cupy

    (gpu := cupy.cuda.Device(_index(device))).use()
    # Made on the host: CuPy would compile a generator, against whichever headers a kit has brought.
    values = np.random.default_rng(0).standard_normal((3, size, size), np.float32)
    a, b, c = map(cupy.asarray, values)

    def product(times: int) -> None:
        for _ in range(times):
            cupy.dot(a, b, out=c)
        gpu.synchronize()

    return f"CuPy {cupy.__version__}", product
