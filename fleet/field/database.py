"""The connection to an SQLite file that processes share: waiting for its lock, and its errors."""

import logging
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from fleet.core.errors import FieldDamaged, FieldError
from tuner.core.locks import NOTICE_AFTER_S, LockOwner, must_give_up, owner_at, owner_of

WAIT_LIMIT_S = 30
# SQLite hears no signal while it waits, so it waits only this long at a time.
ATTEMPT_S = 0.1
PAUSE_S = 0.005

T = TypeVar("T")

log = logging.getLogger(__name__)


class Database:
    """An SQLite file in WAL mode, or memory if there is no path. `prepare` runs on each opening.

    A writer blocks no reader, but for the moments in which it creates, recovers or closes the
    file. If it was stopped in one of those, reads go to a private copy for as long as it stays so.
    """

    def __init__(self, path: Path | None, prepare: Callable[[sqlite3.Connection], None]) -> None:
        self._path = path
        self._prepare = prepare
        self._lock = threading.RLock()
        self._named: LockOwner | None = None
        self._copied_past: LockOwner | None = None
        with self._translating_errors():
            self.connection = self._waiting(lambda: self._open(path), self._copy)

    def run(self, query: str, *values: object) -> list[Any]:
        """Runs one statement, and returns its rows. Outside a transaction it is its own."""

        def attempt() -> list[Any]:
            with self._lock:
                return self._execute(query, values)

        with self._translating_errors():
            return self._waiting(attempt)

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        """Within another transaction of this thread, it is a part of that one."""

        def begin() -> ExitStack:
            with ExitStack() as stack:  # Other threads may read between the attempts.
                stack.enter_context(self._lock)
                if not self.connection.in_transaction:
                    self._execute(f"BEGIN {mode}", ())
                    stack.enter_context(self.connection)
                return stack.pop_all()

        with self._translating_errors(), self._waiting(begin):
            yield

    def close(self) -> None:
        with self._lock:
            self._copied_past = None
            self.connection.close()

    def _execute(self, query: str, values: tuple[object, ...]) -> list[Any]:
        if self.connection.in_transaction:
            return self.connection.execute(query, values).fetchall()
        writes = not query.startswith(("SELECT", "BEGIN DEFERRED"))
        if self._copied_past and (writes or not owner_at(self._copied_past.pid).stopped):
            copy, self.connection, self._copied_past = self.connection, self._open(self._path), None
            copy.close()
        rows = self.connection.execute(query, values).fetchall()
        if writes:
            self._named = None
        return rows

    def _open(self, path: Path | None) -> sqlite3.Connection:
        connection = sqlite3.connect(
            path or ":memory:", timeout=ATTEMPT_S, isolation_level=None, check_same_thread=False
        )
        with ExitStack() as on_failure:
            on_failure.callback(connection.close)
            self._prepare(connection)
            on_failure.pop_all()
        return connection

    def _copy(self, owner: LockOwner) -> sqlite3.Connection | None:
        """The file as it is now, in memory. None if its owner has woken meanwhile."""
        with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
            for suffix in "", "-wal", "-journal":
                with suppress(FileNotFoundError):
                    shutil.copyfile(f"{self._path}{suffix}", f"{folder}/copy{suffix}")
            if self._owner() != owner:
                return None
            with closing(self._open(Path(folder, "copy"))) as copy:
                copy.backup(in_memory := self._open(None))
        self._copied_past = owner
        return in_memory

    def _waiting(
        self, attempt: Callable[[], T], if_stopped: Callable[[LockOwner], T | None] | None = None
    ) -> T:
        """Repeats the attempt while the file is locked, and says once who has locked it."""
        started = time.monotonic()
        next_look_s = 0.0 if self._named or self._copied_past else NOTICE_AFTER_S
        while True:
            try:
                return attempt()
            except sqlite3.OperationalError as error:
                if not _name_of(error).startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL")):
                    raise
            if if_stopped and (owner := self._owner()).stopped and (instead := if_stopped(owner)):
                return instead
            is_stopping = must_give_up(waited_s := time.monotonic() - started)
            if waited_s >= next_look_s or (is_stopping and self._named):
                owner, next_look_s = self._owner(), waited_s + NOTICE_AFTER_S
                message = f"{self._path} is held by {owner}. {owner.remedy}"
                is_new, self._named = owner != self._named, owner
                if is_stopping or waited_s >= WAIT_LIMIT_S:
                    raise FieldError(f"{message} All that it has stored is safe.")
                if is_new:
                    log.warning("%s Waiting up to %d s.", message, WAIT_LIMIT_S)
            time.sleep(PAUSE_S)

    def _owner(self) -> LockOwner:
        return owner_of(Path(f"{self._path}"), Path(f"{self._path}-shm"))

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        name = self._path or ":memory:"
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if _name_of(error) in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise FieldDamaged(f"{name} is damaged: {error}. Move it aside.") from None
            raise FieldError(
                f"cannot use {name}: {error}. Check that its disk has room, and that you may write "
                "to the file and its folder."
            ) from None


def _name_of(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")
