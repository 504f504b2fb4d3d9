"""The field in SQLite: for one machine with no server, every agent's spool, and the simulator."""

import sqlite3
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock

from fleet.clock import WALL_CLOCK, Clock
from fleet.errors import FieldError
from fleet.field.base import (
    BOX,
    LAYOUT,
    LEASE_TTL_S,
    LOST_BOX_KEPT_S,
    Box,
    Document,
    Entry,
    Holder,
    Spot,
    Tick,
    Trials,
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
# Tables that a file of this layout may lack.
_LATER_TABLES = """
CREATE TABLE IF NOT EXISTS tickets (
    serial INTEGER PRIMARY KEY, resource TEXT, id TEXT UNIQUE, body BLOB, deadline REAL);
"""


class EmbeddedField:
    """With no path it is in memory."""

    def __init__(self, path: Path | None, clock: Clock = WALL_CLOCK) -> None:
        self.name = str(path or ":memory:")
        self.identity = str(path.resolve()) if path else uuid.uuid4().hex
        self._clock = clock
        self._lock = threading.Lock()
        # Turning WAL on does not wait for other connections as the other statements do.
        with self._reaching(), FileLock(f"{path}.lock") if path else nullcontext():
            self._db = sqlite3.connect(
                self.name, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
            (layout,) = self._db.execute("PRAGMA user_version").fetchone()
            if layout == 0:
                self._db.executescript(_TABLES)
            elif layout != LAYOUT:
                raise FieldError(f"the field in {path} is of a newer Fleet. Upgrade this one.")
            self._db.executescript(_LATER_TABLES)
            self._db.execute("PRAGMA synchronous = FULL")

    def put(self, kind: str, id: str, body: bytes, over: int | None = None) -> bool:
        with self._transaction() as db:
            query = "SELECT coalesce(max(revision), 0) FROM documents WHERE kind = ? AND id = ?"
            if over is not None and db.execute(query, (kind, id)).fetchone() != (over,):
                return False
            revision = max(int(1e3 * self._clock.date()), self._revision(kind) + 1)
            db.execute("REPLACE INTO documents VALUES (?, ?, ?, ?)", (kind, id, revision, body))
            return True

    def get(self, kind: str, id: str) -> Document | None:
        with self._transaction("DEFERRED") as db:
            query = "SELECT id, revision, body FROM documents WHERE kind = ? AND id = ?"
            row = db.execute(query, (kind, id)).fetchone()
        return Document(*row) if row else None

    def documents(self, kind: str) -> list[Document]:
        with self._transaction("DEFERRED") as db:
            query = "SELECT id, revision, body FROM documents WHERE kind = ? ORDER BY revision"
            return [Document(*row) for row in db.execute(query, (kind,))]

    def append(self, entries: Sequence[Entry]) -> None:
        with self._transaction() as db:
            for e in entries:
                row = e.id, e.search, self._length(e.search) + 1, e.config, e.body
                if db.execute("INSERT OR IGNORE INTO trials VALUES (NULL,?,?,?,?,?)", row).rowcount:
                    query = "DELETE FROM claims WHERE search = ? AND config = ?"
                    db.execute(query, (e.search, e.config))

    def read(self, search: str, cursor: int, limit: int) -> list[bytes]:
        with self._transaction("DEFERRED") as db:
            query = (
                "SELECT body FROM trials WHERE search=? AND position>? ORDER BY position LIMIT ?"
            )
            return [body for (body,) in db.execute(query, (search, cursor, limit))]

    def claim(self, search: str, key: str, holder: Holder, cursor: int, room: int | None) -> Claim:
        with self._transaction() as db:
            query = "SELECT agent FROM boxes WHERE deadline > ?"
            live = {agent for (agent,) in db.execute(query, (self._clock.date(),))}
            if holder.agent not in live:
                return Claim.FULL
            claims = db.execute("SELECT config, agent FROM claims WHERE search = ?", (search,))
            crowd = [config for config, agent in claims if agent in live and agent != holder.agent]
            query = "SELECT config FROM trials WHERE search = ? AND position > ?"
            crowd += [config for (config,) in db.execute(query, (search, cursor))]
            if key in crowd:
                return Claim.TAKEN
            if room is not None and len(crowd) >= room:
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
        spot: Spot | None = None,
        watched: Sequence[str] = (),
        ttl_s: float = LEASE_TTL_S,
    ) -> Tick:
        with self._transaction() as db:
            now, basin = self._clock.date(), f"{spot.slot} {spot.arena}" if spot else ""
            db.execute("DELETE FROM boxes WHERE heard < ?", (now - LOST_BOX_KEPT_S,))
            query = "SELECT presence FROM boxes WHERE box = ? AND seat != ? AND deadline > ?"
            rival = db.execute(query, (holder.box, holder.seat, now)).fetchone()
            if rival is None:
                row = holder.box, holder.agent, holder.seat, presence, basin, now, now + ttl_s
                db.execute("REPLACE INTO boxes VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            crowds: dict[str, dict[int, int]] = {arena: {} for arena in watched}
            query = "SELECT basin, count(*) FROM boxes WHERE deadline > ? GROUP BY 1"
            for place, count in db.execute(query, (now,)):
                slot, _, arena = place.partition(" ")
                if arena in crowds:
                    crowds[arena][int(slot)] = count
            revisions = self._revision("task"), self._revision("ban")
            return Tick(rival and rival[0], *revisions, self._first(BOX + holder.box, now), crowds)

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
            db.execute(query, (resource, id, ticket, now + ttl_s))
            return self._first(resource, now) or ticket

    def unqueue(self, resource: str, id: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM tickets WHERE resource = ? AND id = ?", (resource, id))

    def tickets(self) -> list[bytes]:
        with self._transaction("DEFERRED") as db:
            query = "SELECT body FROM tickets WHERE deadline > ? ORDER BY resource, serial"
            return [body for (body,) in db.execute(query, (self._clock.date(),))]

    def deliver(self, target: Trials, name: str) -> None:
        """Uploads the trials that the target of this name has not yet acknowledged."""
        query = """SELECT serial, id, search, config, body FROM trials
            WHERE serial > (SELECT coalesce(max(serial), 0) FROM deliveries WHERE target = ?)
            ORDER BY serial LIMIT ?"""
        while True:
            with self._transaction("DEFERRED") as db:
                rows = db.execute(query, (name, DELIVERY_BATCH)).fetchall()
            if not rows:
                return
            target.append([Entry(*row[1:]) for row in rows])
            with self._transaction() as db:
                db.execute("REPLACE INTO deliveries VALUES (?, ?)", (name, rows[-1][0]))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _first(self, resource: str, now: float) -> bytes | None:
        query = "SELECT body FROM tickets WHERE resource = ? AND deadline > ? ORDER BY serial"
        row = self._db.execute(query, (resource, now)).fetchone()
        return row[0] if row else None

    def _revision(self, kind: str) -> int:
        query = "SELECT coalesce(max(revision), 0) FROM documents WHERE kind = ?"
        return int(self._db.execute(query, (kind,)).fetchone()[0])

    def _length(self, search: str) -> int:
        query = "SELECT coalesce(max(position), 0) FROM trials WHERE search = ?"
        return int(self._db.execute(query, (search,)).fetchone()[0])

    @contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._lock, self._reaching(), self._db:
            self._db.execute(f"BEGIN {mode}")
            yield self._db

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise FieldError(
                f"cannot use the embedded field in {self.name}: {error}. Check the disk and the "
                "file, or set FLEET_HOME to another folder."
            ) from None
