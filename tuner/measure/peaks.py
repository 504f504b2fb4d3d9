"""Measures a device's peak arithmetic rate and bandwidth, by timing a built-in kernel."""

import tomllib
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

from tuner.backends.base import Device
from tuner.core.activity import doing
from tuner.core.config import Shape
from tuner.core.errors import DeviceError
from tuner.isolate.child import Halt
from tuner.measure.ladder import Ladder
from tuner.measure.meters import Meters
from tuner.measure.toolkit import Toolkits
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task
from tuner.task.roofline import Peaks

PROBE = Path(__file__).parent / "probe"
ARITHMETIC = {"N": 3 << 13, "ROWS": 1, "TURNS": 1024}
# Almost nothing but reads. On a CPU the sums stay in cache; a GPU needs many to be fully used.
HOST_STREAM = {"N": 3 << 14, "ROWS": 64, "TURNS": 0}
GPU_STREAM = {"N": 3 << 17, "ROWS": 16, "TURNS": 0}
COPY = {"N": 3 << 19, "ROWS": 1, "TURNS": 0}
# A time under MIN_MS did not use the whole device, so the size is multiplied by GROWTH.
MIN_MS, GROWTH = 0.1, {"flops": 128, "bytes": 16}


@cache
def can_measure_peaks(backend: str) -> bool:
    return backend in tomllib.loads((PROBE / "task.toml").read_text())["kernel"]


@doing("Measuring the peaks")
def measure_peaks(
    device: Device, place: Toolkits | Path, meters: Meters, halt: Halt, contended: str = "refuse"
) -> Peaks:
    """Raises `DeviceError` if no timing is reliable."""

    def rate(sizes: dict[str, int], of: str, grown: bool = False) -> float:
        shape: Shape = {**sizes}
        timing = {"cache": "warm" if of == "flops" else "sustained", "contended": contended}
        task = load_task(PROBE, [shape], timing)
        with closing(Workspace(task, shape, device, place, halt)) as workspace:
            ladder = Ladder(workspace, replace(meters, power=None))
            trials = [
                ladder.evaluate(c, None, halt) for c in task.space(device.backend, shape).walk()
            ]
        time_ms = min(filter(None, (trial.time_ms for trial in trials)), default=None)
        if time_ms is None:
            why = next(trial.rejection.detail for trial in trials if trial.rejection)
            raise DeviceError(f"the peaks of {device.name} cannot be measured: {why.rstrip('.')}.")
        if time_ms < MIN_MS and not grown:
            return rate(sizes | {"N": sizes["N"] * GROWTH[of]}, of, grown=True)
        work = 2 * sizes["TURNS"] if of == "flops" else 4 * (sizes["ROWS"] + 1)
        return sizes["N"] * work / time_ms / 1e6

    streams = HOST_STREAM if device.on_host else GPU_STREAM, COPY
    return Peaks(rate(ARITHMETIC, "flops"), max(rate(shape, "bytes") for shape in streams))
