"""Time, as an argument: the simulator gives agents a clock of its own."""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from tuner.isolate.child import POLL_S, Halt


class Clock(Protocol):
    def now(self) -> float:
        """Seconds that only ever rise."""

    def date(self) -> float:
        """Seconds since 1970."""

    def sleep(self, seconds: float, halt: Halt) -> None:
        """Returns early once `halt` says so."""

    def every(self, period_s: float, tick: Callable[[], None]) -> Callable[[], None]:
        """Calls `tick` whatever else is going on, until the function that it gives is called."""

    def aside(self, work: Callable[[], None]) -> None:
        """Runs it so that none of the caller's time passes. No exit waits for it."""


class WallClock:
    def now(self) -> float:
        return time.monotonic()

    def date(self) -> float:
        return time.time()

    def sleep(self, seconds: float, halt: Halt) -> None:
        until = self.now() + seconds
        while (left_s := until - self.now()) > 0 and not halt():
            time.sleep(min(left_s, POLL_S))

    def every(self, period_s: float, tick: Callable[[], None]) -> Callable[[], None]:
        cancelled = threading.Event()

        def repeat() -> None:
            while not cancelled.wait(period_s):
                tick()

        def cancel() -> None:
            cancelled.set()
            thread.join()

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        return cancel

    def aside(self, work: Callable[[], None]) -> None:
        threading.Thread(target=work, daemon=True).start()


class FieldClock:
    """A `Clock` whose date is the field's, as last heard, so that boxes' own need not agree."""

    def __init__(self, clock: Clock) -> None:
        self.now, self.sleep, self.every = clock.now, clock.sleep, clock.every
        self.aside = clock.aside
        self._ahead_s = clock.date() - clock.now()

    def set(self, date: float) -> None:
        self._ahead_s = date - self.now()

    def date(self) -> float:
        return self.now() + self._ahead_s


class Stopwatch:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._before_s = 0.0
        self._started: float | None = None

    @property
    def running(self) -> bool:
        return self._started is not None

    def read(self) -> float:
        return self._before_s + (0 if self._started is None else self._clock.now() - self._started)

    def start(self) -> None:
        self._before_s, self._started = self.read(), self._clock.now()

    def stop(self) -> None:
        self._before_s, self._started = self.read(), None


WALL_CLOCK: Clock = WallClock()
