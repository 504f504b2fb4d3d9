"""An agent's connection to the field. While Redis is unreachable, it uses the local spool."""

import logging
import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from enum import Enum, auto
from functools import partial
from typing import TypeVar

from fleet.core.clock import Clock, FieldClock
from fleet.core.errors import FieldError
from fleet.core.text import sentence
from fleet.field.base import Document, Entry, Field, Holder, Tick
from fleet.field.codec import R, Record, amend, encode
from fleet.field.records import Ban, BoxPause, Deletion, Submission
from fleet.field.spool import idle_spools, lock_spool, open_spool, spool_path
from fleet.field.transfer import mirror, refill, upload
from tuner.search.journal import Claim

T = TypeVar("T")
_CONTROL_KINDS = Ban.KIND, BoxPause.KIND, Deletion.KIND, Submission.KIND

log = logging.getLogger(__name__)


class LinkState(Enum):
    UP = auto()
    RESYNCING = auto()
    """The field answers, but may have lost data, which the spool has yet to restore."""
    OFFLINE = auto()


class Link:
    """Reads and writes the field, and falls back on the spool. The embedded field has no spool.

    A background thread syncs the two, so that neither ticks nor trials wait for it. `error` says
    why the field is unreachable. `resets` counts the times that this agent's claims were lost.
    """

    def __init__(self, field: Field, holder: Holder, clock: Clock) -> None:
        self.clock = FieldClock(clock)
        self.state = LinkState.RESYNCING if field.remote else LinkState.UP
        self.error = ""
        self.resets = 0
        self.field = field
        self.holder = holder
        self._path = spool_path(field.name, holder.box)
        self._spool = open_spool(self._path, self.clock) if field.remote else None
        self._spool_lock = lock_spool(self._path) if field.remote else None
        self._known = {
            kind: {each.id: each for each in (self._spool.documents(kind) if self._spool else ())}
            for kind in _CONTROL_KINDS
        }
        self._changes: object = None
        self._sync_wanted, self._closed = threading.Event(), False
        self._sync_thread = threading.Thread(target=self._sync, name="sync", daemon=True)
        if self._spool:
            self._sync_thread.start()

    def on_tick(self, tick: Tick) -> None:
        self.clock.set(tick.date)
        if not tick.renewed:
            self.resets += 1
            self._request_resync()
        if self.state is not LinkState.UP or tick.changes != self._changes:
            self._changes = tick.changes
            self._sync_wanted.set()

    def go_offline(self, error: Exception) -> None:
        if self._spool and self.state is not LinkState.OFFLINE:
            log.warning("%s Measuring goes on, and nothing is lost.", sentence(str(error)))
            self.state, self.error = LinkState.OFFLINE, str(error)

    def latest(self, kind: str) -> dict[str, Document]:
        """The newest revisions ever seen, even if the field has lost them. It uses no disk."""
        known, listed = self._known[kind], self.field.revisions(kind)
        newer = [id for id, at in listed.items() if id not in known or at > known[id].revision]
        self._known[kind] = known | {each.id: each for each in self.field.documents(kind, newer)}
        return self._known[kind]

    def store(self, id: str, record: Record, kind: str | None = None) -> None:
        """Stores a record, unless another agent has taken the box."""
        kind, body = kind or record.KIND, encode(record)
        revision = self._if_up(lambda: self.field.put(kind, id, body, by=self.holder))
        if self._spool and revision is None:
            self._spool.put(kind, id, body)
        elif self._spool and revision:
            with suppress(FieldError):  # A full disk must not block a report of it.
                self._spool.merge(kind, [Document(id, revision, body)])

    def batched(self) -> AbstractContextManager[None]:
        return (self._spool or self.field).batched()

    def get(self, kind: str, id: str) -> Document | None:
        kept = self._spool.get(kind, id) if self._spool else None
        found = self._if_up(lambda: self.field.get(kind, id))
        if found and self._spool and (kept is None or kept.revision < found.revision):
            self._spool.merge(kind, [found])
        return max(filter(None, [found, kept]), key=lambda each: each.revision, default=None)

    def documents(self, kind: str, ids: Collection[str] | None = None) -> list[Document]:
        found = self._if_up(lambda: self.field.documents(kind, ids))
        return self._spool.documents(kind, ids) if self._spool and found is None else found or []

    def documents_after(self, kind: str, revision: int) -> list[Document]:
        def read(field: Field) -> list[Document]:
            return field.documents(kind, field.revisions(kind, revision))

        found = self._if_up(partial(read, self.field))
        return read(self._spool) if self._spool and found is None else found or []

    def amend(self, kind: type[R], id: str, change: Callable[[R | None], R], under: str) -> R:
        """Stores `change(record)` atomically in the field. Without the field it stores nothing."""
        return self._if_up(lambda: amend(self.field, kind, id, change, under)) or change(None)

    def write(self, entry: Entry) -> None:
        (self._spool or self.field).append([entry])

    def deliver(self) -> bool:
        """Uploads the spooled trials. Returns whether the field now has all of them."""
        if self._spool and self._if_up(partial(self._spool.deliver, self.field)) is False:
            self._request_resync()
        return self.state is LinkState.UP

    def read(self, search: str, cursor: int, limit: int) -> list[bytes] | None:
        """A page of a search's trials, or None while the field is unreachable."""
        return self._if_up(lambda: self.field.read(search, cursor, limit))

    def read_spool(self, search: str, cursor: int, limit: int) -> list[bytes]:
        return self._spool.read(search, cursor, limit) if self._spool else []

    def claim(self, search: str, key: str, cursor: int, room: int | None) -> Claim:
        claim = self._if_up(lambda: self.field.claim(search, key, self.holder, cursor, room))
        return claim or (Claim.GRANTED if self.state is LinkState.OFFLINE else Claim.FULL)

    def release(self, search: str) -> None:
        self.deliver()  # Upload first, or a twin could claim a config that has been tried.
        self._if_up(lambda: self.field.release(search, self.holder))

    def close(self) -> None:
        if self._spool:
            self._closed = True
            self._sync_wanted.set()
            with suppress(FieldError):
                if not self.deliver() and self._spool.has_undelivered(self.field.name):
                    log.warning(
                        "The field lacks some results. The next agent or `fleet join` uploads them."
                    )
            self._sync_thread.join(1)
            self._spool.close()
        if self._spool_lock:
            self._spool_lock.close()

    def _if_up(self, call: Callable[[], T]) -> T | None:
        """Calls the field, or returns None if the spool has to stand in for it."""
        try:
            return call() if self.state is LinkState.UP else None
        except FieldError as error:
            if self._spool is None:
                raise
            self.go_offline(error)
            return None

    def _request_resync(self) -> None:
        if self._spool and self.state is LinkState.UP:
            self.state = LinkState.RESYNCING
        self._sync_wanted.set()

    def _sync(self) -> None:
        while self._sync_wanted.wait() and not self._closed and self._spool:
            self._sync_wanted.clear()
            try:
                if self.state is not LinkState.UP:
                    self._resync()
                mirror(self.field, self._spool)
            except Exception as error:  # This thread must survive any error, and try again.
                if not self._closed:
                    self.go_offline(error)

    def _resync(self) -> None:
        assert self._spool is not None
        self.field.check_layout()
        for kind in Ban.KIND, BoxPause.KIND:  # Changes read just before the outage.
            self._spool.merge(kind, list(self._known[kind].values()))
        for other in idle_spools(self.field.name, but=self._path):
            refill(other, self.field)
        refill(self._spool, self.field)
        if self.state is LinkState.OFFLINE:
            log.warning("The field is back, and has all that was measured here.")
            self.resets += 1
        self.state, self.error = LinkState.UP, ""
        upload(self._spool, self.field)  # Trials written during the refill.
