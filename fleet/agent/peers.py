"""Reads the task's other searches: other devices', other shapes', earlier versions', imports.

It follows a bounded number, each from a cursor and a page at a time, however large the fleet is.
"""

from itertools import zip_longest

from fleet.agent.crowds import arena_of
from fleet.agent.link import Link
from fleet.field.codec import PAGE, decode_all, fetch
from fleet.field.records import IMPORTED, History, Listing, Subject, TrialRecord, WinnerRecord
from tuner.core.config import Config
from tuner.search.journal import News

MAX_PEERS = 8
MAX_READS_APART = 32
PAGES_OF_HISTORY = 40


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

    def news(self) -> list[News]:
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
                found.append(News(key, trials, self._best_of(key)))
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
