"""The field in SQLite: for one machine with no server, every agent's spool, and the simulator.

    documents    the latest revision of each document
    trials       the logs: `position` counts from 1 in each search, and `serial` across the file
    claims       the agent that has reserved each config
    boxes        the leases: `seat` is the lock id, and `basin` the slot and group, with a space
    deliveries   in a spool, the last serial that each remote field has acknowledged
    tickets      the queues of holds: `id` is the resource, a newline and the ticket's id
    counters     for each kind, at least its highest revision ever; every change raises it

Opening a file adds `tickets` and `counters` if it lacks them, so a kind that has not changed since
then has no counter. Fleet 0.1.0 may share the file: triggers keep the counters up to date for it
too, and its tickets have only their own id in `id`.
"""

import sqlite3
import uuid
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from fleet.core.clock import WALL_CLOCK, Clock
from fleet.core.errors import FieldError
from fleet.field import base
from fleet.field.base import LEASE_TTL_S, Box, Document, Entry, Field, Holder, Position, Tick
from fleet.field.database import Database
from tuner.core.errors import NEWER_FLEET
from tuner.search.journal import Claim

DELIVERY_BATCH = 200

_TABLES = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS documents (
    kind TEXT, id TEXT, revision INTEGER, body BLOB, PRIMARY KEY (kind, id));
CREATE INDEX IF NOT EXISTS by_revision ON documents (kind, revision);
CREATE TABLE IF NOT EXISTS trials (
    serial INTEGER PRIMARY KEY, id TEXT, search TEXT, position INTEGER, config TEXT, body BLOB,
    UNIQUE (search, id), UNIQUE (search, position));
CREATE TABLE IF NOT EXISTS claims (
    search TEXT, config TEXT, agent TEXT, PRIMARY KEY (search, config));
CREATE TABLE IF NOT EXISTS boxes (
    box TEXT PRIMARY KEY, agent TEXT, seat TEXT, presence BLOB, basin TEXT,
    heard REAL, deadline REAL);
