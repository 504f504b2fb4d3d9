"""A search's journal in the field, and its reader of other searches' trials."""

import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from fleet.agent.basins import group_of
from fleet.agent.link import Link
from fleet.agent.listings import Listings
from fleet.agent.services import Services
from fleet.field.base import Entry
from fleet.field.codec import PAGE, decode_all, encode, fetch
from fleet.field.records import IMPORTED, History, Subject, TrialRecord, WinnerRecord
from tuner.core.config import Config, digest_of, key_of
from tuner.core.errors import Halted
from tuner.core.trial import Status, Trial, Winner
from tuner.interop.nearest import ShapeIndex
from tuner.search.journal import Claim, PeerUpdate

MAX_PEERS = 8
MAX_DISCOVERY_GAP = 32
IMPORT_PAGES = 40


class FieldJournal:
    """A `Journal` that is kept in the field and the spool. `on_trial` is as in `Assignment`."""

    def __init__(
        self,
        services: Services,
        subject: Subject,
        run: str,
        listings: Listings | None = None,
        on_trial: Callable[[Trial, bool], None] = lambda trial, is_new: None,
    ) -> None:
        self._services = services
        self._link = services.link
        self._subject = subject
        self._run = run
        self._listings = listings = listings or Listings(services.link, subject.task)
        self._on_trial = on_trial
        self._is_listed = False
        self._counted: set[str] = set()
        self.peers = Peers(services.link, subject, listings)
        self._cursor = 0
        self._spool_cursor = 0
        self._last: list[bytes] = []
        self._seen: set[int] = set()
        self._of_this_run: set[str] = set()

    def unread(self) -> list[Trial]:
        """The field's trials come before the spool's, so that twins see the same order."""
        self._link.deliver()
        if not self._is_listed:  # After the delivery, so that readers find the new trial.
            self._listings.publish(self._subject)
            self._is_listed = True
        cursor, last, bodies = self._read_field()
        key = self._subject.key
        spooled: list[bytes] = []
        while page := self._link.read_spool(key, self._spool_cursor + len(spooled), PAGE):
            spooled += page
        self._cursor, self._last = cursor, last
        self._spool_cursor += len(spooled)
        new = {hash(body): body for body in bodies + spooled if hash(body) not in self._seen}
        self._seen.update(new)
        records = decode_all(TrialRecord, new.values())
        self._of_this_run.update(key_of(r.trial.config) for r in records if r.run == self._run)
        trials = [record.trial for record in records]
        self._counted.update(key_of(t.config) for t in trials if t.status is not Status.CONTENDED)
        return trials

    def tried_in_this_run(self, key: str) -> bool:
        return key in self._of_this_run

    def peer_updates(self) -> list[PeerUpdate]:
        return self.peers.updates()

    def record(self, trial: Trial) -> None:
        self._halt_if_suspended()
        search, box, at = self._subject.key, self._link.holder.box, self._link.clock.date()
        record = TrialRecord(uuid.uuid4().hex, search, self._run, box, at, trial)
        key, self._is_listed = key_of(trial.config), False
        self._on_trial(trial, trial.status is not Status.CONTENDED and key not in self._counted)
        self._link.write(Entry(record.id, search, key, encode(record)))

    def claim(self, key: str, room: int | None) -> Claim:
        return self._link.claim(self._subject.key, key, self._cursor, room)

    def release(self) -> None:
        self._link.release(self._subject.key)

    def attempt(self, config: Config) -> AbstractContextManager[int]:
        return self._services.hardware.attempt(digest_of(self._subject.key, config))

    def winner(self) -> Winner | None:
        record = fetch(self._link, WinnerRecord, self._subject.key)
        return record.winner if record else None

    def store_winner(self, winner: Winner) -> None:
        self._halt_if_suspended()
        box, at = self._link.holder.box, self._link.clock.date()
        record = WinnerRecord(self._subject, self._run, box, at, winner)
        stored = fetch(self._link, WinnerRecord, self._subject.key)
        if stored and stored.winner != winner == replace(stored.winner, checks=winner.checks):
            record = replace(stored, winner=winner)  # It was only checked again, and won before.
        elif stored and replace(winner, **_standing(stored.winner)) == stored.winner:
            record = replace(stored, run=self._run, box=box, at=at, winner=winner)
        self._link.store(self._subject.key, record)

    def _read_field(self) -> tuple[int, list[bytes], list[bytes]]:
        """Reads the new trials. Pages overlap by one, to notice a log that was refilled."""
        cursor, last, bodies = self._cursor, self._last, []
        while (page := self._link.read(self._subject.key, cursor - len(last), PAGE)) is not None:
            if page[: len(last)] != last:
                cursor, last = 0, []
                continue
            bodies += page[len(last) :]
            cursor, last = cursor + len(page) - len(last), page[-1:]
            if len(page) < PAGE:
                break
        return cursor, last, bodies

    def _halt_if_suspended(self) -> None:
        if self._services.suspension.suspended:
            raise Halted


