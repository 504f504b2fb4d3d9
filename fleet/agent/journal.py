"""A search's `Journal`, kept in the field and the spool."""

import uuid
from contextlib import AbstractContextManager

from fleet.agent.peers import Peers
from fleet.agent.station import Station
from fleet.field.base import Entry
from fleet.field.codec import PAGE, decode_all, encode, fetch
from fleet.field.records import Subject, TrialRecord, WinnerRecord
from tuner.core.config import Config, digest_of, key_of
from tuner.core.errors import Halted
from tuner.core.trial import Trial, Winner
from tuner.search.journal import Claim, News


class FieldJournal:
    def __init__(self, station: Station, subject: Subject, run: str) -> None:
        self._station = station
        self._link = station.link
        self._subject = subject
        self._run = run
        self.peers = Peers(station.link, subject)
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

    def elsewhere(self) -> list[News]:
        return self.peers.news()

    def record(self, trial: Trial) -> None:
        self._refuse_if_void()
        search, box, at = self._subject.key, self._station.holder.box, self._link.clock.date()
        record = TrialRecord(uuid.uuid4().hex, search, self._run, box, at, trial)
        self._link.write(Entry(record.id, search, key_of(trial.config), encode(record)))

    def claim(self, key: str, room: int | None) -> Claim:
        return self._link.claim(self._subject.key, key, self._cursor, room)

    def release(self) -> None:
        self._link.release(self._subject.key)

    def attempt(self, config: Config) -> AbstractContextManager[int]:
        return self._station.hardware.attempt(digest_of(self._subject.key, config))

    def winner(self) -> Winner | None:
        record = fetch(self._link, WinnerRecord, self._subject.key)
        return record.winner if record else None

    def crown(self, winner: Winner) -> None:
        self._refuse_if_void()
        box, at = self._station.holder.box, self._link.clock.date()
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
        if self._station.vigil.slept:
            raise Halted
