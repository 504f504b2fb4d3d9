"""Children that do not outlive this process. Only Linux can promise that."""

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

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_TYPED = signal.SIGINT, signal.SIGQUIT
_ENDING = *_TYPED, signal.SIGTERM, signal.SIGHUP

_prctl: Callable[[int, int], object] = (
    ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda option, value: None
)


def start_child(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """The child gets SIGTERM when the calling thread ends, however that comes about."""
    return subprocess.Popen(
        command, preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM), **options
    )


def continue_in_child() -> None:
    """Returns in a child, which gets SIGTERM even if this process is killed, and can clean up.

    This process passes signals on, and ends as the child does. It must have no thread yet.
    """
    if sys.platform != "linux":
        return
    if (pid := os.fork()) == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        return
    _pass_signals_to(lambda: [pid])
    os._exit(_as_a_shell_has_it(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))


def wait_forwarding_signals(process: subprocess.Popen[bytes]) -> int:
    """Its exit status. A signal goes to all that it started, and then they are waited for too."""

    def descendants() -> list[int]:
        return [child.pid for child in psutil.Process().children(recursive=True)]

    before = {number: signal.getsignal(number) for number in _ENDING}
    signals = _pass_signals_to(descendants)
    status = process.wait()
    with suppress(ChildProcessError):
        while signals:
            os.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return _as_a_shell_has_it(status)


def _pass_signals_to(pids: Callable[[], list[int]]) -> list[int]:
    """Gives a list that grows by each signal that comes."""
    came: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        came.append(number)
        for pid in [] if _was_typed(number) else pids():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    for number in _ENDING:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, pass_on)
    return came


def _was_typed(number: int) -> bool:
    """The terminal then sends it to the children itself."""
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return number in _TYPED and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _as_a_shell_has_it(status: int) -> int:
    return status if status >= 0 else 128 - status
