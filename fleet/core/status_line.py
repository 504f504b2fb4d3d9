"""Says on standard error what a command is doing, once it has been silent for a while."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fleet.core.text import duration_text, printable
from tuner.core.activity import ACTIVITIES
from tuner.core.errors import InputError

VARIABLE = "FLEET_PROGRESS"
# With the time that Python takes to start, the first word comes within 2 s.
SILENCE_S = 1.3
TICK_S = 0.2
# In a log, the lines come further and further apart.
GAP_SHARE = 0.25
MAX_GAP_S = 300.0
_ERASE = "\r\x1b[K"

log = logging.getLogger(__name__)


class StatusLine:
    """On a terminal it is one line, which is redrawn and then erased. Elsewhere it is logged.

    A job in the background logs too, as it would otherwise erase what the user is typing.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._hidden = 0
        self._is_drawn = False
        self._spoke_at = 0.0

    @contextmanager
    def watching(self, redraws: bool) -> Iterator[None]:
        stop, self._spoke_at = threading.Event(), time.monotonic()
        thread = threading.Thread(target=self._watch, args=(stop, _silence_s(), redraws))
        thread.daemon = True
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._erase()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """For other output, and for a wait for the user."""
        with self._lock:
            self._hidden += 1
            self._erase()
        try:
            yield
        finally:
            with self._lock:
                self._hidden, self._spoke_at = self._hidden - 1, time.monotonic()

    def _watch(self, stop: threading.Event, silence_s: float, on_terminal: bool) -> None:
        started = time.monotonic()
        while not stop.wait(min(TICK_S, silence_s)):
            elapsed_s = (now := time.monotonic()) - started
            redraws = on_terminal and not _is_in_background()
            gap_s = max(silence_s, 0 if redraws else min(GAP_SHARE * elapsed_s, MAX_GAP_S))
            with self._lock:
                if not self._hidden and now - self._spoke_at >= gap_s:
                    what = "; ".join(dict.fromkeys(map(str, ACTIVITIES[:3]))) or "Still working"
                    text = f"{what} ({duration_text(elapsed_s)})"
                    self._draw(text) if redraws else log.info("%s", text)

    def _draw(self, text: str) -> None:
        with suppress(OSError):
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            self._is_drawn = True
            print(_ERASE + printable(text)[: width - 1], end="\r", file=sys.stderr, flush=True)

    def _erase(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            with suppress(OSError):
                print("" if _is_in_background() else _ERASE, end="", file=sys.stderr, flush=True)


def _is_in_background() -> bool:
    try:
        return os.tcgetpgrp(2) != os.getpgrp()
    except OSError:  # It is not the controlling terminal, so it has no jobs.
        return False


def _silence_s() -> float:
    if (text := os.environ.get(VARIABLE) or str(SILENCE_S)) == "off":
        return math.inf
    with suppress(ValueError):
        if (seconds := float(text)) > 0:
            return seconds
    raise InputError(f"{VARIABLE}: {text!r} should be a number of seconds above 0, or off.")


STATUS_LINE = StatusLine()
