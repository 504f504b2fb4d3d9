"""The field in SQLite: for one machine with no server, every agent's spool, and the simulator."""

import sqlite3
import threading
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock

from fleet.core.clock import WALL_CLOCK, Clock
from fleet.core.errors import FieldDamaged, FieldError
from fleet.field.base import (
    BOX,
    LAYOUT,
    LEASE_TTL_S,
    LOST_BOX_KEPT_S,
    WATCHED_KINDS,
    Box,
    Document,
    Entry,
    Field,
    Holder,
    Position,
    Tick,
)
from tuner.search.journal import Claim

BUSY_TIMEOUT_S = 30
DELIVERY_BATCH = 200

_TABLES = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE documents (kind TEXT, id TEXT, revision INTEGER, body BLOB, PRIMARY KEY (kind, id));
CREATE INDEX by_revision ON documents (kind, revision);
CREATE TABLE trials (
    serial INTEGER PRIMARY KEY, id TEXT, search TEXT, position INTEGER, config TEXT, body BLOB,
    UNIQUE (search, id), UNIQUE (search, position));
CREATE TABLE claims (search TEXT, config TEXT, agent TEXT, PRIMARY KEY (search, config));
CREATE TABLE boxes (
    box TEXT PRIMARY KEY, agent TEXT, seat TEXT, presence BLOB, basin TEXT,
    heard REAL, deadline REAL);
CREATE TABLE deliveries (target TEXT PRIMARY KEY, serial INTEGER);
PRAGMA user_version = {LAYOUT};
COMMIT;
"""
# A file of this layout may lack these. `counters` has a number for each kind that is at least its
# highest revision ever, and rises with every change. Triggers keep it, so an older Fleet does too.
_LATER_TABLES = """
CREATE TABLE IF NOT EXISTS tickets (
    serial INTEGER PRIMARY KEY, resource TEXT, id TEXT UNIQUE, body BLOB, deadline REAL);
CREATE TABLE IF NOT EXISTS counters (kind TEXT PRIMARY KEY, counter INTEGER);
CREATE TRIGGER IF NOT EXISTS count_stored AFTER INSERT ON documents BEGIN
    INSERT INTO counters VALUES (new.kind, new.revision)
    ON CONFLICT (kind) DO UPDATE SET counter = max(counter + 1, new.revision);
END;
CREATE TRIGGER IF NOT EXISTS count_dropped AFTER DELETE ON documents BEGIN
    INSERT INTO counters VALUES (old.kind, old.revision)
    ON CONFLICT (kind) DO UPDATE SET counter = max(counter + 1, old.revision);