CREATE TABLE IF NOT EXISTS deliveries (target TEXT PRIMARY KEY, serial INTEGER);
PRAGMA user_version = {base.LAYOUT};
COMMIT;
"""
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
_DELIVERED = "(SELECT coalesce(max(serial), 0) FROM deliveries WHERE target = ?)"


class EmbeddedField(Field):
    """A `Field` in an SQLite file, or in memory if there is no path."""

    remote = False

    def __init__(self, path: Path | None, clock: Clock = WALL_CLOCK) -> None:
        self.name = str(path or ":memory:")
        self.identity = str(path.resolve()) if path else uuid.uuid4().hex
        self._clock = clock
        self._db = Database(path, self._prepare)
        self._sql, self._transaction = self._db.run, self._db.transaction

    def _prepare(self, connection: sqlite3.Connection) -> None:
        """Writes only if tables are missing, so that opening waits for no writer."""
        (layout,) = connection.execute("PRAGMA user_version").fetchone()
        if layout == 0:
            connection.executescript(_TABLES)
        elif layout != base.LAYOUT:
            raise FieldError(f"the field in {self.name} {NEWER_FLEET}")
        connection.executescript(_LATER_TABLES)
        connection.execute("PRAGMA synchronous = FULL")

    def check_layout(self) -> None:
        """Does nothing: opening the file checked its layout."""

    def batched(self) -> AbstractContextManager[None]:
        return self._transaction()

    def put(
        self, kind: str, id: str, body: bytes, over: int | None = None, by: Holder | None = None
    ) -> int:
        with self._transaction():
            now = self._clock.date()
            query = "SELECT 1 FROM boxes WHERE box = ? AND agent != ? AND deadline > ?"
            fenced = by and self._sql(query, by.box, by.agent, now)
            if fenced or over not in (None, self._revision(kind, id)):
                return 0
            highest = self._number("SELECT max(revision) FROM documents WHERE kind = ?", kind)
            revision = max(int(1e3 * now), highest + 1, self._counter(kind) + 1)
            self._sql("REPLACE INTO documents VALUES (?, ?, ?, ?)", kind, id, revision, body)
            return revision

    def documents(self, kind: str, ids: Collection[str] | None = None) -> list[Document]:
        query = "SELECT id, revision, body FROM documents WHERE kind = ?"
        if ids is None:
            rows = self._sql(query, kind)
        else:
            with self._transaction("DEFERRED"):
                rows = [row for id in ids for row in self._sql(f"{query} AND id = ?", kind, id)]
        return sorted((Document(*row) for row in rows), key=lambda d: (d.revision, d.id))

    def merge(self, kind: str, documents: Sequence[Document]) -> int:
        stored = 0
        with self._transaction():
            for each in documents:
                if each.revision > self._revision(kind, each.id):
                    row = kind, each.id, each.revision, each.body
                    self._sql("REPLACE INTO documents VALUES (?, ?, ?, ?)", *row)
                    stored += 1
        return stored

    def revisions(self, kind: str, after: int = -1) -> dict[str, int]:
        query = "SELECT id, revision FROM documents WHERE kind = ? AND revision > ?"
        return dict(self._sql(query, kind, after))

    def kinds(self) -> list[str]:
        return sorted(self._column("SELECT DISTINCT kind FROM documents"))

    def searches(self) -> dict[str, int]:
        return dict(self._sql("SELECT search, max(position) FROM trials GROUP BY search"))

    def drop(self, kind: str, id: str) -> None:
        self._sql("DELETE FROM documents WHERE kind = ? AND id = ?", kind, id)

    def drop_trials(self, search: str) -> None:
        with self._transaction():
            self._sql("DELETE FROM trials WHERE search = ?", search)
            self._sql("DELETE FROM claims WHERE search = ?", search)
            # SQLite reuses the serials of deleted rows at the end of the table.
            last = self._number("SELECT max(serial) FROM trials")
            self._sql("UPDATE deliveries SET serial = min(serial, ?)", last)

    def append(self, entries: Sequence[Entry], after: Entry | None = None) -> int | None:
        added = 0
        with self._transaction():
            if after and not self._has(after):
                return None
            for e in (each for each in entries if not self._has(each)):
                row = e.id, e.search, self._length(e.search) + 1, e.config, e.body
                self._sql("INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?)", *row)
                self._sql("DELETE FROM claims WHERE search = ? AND config = ?", e.search, e.config)
                added += 1
        return added

    def read(self, search: str, cursor: int, limit: int) -> list[bytes]:
        query = "SELECT body FROM trials WHERE search = ? AND position > ? ORDER BY position"
        return self._column(f"{query} LIMIT ?", search, cursor, limit)

    def latest(self, search: str, config: str) -> bytes | None:
        query = "SELECT body FROM trials WHERE search = ? AND config = ? ORDER BY position DESC"
        return next(iter(self._column(f"{query} LIMIT 1", search, config)), None)

    def claim(self, search: str, key: str, holder: Holder, cursor: int, room: int | None) -> Claim:
        with self._transaction():
            live = self._column("SELECT agent FROM boxes WHERE deadline > ?", self._clock.date())
            if holder.agent not in live or cursor > self._length(search):
                return Claim.FULL
            claims = self._sql("SELECT config, agent FROM claims WHERE search = ?", search)
            taken = [config for config, agent in claims if agent in live and agent != holder.agent]
            query = "SELECT config FROM trials WHERE search = ? AND position > ?"
            taken += self._column(query, search, cursor)
            if key in taken:
                return Claim.TAKEN
            if room is not None and len(taken) >= room:
                return Claim.FULL
            self._sql("REPLACE INTO claims VALUES (?, ?, ?)", search, key, holder.agent)
            return Claim.GRANTED

    def release(self, search: str, holder: Holder) -> None:
        self._sql("DELETE FROM claims WHERE search = ? AND agent = ?", search, holder.agent)

    def tick(
        self,
        holder: Holder,
        presence: bytes,
        position: Position | None = None,
        watched: Sequence[str] = (),
        ttl_s: float = LEASE_TTL_S,
    ) -> Tick:
        with self._transaction():
            now = self._clock.date()
            self._sql("DELETE FROM boxes WHERE heard < ?", now - base.LOST_BOX_KEPT_S)
            query = "SELECT agent, seat, presence FROM boxes WHERE box = ? AND deadline > ?"
            [(agent, lock_id, body)] = self._sql(query, holder.box, now) or [(None, None, None)]
            rival = None if lock_id == holder.lock_id else body
            if agent != holder.agent:  # The claims of a lapsed lease must not come back.
                self._sql("DELETE FROM claims WHERE agent = ?", holder.agent)
            if rival is None:
                basin = f"{position.slot} {position.group}" if position else ""
                row = holder.box, holder.agent, holder.lock_id, presence, basin, now, now + ttl_s
                self._sql("REPLACE INTO boxes VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
            explorers: dict[str, dict[int, int]] = {group: {} for group in watched}
            query = "SELECT basin, count(*) FROM boxes WHERE deadline > ? GROUP BY 1"
            for place, count in self._sql(query, now):
                slot, _, group = place.partition(" ")
                if group in explorers:
                    explorers[group][int(slot)] = count
            changes = {kind: self._counter(kind) for kind in base.WATCHED_KINDS}
            hold = next(iter(self._queued(base.BOX + holder.box, now)), None)
            return Tick(rival, agent == holder.agent, now, changes, hold, explorers)

    def leave(self, holder: Holder) -> None:
        self._sql("DELETE FROM boxes WHERE box = ? AND agent = ?", holder.box, holder.agent)

    def boxes(self) -> list[Box]:
        rows = self._sql("SELECT presence, heard, deadline FROM boxes ORDER BY box")
        now = self._clock.date()
        return [Box(body, max(0, now - heard), ends <= now) for body, heard, ends in rows]

    def queue(self, resource: str, id: str, ticket: bytes, ttl_s: float = LEASE_TTL_S) -> bytes:
        with self._transaction():
            now = self._clock.date()
            self._sql("DELETE FROM tickets WHERE deadline <= ?", now)
            query = """INSERT INTO tickets VALUES (NULL, ?, ?, ?, ?)
                ON CONFLICT (id) DO UPDATE SET deadline = excluded.deadline"""
            self._sql(query, resource, f"{resource}\n{id}", ticket, now + ttl_s)
            return next(iter(self._queued(resource, now)), ticket)

    def unqueue(self, resource: str, id: str) -> None:
        self._sql("DELETE FROM tickets WHERE id = ?", f"{resource}\n{id}")

    def tickets(self) -> list[bytes]:
        query = "SELECT body FROM tickets WHERE deadline > ? ORDER BY resource, serial"
        return self._column(query, self._clock.date())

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
                self._sql("DELETE FROM deliveries WHERE target = ?", target.name)
            added += count or 0
            if not self.has_undelivered(target.name):
                return added

    def has_undelivered(self, name: str) -> bool:
        """Whether it has trials that the field of this name has not acknowledged."""
        return bool(self._sql(f"SELECT 1 FROM trials WHERE serial > {_DELIVERED} LIMIT 1", name))

    def close(self) -> None:
        self._db.close()

    def _send(self, target: Field) -> int | None:
        """Sends one batch. Trials go in order, so a target that has the last has them all."""
        trials, name = "SELECT serial, id, search, config, body FROM trials", target.name
        with self._transaction("DEFERRED"):
            query = f"{trials} WHERE serial <= {_DELIVERED} ORDER BY serial DESC LIMIT 1"
            after = next((Entry(*row[1:]) for row in self._sql(query, name)), None)
            query = f"{trials} WHERE serial > {_DELIVERED} ORDER BY serial LIMIT ?"
            rows = self._sql(query, name, DELIVERY_BATCH)
        added = target.append([Entry(*row[1:]) for row in rows], after) if rows or after else 0
        if rows and added is not None:
            query = "REPLACE INTO deliveries SELECT ?, serial FROM trials WHERE serial=? AND id=?"
            self._sql(query, name, *rows[-1][:2])
        return added

    def _queued(self, resource: str, now: float) -> list[bytes]:
        query = "SELECT body FROM tickets WHERE resource = ? AND deadline > ? ORDER BY serial"
        return self._column(query, resource, now)

    def _has(self, entry: Entry) -> bool:
        query = "SELECT 1 FROM trials WHERE search = ? AND id = ?"
        return bool(self._sql(query, entry.search, entry.id))

    def _revision(self, kind: str, id: str) -> int:
        return self._number("SELECT revision FROM documents WHERE kind = ? AND id = ?", kind, id)

    def _counter(self, kind: str) -> int:
        return self._number("SELECT counter FROM counters WHERE kind = ?", kind)

    def _length(self, search: str) -> int:
        return self._number("SELECT max(position) FROM trials WHERE search = ?", search)

    def _number(self, query: str, *values: object) -> int:
        """The query's only value, or 0 if it has none."""
        return next(iter(self._column(query, *values)), None) or 0

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._sql(query, *values)]
