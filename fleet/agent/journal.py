"""A search's `Journal`, kept in the field."""

import uuid
from contextlib import AbstractContextManager

from fleet.agent.peers import Peers
from fleet.agent.station import Station
from fleet.field.base import Entry
from fleet.field.codec import decode_all, encode, fetch, read_log, store
from fleet.field.records import Subject, TrialRecord, WinnerRecord
from tuner.config import Config, digest_of, key_of
from tuner.errors import DeviceError
from tuner.search.journal import Claim, News
from tuner.trial import Trial, Winner


class FieldJournal:
    def __init__(self, station: Station, subject: Subject, run: str) -> None:
        self._field = station.field
        self._spool = station.spool
        self._holder = station.holder
        self._hardware = station.hardware
        self._clock = station.clock
        self._subject = subject
        self._run = run
        self.peers = Peers(station.field, subject)
        self._cursor = 0
        self._last: list[bytes] = []

    def unread(self) -> list[Trial]:
        self._spool.deliver()
        if self._last and self._field.read(self._subject.key, self._cursor - 1, 1) != self._last:
            raise DeviceError(
                f"the field at {self._field.name} has lost this search's trials, as when its "
                "server is restarted without its data. Restore that, or submit the task again."
            )
        pages = read_log(self._field, self._subject.key, self._cursor)
        bodies = [body for page in pages for body in page]
        self._cursor += len(bodies)
        self._last = bodies[-1:] or self._last
        return [record.trial for record in decode_all(TrialRecord, bodies)]

    def elsewhere(self) -> list[News]:
        return self.peers.news()

    def record(self, trial: Trial) -> None:
        search, box = self._subject.key, self._holder.box
        record = TrialRecord(uuid.uuid4().hex, search, self._run, box, self._clock.date(), trial)
        self._spool.write(Entry(record.id, search, key_of(trial.config), encode(record)))

    def claim(self, key: str, room: int | None) -> Claim:
        return self._field.claim(self._subject.key, key, self._holder, self._cursor, room)

    def release(self) -> None:
        self._spool.deliver()  # First, or a twin could take a config that has been tried.
        self._field.release(self._subject.key, self._holder)

    def attempt(self, config: Config) -> AbstractContextManager[int]:
        return self._hardware.attempt(digest_of(self._subject.key, config))

    def winner(self) -> Winner | None:
        record = fetch(self._field, WinnerRecord, self._subject.key)
        return record.winner if record else None

    def crown(self, winner: Winner) -> None:
        record = WinnerRecord(
            self._subject, self._run, self._holder.box, self._clock.date(), winner
        )
        store(self._field, self._subject.key, record)
