"""Clocks. Agents take one as an argument, so that the simulator can give them virtual time."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

from tuner.isolate.child import POLL_S, Halt, never


class Clock(Protocol):
    """A source of time, with the ways to wait for it."""

    def now(self) -> float:
        """Monotonic seconds."""

    def date(self) -> float:
        """Seconds since 1970."""

    def sleep(self, seconds: float, halt: Halt) -> None:
        """Sleeps, and returns early once `halt()` is true."""

    def every(self, period_s: float, tick: Callable[[], None]) -> Callable[[], None]:
        """Calls `tick` periodically in the background. Returns a function that stops that."""

    def in_background(self, work: Callable[[], None]) -> None:
        """Runs `work` without using the caller's time. The process does not wait for it at exit."""


class WallClock:
    """The real clock."""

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

    def in_background(self, work: Callable[[], None]) -> None:
        threading.Thread(target=work, daemon=True).start()


class FieldClock:
    """A `Clock` that takes its date from the field, so that boxes' clocks need not agree."""

    def __init__(self, clock: Clock) -> None:
        self.now, self.sleep, self.every = clock.now, clock.sleep, clock.every
        self.in_background = clock.in_background
        self._ahead_s = clock.date() - clock.now()

    def set(self, date: float) -> None:
        self._ahead_s = date - self.now()

    def date(self) -> float:
        return self.now() + self._ahead_s


class Stopwatch:
    """Adds up the time between each `start` and `stop`."""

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


class VirtualClock:
    """A simulated `Clock`, whose time passes only while every actor sleeps.

    Each actor has a thread, but only one runs at a time, and simultaneous events keep the order in
    which they were scheduled. So every run is the same. `halt` ends a wait for background work.
    """

    def __init__(self, halt: Halt = never) -> None:
        self._halt = halt
        self._now = 0.0
        self._events: list[tuple[float, int, threading.Semaphore | Callable[[], None]]] = []
        self._serials = itertools.count()
        self._actors = 0

    def now(self) -> float:
        return self._now

    def date(self) -> float:
        return self._now

    def sleep(self, seconds: float, halt: Halt) -> None:
        if not halt():
            self._after(seconds, turn := threading.Semaphore(0))
            self._run_next()
            turn.acquire()

    def every(self, period_s: float, tick: Callable[[], None]) -> Callable[[], None]:
        cancelled = threading.Event()

        def repeat() -> None:
            if not cancelled.is_set():
                tick()
                self._after(period_s, repeat)

        self._after(period_s, repeat)
        return cancelled.set

    def in_background(self, work: Callable[[], None]) -> None:
        (thread := threading.Thread(target=work, daemon=True)).start()
        while thread.is_alive() and not self._halt():
            thread.join(POLL_S)

    def run(self, actors: Sequence[Callable[[], None]]) -> None:
        """Starts all the actors at the current time, and returns when the last one ends."""

        def act(actor: Callable[[], None], turn: threading.Semaphore) -> None:
            turn.acquire()
            try:
                actor()
            finally:
                self._actors -= 1
                self._run_next()

        self._actors = len(actors)
        with ThreadPoolExecutor(len(actors)) as threads:
            running = []
            for actor in actors:
                self._after(0, turn := threading.Semaphore(0))
                running.append(threads.submit(partial(act, actor, turn)))
            self._run_next()
        for each in running:
            each.result()

    def _after(self, seconds: float, event: threading.Semaphore | Callable[[], None]) -> None:
        heapq.heappush(self._events, (self._now + seconds, next(self._serials), event))

    def _run_next(self) -> None:
        """Runs the ticks that are due before the next actor, and then wakes that actor."""
        while self._actors:
            self._now, _, event = heapq.heappop(self._events)
            if isinstance(event, threading.Semaphore):
                event.release()
                return
            event()
