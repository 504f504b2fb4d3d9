"""An agent's way to the field. While a remote field is away, the spool stands in for it."""

import logging
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import Enum, auto
from typing import TypeVar

from fleet.core.clock import Clock, FieldClock
from fleet.core.errors import FieldError
from fleet.core.text import sentence
from fleet.field.base import Document, Entry, Field, Holder, Tick
from fleet.field.codec import Record, encode
from fleet.field.records import Ban, BoxPause, Deletion, Submission
from fleet.field.spool import idle_spools, lock_spool, open_spool, spool_path
from fleet.field.transfer import mirror, refill, upload
from tuner.search.journal import Claim

T = TypeVar("T")
_OBEYED = Ban.KIND, BoxPause.KIND, Deletion.KIND, Submission.KIND

log = logging.getLogger(__name__)


class LinkState(Enum):
    UP = auto()
    DOUBTED = auto()
    """The field answers, but may have lost something."""
    AWAY = auto()


class Link:
    """`trouble` says why the field is away, and `breaks` counts the times that claims were lost.

    A thread of its own catches up, so that neither ticks nor trials wait for that. With the
    embedded field there is no spool, and a failure is raised.
    """

    def __init__(self, field: Field, holder: Holder, clock: Clock) -> None:
        self.clock = FieldClock(clock)
        self.state = LinkState.DOUBTED if field.remote else LinkState.UP
        self.remote = field.remote
        self.trouble = ""
        self.breaks = 0
        self.field = field
        self._holder = holder
        self._path = spool_path(field.name, holder.box)
        self._spool = open_spool(self._path, self.clock) if field.remote else None
        self._mark = lock_spool(self._path) if field.remote else None
        self._known = {
            kind: {each.id: each for each in (self._spool.documents(kind) if self._spool else ())}
            for kind in _OBEYED
        }
        self._changes: object = None
        self._wanted, self._closed = threading.Event(), False
        self._sync_thread = threading.Thread(target=self._sync, name="sync", daemon=True)
        if self._spool:
            self._sync_thread.start()

    def heard(self, tick: Tick) -> None:
        self.clock.set(tick.date)
        if not tick.renewed:
            self.breaks += 1
            self._doubt()
        if self.state is not LinkState.UP or tick.changes != self._changes:
            self._changes = tick.changes
            self._wanted.set()

    def lost(self, error: Exception) -> None:
        if self._spool and self.state is not LinkState.AWAY:
            log.warning("%s Measuring goes on, and nothing is lost.", sentence(str(error)))
            self.state, self.trouble = LinkState.AWAY, str(error)

    def latest(self, kind: str) -> dict[str, Document]:
        """A field that has forgotten some does not make the agent forget. No disk is touched."""
        known, listed = self._known[kind], self.field.revisions(kind)
        newer = [id for id, at in listed.items() if id not in known or at > known[id].revision]
        self._known[kind] = known | {each.id: each for each in self.field.documents(kind, newer)}
        return self._known[kind]

    def store(self, id: str, record: Record, kind: str | None = None) -> None:
        """Nothing is stored once another agent holds the box."""
        kind, body = kind or record.KIND, encode(record)
        revision = self._either(
            lambda: self.field.put(kind, id, body, by=self._holder), lambda spool: None
        )
        if self._spool and revision is None:
            self._spool.put(kind, id, body)
        elif self._spool and revision:
            with suppress(FieldError):  # With a full disk, the field should still hear of that.
                self._spool.merge(kind, [Document(id, revision, body)])

    def get(self, kind: str, id: str) -> Document | None:
        kept = self._spool.get(kind, id) if self._spool else None
        found = self._either(lambda: self.field.get(kind, id), lambda spool: None)
        if found and self._spool and (kept is None or kept.revision < found.revision):
            self._spool.merge(kind, [found])
        return max(filter(None, [found, kept]), key=lambda each: each.revision, default=None)

    def documents(self, kind: str, ids: Collection[str] | None = None) -> list[Document]:
        return self._either(
            lambda: self.field.documents(kind, ids), lambda spool: spool.documents(kind, ids)
        )

    def write(self, entry: Entry) -> None:
        (self._spool or self.field).append([entry])

    def deliver(self) -> bool:
        """Whether the field has every trial."""
        spool = self._spool
        if spool and not self._either(lambda: bool(spool and spool.deliver(self.field)), bool):
            self._doubt()
        return self.state is LinkState.UP

    def read(self, search: str, cursor: int, limit: int) -> list[bytes] | None:
        """None while the field is away."""
        return self._either(lambda: self.field.read(search, cursor, limit), lambda spool: None)

    def read_spool(self, search: str, cursor: int, limit: int) -> list[bytes]:
        return self._spool.read(search, cursor, limit) if self._spool else []

    def claim(self, search: str, key: str, cursor: int, room: int | None) -> Claim:
        return self._either(
            lambda: self.field.claim(search, key, self._holder, cursor, room),
            lambda spool: Claim.GRANTED if self.state is LinkState.AWAY else Claim.FULL,
        )

    def release(self, search: str) -> None:
        self.deliver()  # First, or a twin could take a config that has been tried.
        self._either(lambda: self.field.release(search, self._holder), lambda spool: None)

    def close(self) -> None:
        if self._spool:
            self._closed = True
            self._wanted.set()
            with suppress(FieldError):
                if not self.deliver() and self._spool.has_undelivered(self.field.name):
                    log.warning(
                        "What the field lacks is kept here, for the next agent or `fleet join`."
                    )
            self._sync_thread.join(1)
            self._spool.close()
        if self._mark:
            self._mark.close()

    def _either(self, there: Callable[[], T], here: Callable[[Field], T]) -> T:
        if self._spool is None:
            return there()
        if self.state is LinkState.UP:
            try:
                return there()
            except FieldError as error:
                self.lost(error)
        return here(self._spool)

    def _doubt(self) -> None:
        if self._spool and self.state is LinkState.UP:
            self.state = LinkState.DOUBTED
        self._wanted.set()

    def _sync(self) -> None:
        while self._wanted.wait() and not self._closed and self._spool:
            self._wanted.clear()
            try:
                if self.state is not LinkState.UP:
                    self._catch_up()
                mirror(self.field, self._spool)
            except Exception as error:  # Whatever it is, this thread must try again.
                if not self._closed:
                    self.lost(error)

    def _catch_up(self) -> None:
        assert self._spool is not None
        self.field.check_layout()
        for kind in Ban.KIND, BoxPause.KIND:  # What was heard just before the field went.
            self._spool.merge(kind, list(self._known[kind].values()))
        for other in idle_spools(self.field.name, but=self._path):
            refill(other, self.field)
        refill(self._spool, self.field)
        if self.state is LinkState.AWAY:
            log.warning("The field is back, and has all that was measured here.")
            self.breaks += 1
        self.state, self.trouble = LinkState.UP, ""
        upload(self._spool, self.field)  # What was written meanwhile.
