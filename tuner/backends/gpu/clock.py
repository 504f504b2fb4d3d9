"""Timing on a GPU: batches of launches, and a check of its clock against the host's.

A clock that counts Apple's ticks is converted. One that is missing, gives zeros as Metal may at any
time, or runs at any other rate is replaced by the host's, which includes launch overhead.
"""

import time
from collections.abc import Callable, Iterator

# Well within a stream's queue, which would block the host if it filled while the stream is held.
LAUNCHES_AT_ONCE = 256
MIN_SPAN_S = 0.02
MAX_SPAN_S = 1.0
# The check goes on until the delay of reading the clock is at most this share of the span.
PRECISION = 0.1
TOLERANCE = 0.02
# OpenCL on Apple silicon counts ticks of 24 MHz, and calls them nanoseconds.
MACH_TICK_NS = 125 / 3


def batches(first: int, launches: int, size: int = LAUNCHES_AT_ONCE) -> Iterator[range]:
    end = first + launches
    return (range(start, min(end, start + size)) for start in range(first, end, size))


class DeviceClock:
    """Converts a device's time to seconds. `note` tells the user of any correction.

    `read_s` runs a trivial command on the device, and gives the device's time at its end.
    """

    def __init__(
        self, read_s: Callable[[], float], host_s: Callable[[], float] = time.perf_counter
    ) -> None:
        self.note = ""
        self._scale: float | None = 1.0
        device_s, least_s, most_s = _measure_span(read_s, host_s)

        def agrees(scale: float) -> bool:
            return (1 - TOLERANCE) * least_s <= scale * device_s <= (1 + TOLERANCE) * most_s

        if not device_s > 0:
            self.use_host("the device gives no timestamps")
        elif agrees(1):
            pass
        elif agrees(MACH_TICK_NS):
            self._scale = MACH_TICK_NS
            self.note = "the device's timestamps are ticks of 125/3 ns, and were converted"
        else:
            self.use_host(f"the device's clock runs at {device_s / most_s:.2g} times real time")

    def use_host(self, reason: str) -> None:
        """Switches to the host's clock until the worker ends, so that clocks never alternate."""
        if self._scale is not None:
            self._scale = None
            self.note = f"timed by the host's clock, with launch overhead, because {reason}"

    def seconds(self, device_s: float, host_s: float) -> float:
        return host_s if self._scale is None else self._scale * device_s


def _measure_span(
    read_s: Callable[[], float], host_s: Callable[[], float]
) -> tuple[float, float, float]:
    """The device's time between two readings, and the least and the most that really passed.

    A busy machine only widens the bounds, so it cannot make a good clock look wrong. Readings
    follow each other without a pause, because some clocks stop while the GPU sleeps.
    """
    read_s()  # The first one may compile.
    before_first, first, after_first = host_s(), read_s(), host_s()
    while True:
        before_last, last, after_last = host_s(), read_s(), host_s()
        least_s, most_s = before_last - after_first, after_last - before_first
        precise = most_s - least_s <= PRECISION * least_s
        if least_s >= MAX_SPAN_S or (least_s >= MIN_SPAN_S and precise):
            return last - first, least_s, most_s