END;
"""


class EmbeddedField:
    """A `Field` in an SQLite file, or in memory if there is no path."""

    remote = False

    def __init__(self, path: Path | None, clock: Clock = WALL_CLOCK) -> None:
        self.name = str(path or ":memory:")
        self.identity = str(path.resolve()) if path else uuid.uuid4().hex
        self._clock = clock
        self._lock = threading.Lock()
        # The file lock is needed because turning WAL on ignores the busy timeout.
        with self._translating_errors(), FileLock(f"{path}.lock") if path else nullcontext():
            self._db = sqlite3.connect(
                self.name, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
            (layout,) = self._db.execute("PRAGMA user_version").fetchone()
            if layout == 0:
                self._db.executescript(_TABLES)
            elif layout != LAYOUT:
                raise FieldError(
                    f"the field in {path} was written by a newer Fleet. Upgrade this one."
                )
            self._db.executescript(_LATER_TABLES)
            self._db.execute("PRAGMA synchronous = FULL")

    def check_layout(self) -> None:
        """Does nothing: opening the file checked its layout."""

    def put(
        self, kind: str, id: str, body: bytes, over: int | None = None, by: Holder | None = None
    ) -> int:
        with self._transaction() as db:
            now = self._clock.date()
            query = "SELECT 1 FROM boxes WHERE box = ? AND agent != ? AND deadline > ?"
            fenced = by and db.execute(query, (by.box, by.agent, now)).fetchone()
            if fenced or (over is not None and self._revision(kind, id) != over):
                return 0
            query = "SELECT coalesce(max(revision), 0) FROM documents WHERE kind = ?"
            highest = max(int(db.execute(query, (kind,)).fetchone()[0]), self._counter(kind))
            revision = max(int(1e3 * now), highest + 1)
            db.execute("REPLACE INTO documents VALUES (?, ?, ?, ?)", (kind, id, revision, body))
            return revision

    def get(self, kind: str, id: str) -> Document | None:
        return next(iter(self.documents(kind, [id])), None)

    def documents(self, kind: str, ids: Collection[str] | None = None) -> list[Document]:
        query = "SELECT id, revision, body FROM documents WHERE kind = ?"
        with self._transaction("DEFERRED") as db:
            if ids is None:
                rows = db.execute(query, (kind,)).fetchall()
            else:
                rows = [row for id in ids for row in db.execute(f"{query} AND id = ?", (kind, id))]
        return sorted((Document(*row) for row in rows), key=lambda d: (d.revision, d.id))

    def merge(self, kind: str, documents: Sequence[Document]) -> int:
        with self._transaction() as db:
            stored = 0
            for each in documents:
                if each.revision > self._revision(kind, each.id):
                    row = kind, each.id, each.revision, each.body
                    db.execute("REPLACE INTO documents VALUES (?, ?, ?, ?)", row)
                    stored += 1
            return stored

    def revisions(self, kind: str) -> dict[str, int]:
        with self._transaction("DEFERRED") as db:
            return dict(db.execute("SELECT id, revision FROM documents WHERE kind = ?", (kind,)))

    def kinds(self) -> list[str]:
        with self._transaction("DEFERRED") as db:
            return sorted(kind for (kind,) in db.execute("SELECT DISTINCT kind FROM documents"))

    def searches(self) -> dict[str, int]:
        with self._transaction("DEFERRED") as db:
            return dict(db.execute("SELECT search, max(position) FROM trials GROUP BY search"))

    def drop(self, kind: str, id: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM documents WHERE kind = ? AND id = ?", (kind, id))

    def drop_trials(self, search: str) -> None:
        with self._transaction() as db:
            for table in "trials", "claims":
                db.execute(f"DELETE FROM {table} WHERE search = ?", (search,))
            # SQLite reuses the serials of deleted rows at the end of the table.
            last = "SELECT coalesce(max(serial), 0) FROM trials"
            db.execute(f"UPDATE deliveries SET serial = min(serial, ({last}))")

    def append(self, entries: Sequence[Entry], after: Entry | None = None) -> int | None:
        with self._transaction() as db:
            query = "SELECT 1 FROM trials WHERE search = ? AND id = ?"
            if after and not db.execute(query, (after.search, after.id)).fetchone():
                return None
            added = 0
            for e in entries:
                row = e.id, e.search, self._length(e.search) + 1, e.config, e.body
                if db.execute("INSERT OR IGNORE INTO trials VALUES (NULL,?,?,?,?,?)", row).rowcount:
                    query = "DELETE FROM claims WHERE search = ? AND config = ?"
                    db.execute(query, (e.search, e.config))
                    added += 1
            return added

    def read(self, search: str, cursor: int, limit: int) -> list[bytes]:
        with self._transaction("DEFERRED") as db:
            query = (
                "SELECT body FROM trials WHERE search=? AND position>? ORDER BY position LIMIT ?"
            )
            return [body for (body,) in db.execute(query, (search, cursor, limit))]

    def latest(self, search: str, config: str) -> bytes | None:
        with self._transaction("DEFERRED") as db:
            query = "SELECT body FROM trials WHERE search = ? AND config = ? ORDER BY position DESC"
            row = db.execute(query, (search, config)).fetchone()
        return row[0] if row else None

    def claim(self, search: str, key: str, holder: Holder, cursor: int, room: int | None) -> Claim:
        with self._transaction() as db:
            query = "SELECT agent FROM boxes WHERE deadline > ?"
            live = {agent for (agent,) in db.execute(query, (self._clock.date(),))}
            if holder.agent not in live or cursor > self._length(search):
                return Claim.FULL
            claims = db.execute("SELECT config, agent FROM claims WHERE search = ?", (search,))
            taken = [config for config, agent in claims if agent in live and agent != holder.agent]
            query = "SELECT config FROM trials WHERE search = ? AND position > ?"
            taken += [config for (config,) in db.execute(query, (search, cursor))]
            if key in taken:
                return Claim.TAKEN
            if room is not None and len(taken) >= room:
                return Claim.FULL
            db.execute("REPLACE INTO claims VALUES (?, ?, ?)", (search, key, holder.agent))
            return Claim.GRANTED

    def release(self, search: str, holder: Holder) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM claims WHERE search = ? AND agent = ?", (search, holder.agent))

    def tick(
        self,
        holder: Holder,
        presence: bytes,
        position: Position | None = None,
        watched: Sequence[str] = (),
        ttl_s: float = LEASE_TTL_S,
    ) -> Tick:
        with self._transaction() as db:
            now = self._clock.date()
            basin = f"{position.slot} {position.group}" if position else ""
            db.execute("DELETE FROM boxes WHERE heard < ?", (now - LOST_BOX_KEPT_S,))
            query = "SELECT agent, seat, presence FROM boxes WHERE box = ? AND deadline > ?"
            agent, lock_id, body = db.execute(query, (holder.box, now)).fetchone() or [None] * 3
            rival = None if lock_id == holder.lock_id else body
            if agent != holder.agent:  # The claims of a lapsed lease must not come back.
                db.execute("DELETE FROM claims WHERE agent = ?", (holder.agent,))
            if rival is None:
                row = holder.box, holder.agent, holder.lock_id, presence, basin, now, now + ttl_s
                db.execute("REPLACE INTO boxes VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            explorers: dict[str, dict[int, int]] = {group: {} for group in watched}
            query = "SELECT basin, count(*) FROM boxes WHERE deadline > ? GROUP BY 1"
            for place, count in db.execute(query, (now,)):
                slot, _, group = place.partition(" ")
                if group in explorers:
                    explorers[group][int(slot)] = count
            changes = {kind: self._counter(kind) for kind in WATCHED_KINDS}
            hold = self._first(BOX + holder.box, now)
            return Tick(rival, agent == holder.agent, now, changes, hold, explorers)

    def leave(self, holder: Holder) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM boxes WHERE box = ? AND agent = ?", (holder.box, holder.agent))

    def boxes(self) -> list[Box]:
        with self._transaction("DEFERRED") as db:
            now = self._clock.date()
            rows = db.execute("SELECT presence, heard, deadline FROM boxes ORDER BY box")
            return [Box(body, max(0, now - heard), ends <= now) for body, heard, ends in rows]

    def queue(self, resource: str, id: str, ticket: bytes, ttl_s: float = LEASE_TTL_S) -> bytes:
        with self._transaction() as db:
            now = self._clock.date()
            db.execute("DELETE FROM tickets WHERE deadline <= ?", (now,))
            query = """INSERT INTO tickets VALUES (NULL, ?, ?, ?, ?)
                ON CONFLICT (id) DO UPDATE SET deadline = excluded.deadline"""
            db.execute(query, (resource, _ticket_key(resource, id), ticket, now + ttl_s))
            return ticket if (first := self._first(resource, now)) is None else first

    def unqueue(self, resource: str, id: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM tickets WHERE id = ?", (_ticket_key(resource, id),))

    def tickets(self) -> list[bytes]:
        with self._transaction("DEFERRED") as db:
            query = "SELECT body FROM tickets WHERE deadline > ? ORDER BY resource, serial"
            return [body for (body,) in db.execute(query, (self._clock.date(),))]

    def deliver(self, target: Field) -> bool:
        """Uploads the unacknowledged trials. Returns False if the target has lost earlier ones."""
        while self.has_undelivered(target.name):
            if self._send(target) is None:
                return False
        return True

    def refill(self, target: Field) -> int:
        """Delivers, and resends what the target has lost. Returns how many were new to it."""
        added = 0
        while True:
            if (count := self._send(target)) is None:
                with self._transaction() as db:
                    db.execute("DELETE FROM deliveries WHERE target = ?", (target.name,))
            added += count or 0
            if not self.has_undelivered(target.name):
                return added

    def has_undelivered(self, name: str) -> bool:
        """Whether it has trials that the field of this name has not acknowledged."""
        return bool(self._undelivered(name, 1)[1])

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _first(self, resource: str, now: float) -> bytes | None:
        query = "SELECT body FROM tickets WHERE resource = ? AND deadline > ? ORDER BY serial"
        row = self._db.execute(query, (resource, now)).fetchone()
        return row[0] if row else None

    def _send(self, target: Field) -> int | None:
        """Sends one batch. Trials go in order, so a target that has the last has them all."""
        after, entries, serial = self._undelivered(target.name, DELIVERY_BATCH)
        added = target.append(entries, after) if entries or after else 0
        if entries and added is not None:
            with self._transaction() as db:
                query = (
                    "REPLACE INTO deliveries SELECT ?, serial FROM trials WHERE serial=? AND id=?"
                )
                db.execute(query, (target.name, serial, entries[-1].id))
        return added

    def _undelivered(self, name: str, most: int) -> tuple[Entry | None, list[Entry], int]:
        """The last delivered trial, up to `most` after it, and the last serial among those."""
        trials = "SELECT serial, id, search, config, body FROM trials WHERE serial"
        sent = "(SELECT coalesce(max(serial), 0) FROM deliveries WHERE target = ?) ORDER BY serial"
        with self._transaction("DEFERRED") as db:
            last = db.execute(f"{trials} <= {sent} DESC LIMIT 1", (name,)).fetchone()
            rows = db.execute(f"{trials} > {sent} LIMIT ?", (name, most)).fetchall()
        entries = [Entry(*row[1:]) for row in rows]
        return last and Entry(*last[1:]), entries, rows[-1][0] if rows else 0

    def _revision(self, kind: str, id: str) -> int:
        query = "SELECT coalesce(max(revision), 0) FROM documents WHERE kind = ? AND id = ?"
        return int(self._db.execute(query, (kind, id)).fetchone()[0])

    def _counter(self, kind: str) -> int:
        query = "SELECT coalesce(max(counter), 0) FROM counters WHERE kind = ?"
        return int(self._db.execute(query, (kind,)).fetchone()[0])

    def _length(self, search: str) -> int:
        query = "SELECT coalesce(max(position), 0) FROM trials WHERE search = ?"
        return int(self._db.execute(query, (search,)).fetchone()[0])

    @contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._lock, self._translating_errors(), self._db:
            self._db.execute(f"BEGIN {mode}")
            yield self._db

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise FieldDamaged(f"{self.name} is damaged: {error}. Move it aside.") from None
            raise FieldError(
                f"cannot use {self.name}: {error}. Check the disk and the "
                "file, or set FLEET_HOME to another folder."
            ) from None


def _ticket_key(resource: str, id: str) -> str:
    """The `id` column is unique in the table, but a ticket's id need only be so in its queue."""
    return f"{resource}\n{id}"
