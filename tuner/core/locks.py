"""Finds and names the process that holds a lock on a file, so that no wait for one is silent."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

NOTICE_AFTER_S = 1.5
_ALL_LOCKS = Path("/proc/locks")

_give_up_tests: list[Callable[[float], bool]] = []

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LockOwner:
    """`program` has no arguments but a command of Fleet, since they may be secret."""

    pid: int = 0
    program: str = ""
    stopped: bool = False

    def __str__(self) -> str:
        who = f"pid {self.pid} ({self.program})" if self.pid else "another process"
        return f"{who}, which is stopped" if self.stopped else who

    @property
    def remedy(self) -> str:
        if self.stopped:
            return f"Resume it with `fg` or `kill -CONT {self.pid}`, or end it."
        return "Let it finish, or end it."


def owner_at(pid: int) -> LockOwner:
    import psutil  # Imported late, as only a wait needs it.

    with suppress(psutil.Error, ValueError):
        process = psutil.Process(pid)
        program, words = process.name(), process.cmdline()
        for word, command in pairwise(words[:5]):
            if Path(word).name == "fleet" and command.isalpha():
                program = f"fleet {command}"
        stopped = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return LockOwner(pid, program, stopped)
    return LockOwner()


def owner_of(*files: Path) -> LockOwner:
    """The process that locks one of the files against writers, a stopped one first.

    Only Linux lists locks. Elsewhere it is a stopped process that has one of the files open.
    """
    files = tuple(file.resolve() for file in files)
    pids = _locking(files) if _ALL_LOCKS.exists() else _stopped()
    owners = [owner_at(pid) for pid in pids if _may_have_open(pid, files)]
    return max(owners, key=lambda each: each.stopped, default=LockOwner())


def _locking(files: Sequence[Path]) -> set[int]:
    """Compares only inodes: on btrfs and overlayfs, `stat` gives another device than the list."""
    inodes = set()
    for file in files:
        with suppress(OSError):
            inodes.add(str(file.stat().st_ino))
    # Such as "1: POSIX ADVISORY WRITE 4242 08:01:1234 120 120". A waiter's line has one more word.
    rows = (line.split() for line in _ALL_LOCKS.read_text().splitlines())
    return {int(row[4]) for row in rows if row[3] == "WRITE" and row[5].split(":")[-1] in inodes}


def _stopped() -> set[int]:
    import psutil

    found = psutil.process_iter(["status"])
    return {each.pid for each in found if each.info["status"] == psutil.STATUS_STOPPED}


def _may_have_open(pid: int, files: Sequence[Path]) -> bool:
    import psutil

    try:
        return any(Path(each.path) in files for each in psutil.Process(pid).open_files())
    except (psutil.Error, ValueError) as error:
        return isinstance(error, psutil.AccessDenied)


@contextmanager
def file_lock(file: Path, what: str, pass_stopped: bool = False) -> Iterator[None]:
    """Locks the file, and says for whom it waits.

    With `pass_stopped`, it goes on without the lock if the owner is stopped.
    """
    from filelock import FileLock, Timeout

    lock, said = FileLock(file), None
    while not lock.is_locked:
        try:
            lock.acquire(NOTICE_AFTER_S)
        except Timeout:
            if (owner := owner_of(file)).stopped and pass_stopped:
                log.warning("%s is held by %s. Going on without it.", what, owner)
                break
            if owner != said:
                log.warning("%s is held by %s. %s Waiting.", what, said := owner, owner.remedy)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def giving_up_if(test: Callable[[float], bool]) -> Iterator[None]:
    """Ends any thread's long wait for a field once `test` is true of the seconds waited.

    It is for code that has a time limit, or that catches Ctrl-C.
    """
    _give_up_tests.append(test)
    try:
        yield
    finally:
        _give_up_tests.remove(test)


def must_give_up(waited_s: float) -> bool:
    return any(test(waited_s) for test in list(_give_up_tests))
