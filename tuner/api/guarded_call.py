"""Finds a variant's read outside an array, by calls in a forked process with guard pages."""

import ctypes
import faulthandler
import mmap
import os
import resource
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tuner.api.copies import Copies
from tuner.backends.base import round_up
from tuner.measure.values import Array

GUARD_BYTES = 1 << 20
# A variant may wait for threads that a forked process lacks.
LIMIT_S, LIMIT_RATIO = 1.0, 5
_SIDES = {True: "past the end of", False: "before the start of"}


def read_outside(variant: Callable[..., Any], copies: Copies, check_s: float) -> str | None:
    """Says where it reads outside an array. `check_s` is how long its earlier calls took.

    A fault counts only if the same call succeeds with the guard pages left open. Forking is safe
    only on Linux and with no other thread, so elsewhere nothing is found.
    """
    if sys.platform != "linux" or threading.active_count() > 1 or not copies.groups:
        return None
    groups = range(len(copies.groups))
    for at_end, side in _SIDES.items():
        status = partial(_status, variant, copies, LIMIT_S + LIMIT_RATIO * check_s, at_end)
        with suppress(OSError):
            if (guarded := status(groups)) == -signal.SIGALRM:
                return None
            if guarded == -signal.SIGSEGV and status([]) == 0:
                for group in (each for each in groups if status([each]) == -signal.SIGSEGV):
                    return f"it reaches {side} {_name(copies, group)}"
    return None


def _name(copies: Copies, group: int) -> str:
    (args, keywords), arrays = copies.original, copies.groups[group][2]
    names = (
        key for key, value in [*enumerate(args), *keywords.items()] for a in arrays if value is a
    )
    return next(
        (f"argument {key!r}" for key in names), f"an array of shape {tuple(arrays[0].shape)}"
    )


def _status(
    variant: Callable[..., Any],
    copies: Copies,
    limit_s: float,
    at_end: bool,
    closed: Container[int],
) -> int:
    """Calls it in a forked process, and gives that one's exit status."""

    def call() -> None:
        args, keywords = copies(allocate=partial(_between_guards, at_end, closed))
        variant(*args, **keywords)

    with warnings.catch_warnings(action="ignore"):  # Libraries warn of their own threads.
        child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for descriptor in 1, 2:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, limit_s)
        # OpenMP starts new workers for a new thread. The old thread's were not forked.
        (thread := threading.Thread(target=call)).start()
        thread.join()
    finally:
        os._exit(0)


def _between_guards(at_end: bool, closed: Container[int], group: int, size: int) -> Array:
    pages = round_up(size, mmap.PAGESIZE)
    block = np.frombuffer(mmap.mmap(-1, pages + 2 * GUARD_BYTES, mmap.MAP_PRIVATE), np.uint8)
    if group in closed:
        guard = ctypes.c_void_p(block.ctypes.data + at_end * (GUARD_BYTES + pages))
        ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(GUARD_BYTES), 0)
    return block[GUARD_BYTES + at_end * (pages - size) :]
