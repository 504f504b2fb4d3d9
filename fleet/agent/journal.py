"""A search's `Journal`, kept in the field and the spool."""

import uuid
from contextlib import AbstractContextManager
from itertools import zip_longest

from fleet.agent.explorers import arena_of
from fleet.agent.link import Link
from fleet.agent.services import Services
from fleet.field.base import Entry
from fleet.field.codec import PAGE, decode_all, encode, fetch
from fleet.field.records import IMPORTED, History, Listing, Subject, TrialRecord, WinnerRecord
from tuner.core.config import Config, digest_of, key_of
from tuner.core.errors import Halted
from tuner.core.trial import Trial, Winner
from tuner.search.journal import Claim, PeerUpdate

MAX_PEERS = 8
MAX_READS_APART = 32
PAGES_OF_HISTORY = 40


class FieldJournal:
    def __init__(self, services: Services, subject: Subject, run: str) -> None:
        self._services = services
        self._link = services.link
        self._subject = subject
        self._run = run
        self.peers = Peers(services.link, subject)
        self._cursor = 0
        self._spool_cursor = 0
        self._last: list[bytes] = []
        self._seen: set[int] = set()

    def unread(self) -> list[Trial]:
        """The field's order comes first, as twins go by that too."""
        self._link.deliver()
        cursor, last, bodies = self._read_field()
        key = self._subject.key
        spooled: list[bytes] = []
        while page := self._link.read_spool(key, self._spool_cursor + len(spooled), PAGE):
            spooled += page
        self._cursor, self._last = cursor, last
        self._spool_cursor += len(spooled)
        new = {mark: body for body in bodies + spooled if (mark := hash(body)) not in self._seen}
        self._seen.update(new)
        return [record.trial for record in decode_all(TrialRecord, new.values())]

    def peer_updates(self) -> list[PeerUpdate]:
        return self.peers.news()

    def record(self, trial: Trial) -> None:
        self._refuse_if_void()
        search, box, at = self._subject.key, self._services.holder.box, self._link.clock.date()
        record = TrialRecord(uuid.uuid4().hex, search, self._run, box, at, trial)
        self._link.write(Entry(record.id, search, key_of(trial.config), encode(record)))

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
        self._refuse_if_void()
        box, at = self._services.holder.box, self._link.clock.date()
        self._link.store(self._subject.key, WinnerRecord(self._subject, self._run, box, at, winner))

    def _read_field(self) -> tuple[int, list[bytes], list[bytes]]:
        """Each page begins with the last trial read. If that has moved, the log was refilled."""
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

    def _refuse_if_void(self) -> None:
        if self._services.suspension.suspended:
            raise Halted


class Peers:
    def __init__(self, link: Link, subject: Subject) -> None:
        self._link = link
        self._subject = subject
        self._kind = f"{Listing.KIND}:{subject.task}"
        self._cursors: dict[str, int] = {}
        self.arenas: dict[str, str] = {}
        self._imported: set[str] = set()
        self._reads = 0
        self._look_at = 0

    def news(self) -> list[PeerUpdate]:
        if self._reads == 0:
            self._link.store(self._subject.key, Listing(self._subject), self._kind)
        if looking := self._reads >= self._look_at:
            self._look_around()
            # Often at first, for those who started a moment later.
            self._look_at = self._reads + 1 + min(self._reads // 2, MAX_READS_APART)
        self._reads += 1
        found, cursors = [], dict(self._cursors)
        for key, cursor in cursors.items():
            if (page := self._unread(key, cursor)) or looking:
                trials = [record.trial for record in decode_all(TrialRecord, page)]
                found.append(PeerUpdate(key, trials, self._best_of(key)))
                cursors[key] += len(page)
        self._cursors = cursors  # Only now: the field may have failed on the way.
        return found

    def _unread(self, key: str, cursor: int) -> list[bytes]:
        """Imported results are all there from the start, and are of most use then."""
        bodies: list[bytes] = []
        for _ in range(PAGES_OF_HISTORY if key in self._imported else 1):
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

    def _look_around(self) -> None:
        """The newest first, taking turns between this device's and other devices'."""
        if len(self._cursors) == MAX_PEERS:
            return
        mine, documents = self._subject, self._link.documents(self._kind)
        listed = [each.subject for each in decode_all(Listing, (d.body for d in documents))]
        others = [subject for subject in reversed(listed) if subject.key != mine.key]
        here = [subject for subject in others if subject.device == mine.device]
        away = [subject for subject in others if subject.device != mine.device]
        away.sort(key=lambda subject: subject.shape != mine.shape)
        for subject in (each for pair in zip_longest(here, away) for each in pair if each):
            if len(self._cursors) < MAX_PEERS:
                self._cursors.setdefault(subject.key, 0)
                self.arenas[subject.key] = arena_of(subject)
                if subject.backend == IMPORTED:
                    self._imported.add(subject.key)
