"""Times calls of a Python kernel, on the host or on a GPU."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from tuner.backends.base import Sample

Calls = Sequence[Callable[[], Any]]

CALIBRATION_CYCLES = 10**7
HOLD_RATIO = 2
MIN_HOLD_S, MAX_HOLD_S = 1e-4, 0.1
MAX_EARLY_STARTS = 3
WITH_HOST = "timed with its work on the host, because it waits for the GPU"


def time_on_host(calls: Calls) -> tuple[Sample, Any]:
    """Also returns what the last call returned."""
    cpu_s, started = time.process_time(), time.perf_counter()
    for call in calls:
        result = call()
    seconds = time.perf_counter() - started
    return Sample(seconds, len(calls), time.process_time() - cpu_s), result


class StreamTimer:
    """Times calls between two events. `cuda` is `torch.cuda`, which also drives AMD's GPUs.

    A launch costs Python tens of microseconds, more than many kernels take. So the stream first
    spins for longer than queueing the calls should take, and they then run back to back.
    """

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._start, self._end = (cuda.Event(enable_timing=True) for _ in range(2))
        self._queueing_s: dict[str, float] = {}
        self._early_starts: dict[str, int] = {}
        for _ in "loading the spinning kernel", "timing it":
            self._start.record()
            cuda._sleep(CALIBRATION_CYCLES)
            self._cycles_per_s = CALIBRATION_CYCLES / self._elapsed_s()

    def __call__(self, kernel: str, calls: Calls) -> tuple[Sample, Any]:
        """`kernel` names the config and shape, whose last batch tells how long to spin."""
        waits = self._early_starts.get(kernel, 0) >= MAX_EARLY_STARTS
        if holds := kernel in self._queueing_s and not waits:
            wanted_s = MIN_HOLD_S + HOLD_RATIO * self._queueing_s[kernel] * len(calls)
            self._cuda._sleep(round(min(wanted_s, MAX_HOLD_S) * self._cycles_per_s))
        self._start.record()
        queued, result = time_on_host(calls)
        if holds:
            early = self._start.query()
            self._early_starts[kernel] = self._early_starts.get(kernel, 0) + 1 if early else 0
        self._queueing_s[kernel] = queued.per_launch_s
        return Sample(self._elapsed_s(), len(calls), note=WITH_HOST if waits else ""), result

    def _elapsed_s(self) -> float:
        self._end.record()
        self._cuda.synchronize()  # It also reports a fault on any other stream.
        return float(self._start.elapsed_time(self._end)) / 1e3
