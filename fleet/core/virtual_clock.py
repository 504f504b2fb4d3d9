"""Virtual time: several agents run as they would side by side, and no second is waited for."""

import heapq
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tuner.isolate.child import POLL_S, Halt, never


class VirtualClock:
    """A `Clock` whose time passes only while every actor sleeps.

    Each actor has a thread, but just one runs at a time, and events of the same moment keep the
    order in which they were made. So a run is the same every time. `halt` ends a wait for work
    that was set aside.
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
            self._hand_on()
            turn.acquire()

    def every(self, period_s: float, tick: Callable[[], None]) -> Callable[[], None]:
        cancelled = threading.Event()

        def repeat() -> None:
            if not cancelled.is_set():
                tick()
                self._after(period_s, repeat)

        self._after(period_s, repeat)
        return cancelled.set

    def aside(self, work: Callable[[], None]) -> None:
        (thread := threading.Thread(target=work, daemon=True)).start()
        while thread.is_alive() and not self._halt():
            thread.join(POLL_S)

    def run(self, actors: Sequence[Callable[[], None]]) -> None:
        """Starts them all at this moment, and returns when the last has."""

        def act(actor: Callable[[], None], turn: threading.Semaphore) -> None:
            turn.acquire()
            try:
                actor()
            finally:
                self._actors -= 1
                self._hand_on()

        self._actors = len(actors)
        with ThreadPoolExecutor(len(actors)) as threads:
            running = []
            for actor in actors:
                self._after(0, turn := threading.Semaphore(0))
                running.append(threads.submit(partial(act, actor, turn)))
            self._hand_on()
        for each in running:
            each.result()

    def _after(self, seconds: float, event: threading.Semaphore | Callable[[], None]) -> None:
        heapq.heappush(self._events, (self._now + seconds, next(self._serials), event))

    def _hand_on(self) -> None:
        """Runs the ticks that are due before the next actor is, and wakes that."""
        while self._actors:
            self._now, _, event = heapq.heappop(self._events)
            if isinstance(event, threading.Semaphore):
                event.release()
                return
            event()
