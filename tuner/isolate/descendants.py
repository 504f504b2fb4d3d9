"""Ends the processes that a task's code started, even those that left its group or session.

On Linux the fork server and each of its children adopt their descendants' orphans. So whatever
a trial started stays below them. The process that calls Fleet adopts nothing.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Collection
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_adopter: int | None = None


def adopt_orphans() -> None:
    global _adopter
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
        _adopter = os.getpid()


def end_children(but: Collection[int] = ()) -> None:
    """Kills and reaps this process's children, and then theirs, if it has called `adopt_orphans`.

    A child keeps its pid until it is reaped here, so no other process can be hit.
    """
    if _adopter != os.getpid():
        return
    spared = set(but)
    while _has_child(os.P_ALL, 0) and (
        found := {pid for pid in psutil.pids() if _has_child(os.P_PID, pid)} - spared
    ):
        for pid in found:
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:  # It runs as another user, as under sudo.
                spared.add(pid)
        for pid in found - spared:
            os.waitpid(pid, 0)


def kill_descendants(pid: int) -> None:
    """For a live process with no fork server above it. Outside Linux, its orphans are not found."""
    with suppress(psutil.Error):
        for each in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                each.kill()


def _has_child(kind: int, pid: int) -> bool:
    """Many times quicker than reading each process's parent."""
    try:
        os.waitid(kind, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
