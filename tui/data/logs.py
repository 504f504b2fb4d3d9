"""The latest trials of the searches in view, read from cursors and bounded in number."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleet.field.base import Field
from fleet.field.codec import decode_all, read_log
from fleet.field.records import Progress, Subject, TrialRecord
from tuner.core.config import key_of
from tuner.space.space import Space
from tuner.task.task import Task

MAX_TRIALS = 20_000
MIN_PER_SEARCH = 20
SLACK = 1.25
MANY = 100


@dataclass
class LogSource:
    """`best` is the search's best cost now. Rows refer to this, so that they make no cycle."""

    subject: Subject
    best: float | None = None


@dataclass
class Log:
    source: LogSource
    space: Space
    cursor: int
    most: int
    seen: tuple[int, int] = -1, -1
    rows: dict[str, "LogRow"] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class LogRow:
    source: LogSource
    record: TrialRecord
    cost: float | None

    @property
    def subject(self) -> Subject:
        return self.source.subject

    @property
    def speed(self) -> float | None:
        """As a share of its search's best, or None for a failure."""
        return self.cost and (self.source.best or self.cost) / self.cost


class Logs:
    def __init__(self, source: Field) -> None:
        self._field = source
        self._logs: dict[str, Log] = {}
        self._rows: list[LogRow] = []
        self._task: Task | None = None

    def forget(self) -> None:
        """A field that was lost may have been refilled in another order."""
        self._logs = {}

    def rows(self, task: Task, searches: Sequence[Progress]) -> list[LogRow]:
        """The same list as before, grown at its end, unless a row has gone from it.

        A search outlives an edit to the knobs, so some of its trials may be outside the space.
        """
        if task is not self._task:
            self._task, self._logs = task, {}
        most = max(MIN_PER_SEARCH, MAX_TRIALS // max(1, len(searches)))
        kept = {
            search.subject.key: log
            for search in searches
            if (log := self._logs.get(search.subject.key))
            if log.most == most and log.seen[0] <= search.tried
        }
        only_grown = len(kept) == len(self._logs) == len(searches)
        lengths = self._field.searches() if len(kept) < len(searches) else {}
        self._logs, before, self._rows, new = kept, self._rows, [], []
        for search in searches:
            if (key := search.subject.key) not in kept:
                kept[key] = Log(
                    LogSource(search.subject),
                    task.space(search.subject.backend, search.subject.shape),
                    max(0, lengths.get(key, 0) - most),
                    most,
                )
            log = kept[key]
            log.source.best = search.best.cost if search.best else None
            if log.seen != (search.tried, search.contended):
                new += self._catch_up(log)
                log.seen = search.tried, search.contended
        if only_grown and len(before) + len(new) == sum(len(log.rows) for log in kept.values()):
            before += new
            self._rows = before
        else:
            self._rows = [row for log in kept.values() for row in log.rows.values()]
        return self._rows

    def _catch_up(self, log: Log) -> list[LogRow]:
        new = []
        for page in read_log(self._field, log.source.subject.key, log.cursor):
            log.cursor += len(page)
            for record in decode_all(TrialRecord, page):
                if record.trial.config in log.space:
                    new.append(LogRow(log.source, record, record.trial.cost))
                    log.rows[key_of(record.trial.config)] = new[-1]
            if len(page) > MANY:
                gc.freeze()  # A full collection over them all would keep a key waiting.
        if len(log.rows) > SLACK * log.most:
            log.rows = dict(list(log.rows.items())[-log.most :])
        return new
