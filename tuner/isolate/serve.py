"""The main program of a disposable process: hosts one object, and answers calls to it."""

import fcntl
import inspect
import os
import pkgutil
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any, Protocol

import msgpack

from tuner.core.errors import DeviceError, InputError
from tuner.core.trial import Refused
from tuner.isolate.descendants import adopt_orphans, kill_descendants


class Limit(Protocol):
    def __call__(self, seconds: float | None, name: str = "") -> None:
        """Tells the parent to kill this process unless it answers within this many seconds.

        The parent's `ChildTimeout` then has the limit's `name`.
        """


def signal_on_close(parent_pipe: int, number: int) -> None:
    """Has Linux signal this group when the parent's end closes, even if the group is stopped."""
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, number)
        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)


def _die_with_parent(parent_pipe: int) -> None:
    signal_on_close(parent_pipe, signal.SIGKILL)
    os.read(parent_pipe, 1)  # Returns only when the parent's end closes.
    _die()


def _die() -> None:
    kill_descendants(os.getpid())
    os.killpg(0, signal.SIGKILL)


@contextmanager
def no_blas_threads() -> Iterator[None]:
    """Stops numpy's BLAS from starting threads that spin. A kernel's own BLAS is not affected."""
    name = "OPENBLAS_NUM_THREADS"
    before, os.environ[name] = os.environ.get(name), "1"
    yield
    if before is None:
        del os.environ[name]
    else:
        os.environ[name] = before


def _attempt(action: Callable[[], Any]) -> tuple[str, Any]:
    try:
        return "done", action()
    except Refused as refusal:
        return "refused", refusal.rejection
    except InputError as error:
        return "input-error", str(error)
    except (DeviceError, OSError, MemoryError) as error:
        return "device-error", str(error) or "out of memory"


def serve(channel: socket.socket) -> None:
    def send(kind: str, content: Any) -> None:
        channel.sendall(msgpack.packb((kind, content), default=asdict, unicode_errors="replace"))

    def limit(seconds: float | None, name: str = "") -> None:
        send("limit", (seconds, name))

    hosted = None

    def open_with(opening: dict[str, Any]) -> None:
        nonlocal hosted
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, opening["cores"])
        with no_blas_threads():
            target = pkgutil.resolve_name(opening["hosted"])
        if not isinstance(target, type):
            hosted = target
        elif "limit" in inspect.signature(target).parameters:
            hosted = target(limit=limit, **opening["options"])
        else:
            hosted = target(**opening["options"])

    for request in msgpack.Unpacker(channel.makefile("rb", buffering=0)):
        if hosted is None:
            send(*_attempt(partial(open_with, request)))
        else:
            send(*_attempt(partial(getattr(hosted, request["method"]), **request["arguments"])))


def main(channel: int, parent_pipe: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    adopt_orphans()
    threading.Thread(target=_die_with_parent, args=[parent_pipe], daemon=True).start()
    serve(socket.socket(fileno=channel))
    _die()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
