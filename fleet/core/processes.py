"""Child processes that do not outlive this one. Only Linux can guarantee that."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from fleet.core.status_line import STATUS_LINE

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_FROM_KEYBOARD = signal.SIGINT, signal.SIGQUIT
_FORWARDED = *_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP

_prctl: Callable[[int, int], object] = (
    ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda option, value: None
)


def start_child(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a child that gets SIGTERM when the calling thread ends, for whatever reason."""
    return subprocess.Popen(
        command, preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM), **options
    )


def continue_in_child() -> None:
    """Forks, and returns in the child, which gets SIGTERM even if the parent is killed.

    The parent forwards signals, and exits with the child's status. It must have no threads yet.
    """
    if sys.platform != "linux":
        return
    if (pid := os.fork()) == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        return
    _forward_signals(lambda: [pid])
    os._exit(_shell_status(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))


def wait_forwarding_signals(process: subprocess.Popen[bytes]) -> int:
    """Waits for the process, and returns its exit status.

    A signal is forwarded to all descendants, and then they are waited for too.
    """

    def descendants() -> list[int]:
        return [child.pid for child in psutil.Process().children(recursive=True)]

    before = {number: signal.getsignal(number) for number in _FORWARDED}
    signals = _forward_signals(descendants)
    with STATUS_LINE.hidden():  # The terminal is the program's.
        status = process.wait()
    with suppress(ChildProcessError):
        while signals:
            os.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return _shell_status(status)


def _forward_signals(pids: Callable[[], list[int]]) -> list[int]:
    """Installs the handlers. Returns a list to which each received signal is added."""
    received: list[int] = []

    def forward(number: int, frame: object) -> None:
        received.append(number)
        for pid in [] if _came_from_keyboard(number) else pids():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    for number in _FORWARDED:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, forward)
    return received


def _came_from_keyboard(number: int) -> bool:
    """Whether a key sent the signal. The terminal then sends it to the children too."""
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return number in _FROM_KEYBOARD and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _shell_status(status: int) -> int:
    return status if status >= 0 else 128 - status
