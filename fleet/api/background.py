"""Runs the engine in a thread, on behalf of a program that is not the `fleet` command.

Python raises `KeyboardInterrupt` only in the main thread. With the engine in another, Ctrl-C cannot
interrupt a write to the field, and no signal handler is needed.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from fleet.core.text import printable
from tuner.core.locks import giving_up_if
from tuner.core.thread_pools import thread_pools

T = TypeVar("T")
Post = Callable[[Callable[[], object]], None]
"""Queues a function, which the caller's thread then runs."""

_THREAD_NAME = "fleet-tune"
_LOGGERS = logging.getLogger("fleet"), logging.getLogger("tuner")


def run_in_background(
    work: Callable[[threading.Event, Post], T], on_message: Callable[[str], None]
) -> T:
    """Calls `work` in a new thread, and returns its result or raises its error.

    Meanwhile this thread runs what `work` posts, and passes each log line to `on_message`. If this
    thread raises, it sets the event that `work` was given, and first waits for `work` to return.
    """
    queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
    stop = threading.Event()
    result: Future[T] = Future()

    def run() -> None:
        try:
            relay = _LogRelay(lambda line: queue.put(partial(on_message, line)))
            with _SETTINGS.for_call(relay), giving_up_if(lambda _: stop.is_set()):
                result.set_result(work(stop, queue.put))
        except BaseException as error:
            result.set_exception(error)
        finally:
            queue.put(None)

    thread = threading.Thread(target=run, name=_THREAD_NAME, daemon=True)
    try:
        thread.start()
        while posted := queue.get():
            posted()
    finally:
        stop.set()
        if thread.is_alive():
            thread.join()
    return result.result()


class _LogRelay(logging.Handler):
    """Passes on the records of the thread that made it, and of helpers such as the heartbeat."""

    def __init__(self, send: Callable[[str], None]) -> None:
        super().__init__()
        self._send = send
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread or record.threadName != _THREAD_NAME:
            level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
            self._send(level + printable(record.getMessage()))


class _ProcessSettings:
    """The process-wide settings that calls change. The last call to end restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._restore = ExitStack()

    @contextmanager
    def for_call(self, handler: logging.Handler) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self._change()
            self._calls += 1
            for logger in _LOGGERS:
                logger.addHandler(handler)
        try:
            yield
        finally:
            with self._lock:
                for logger in _LOGGERS:
                    logger.removeHandler(handler)
                self._calls -= 1
                if not self._calls:
                    self._restore.close()

    def _change(self) -> None:
        # The model strategy limits BLAS to one thread while it fits. Two searches that overlap
        # could restore each other's limit, so the original one is saved here.
        self._restore.enter_context(thread_pools().select(user_api="blas").limit(limits=None))
        for logger in _LOGGERS:
            self._restore.callback(logger.setLevel, logger.level)
            self._restore.callback(setattr, logger, "propagate", logger.propagate)
            logger.setLevel(logging.INFO)
            logger.propagate = False


_SETTINGS = _ProcessSettings()