def _standing(winner: Winner) -> dict[str, Any]:
    """The members that change while it stays the same winner."""
    return {"checks": winner.checks, "withdrawn": winner.withdrawn, "admitted": winner.admitted}


class Peers:
    """Reads the task's other searches: of other devices, shapes and versions, and imports.

    It follows at most `MAX_PEERS`, a page at a time, however large the fleet is.
    """

    def __init__(self, link: Link, subject: Subject, listings: Listings) -> None:
        self._link = link
        self._subject = subject
        self._listings = listings
        self._cursors: dict[str, int] = {}
        self.groups: dict[str, str] = {}
        self._imported: set[str] = set()
        self._reads = 0
        self._discover_at = 0

    def updates(self) -> list[PeerUpdate]:
        if discovering := self._reads >= self._discover_at:
            self._discover()
            # Look often at first, to find searches that started a moment later.
            self._discover_at = self._reads + 1 + min(self._reads // 2, MAX_DISCOVERY_GAP)
        self._reads += 1
        found, cursors = [], dict(self._cursors)
        for key, cursor in cursors.items():
            if (page := self._unread(key, cursor)) or discovering:
                trials = [record.trial for record in decode_all(TrialRecord, page)]
                found.append(PeerUpdate(key, trials, self._best_of(key)))
                cursors[key] += len(page)
        self._cursors = cursors  # Set last, in case a read fails.
        return found

    def _unread(self, key: str, cursor: int) -> list[bytes]:
        """One page, or many for an import: its results are most useful at the start."""
        bodies: list[bytes] = []
        for _ in range(IMPORT_PAGES if key in self._imported else 1):
            bodies += (page := self._link.read(key, cursor + len(bodies), PAGE) or [])
            if len(page) < PAGE:
                break
        return bodies

    def _best_of(self, key: str) -> Config | None:
        if key in self._imported:
            history = fetch(self._link, History, key)
            return history.best.config if history and history.best else None
        record = fetch(self._link, WinnerRecord, key)
        return record.winner.config if record and not record.winner.withdrawn else None

    def _discover(self) -> None:
        """Follows more searches, nearest first, alternating between this device and others."""
        if len(self._cursors) == MAX_PEERS:
            return
        mine = self._subject
        others = [each for each in self._listings.changed_since() if each.key != mine.key]
        index = ShapeIndex([subject.shape for subject in others])
        others = [others[at] for at in index.nearest_first(mine.shape)]
        here = [subject for subject in others if subject.device == mine.device]
        away = [subject for subject in others if subject.device != mine.device]
        for subject in (each for pair in zip_longest(here, away) for each in pair if each):
            if len(self._cursors) < MAX_PEERS:
                self._cursors.setdefault(subject.key, 0)
                self.groups[subject.key] = group_of(subject)
                if subject.backend == IMPORTED:
                    self._imported.add(subject.key)
