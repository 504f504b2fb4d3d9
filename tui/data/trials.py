"""The latest trials of the searches in view: cached, filtered, sorted and summarised."""

import gc
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fleet.field.base import Field
from fleet.field.codec import decode_all, read_log
from fleet.field.records import IMPORTED, History, Progress, Subject, TrialRecord
from tuner.core.config import Value, key_of, label_of
from tuner.core.errors import InputError
from tuner.core.failures import Cause, group_failures
from tuner.core.trial import Status, Trial
from tuner.space.expression import Expression
from tuner.space.space import Space
from tuner.task.task import Task

MAX_TRIALS = 20_000
MIN_PER_SEARCH = 20
TRIM_RATIO = 1.25
GC_FREEZE_ROWS = 100
MIN_SAMPLED = 8
MAX_SAMPLED = 3000
RESAMPLE_GROWTH = 1.05
MAX_INSERTED = 100
MIN_DRIFT = 0.005

SORTS: dict[str, Callable[["LogRow"], Any]] = {
    "When": lambda row: -row.record.at,
    "Time": lambda row: (row.speed is None, row.trial.value),
    "Speed": lambda row: -(row.speed or 0),
    "Status": lambda row: row.trial.status,
    "Device": lambda row: row.subject.device,
    "From": lambda row: row.trial.strategy,
}
# The statuses that each rung of the ladder rejects.
RUNGS = {
    "tried": (),
    "built": (Status.BUILD_ERROR, Status.BUILD_TIMEOUT),
    "in limits": (Status.STATIC_REJECT,),
    "correct": (Status.WRONG, Status.CRASH, Status.TIMEOUT),
    "timed": (Status.CONTENDED,),
}


@dataclass
class LogSource:
    """A search and its current best cost. Rows refer to this, not to `Log`, to avoid cycles."""

    subject: Subject
    best: float | None = None


@dataclass
class Log:
    """The cached rows of one search, or of one import, which has no space.

    `seen` is its state when last read: the counts tried and contended, or the count of files.
    """

    source: LogSource
    space: Space | None
    cursor: int
    limit: int
    older: int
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
    def trial(self) -> Trial:
        return self.record.trial

    @property
    def drifted(self) -> bool:
        """Whether its speed was corrected for the device's drift."""
        trial = self.trial
        return bool(self.cost) and not trial.objective and abs(trial.drift - 1) >= MIN_DRIFT

    @property
    def speed(self) -> float | None:
        """Speed as a share of the search's best, or None for a failure."""
        return self.cost and (self.source.best or self.cost) / self.cost


class TrialCache:
    """Keeps the latest trials of each search in view, and reads only new ones."""

    def __init__(self, source: Field) -> None:
        self._field = source
        self._logs: dict[str, Log] = {}
        self._rows: list[LogRow] = []
        self._task: Task | None = None

    @property
    def left_out(self) -> int:
        return sum(log.older for log in self._logs.values())

    def forget(self) -> None:
        """Drops the cache. After an outage, the field may have been refilled in another order."""
        self._logs = {}

    def rows(
        self, task: Task | None, searches: Sequence[Progress], imports: Sequence[History]
    ) -> list[LogRow]:
        """The searches' rows. It is the same list object, extended, unless a row was dropped.

        A search outlives an edit to the knobs, so trials outside the current space are left out.
        """
        if task is not self._task:
            self._task, self._logs = task, {}
        sources = [(each.subject, each.best, (each.tried, each.contended)) for each in searches]
        sources += [(each.subject, each.best, (len(each.files), 0)) for each in imports]
        limit = max(MIN_PER_SEARCH, MAX_TRIALS // max(1, len(sources)))
        kept = {
            subject.key: log
            for subject, _, seen in sources
            if (log := self._logs.get(subject.key))
            if log.limit == limit and log.seen[0] <= seen[0]
        }
        only_grown = len(kept) == len(self._logs) == len(sources)
        is_long = imports or any(each.tried > limit for each in searches)
        lengths = self._field.searches() if is_long and len(kept) < len(sources) else {}
        self._logs, before, self._rows, new = kept, self._rows, [], []
        for subject, best, seen in sources:
            if subject.key not in kept:
                is_own = subject.backend != IMPORTED
                space = task.space(subject.backend, subject.shape) if task and is_own else None
                start = max(0, lengths.get(subject.key, 0) - limit)
                kept[subject.key] = Log(LogSource(subject), space, start, limit, older=start)
            log = kept[subject.key]
            log.source.best = best.cost if best else None
            if log.seen != seen:
                new += self._read_new(log)
                log.seen = seen
        if only_grown and len(before) + len(new) == sum(len(log.rows) for log in kept.values()):
            before += new
            self._rows = before
        else:
            self._rows = [row for log in kept.values() for row in log.rows.values()]
        return self._rows

    def _read_new(self, log: Log) -> list[LogRow]:
        new = []
        for page in read_log(self._field, log.source.subject.key, log.cursor):
            log.cursor += len(page)
            for record in decode_all(TrialRecord, page):
                if log.space is None or record.trial.config in log.space:
                    new.append(LogRow(log.source, record, record.trial.cost))
                    log.rows[key_of(record.trial.config)] = new[-1]
            if len(page) > GC_FREEZE_ROWS:
                gc.freeze()  # A full garbage collection over them would delay key presses.
        if len(log.rows) > TRIM_RATIO * log.limit:
            log.older += len(log.rows) - log.limit
            log.rows = dict(list(log.rows.items())[-log.limit :])
        return new


@dataclass(frozen=True)
class Influence:
    """The share of the variance of speed that a knob explains alone, and its best value."""

    knob: str
    share: float
    best: Value


@dataclass(frozen=True)
class TrialSummary:
    """What the Trials view shows.

    `varied` are the knobs that differ among the rows. `problem` is the filter's error, if any.
    `drifted` is true if any row has.
    """

    rows: list[LogRow]
    ids: list[str]
    varied: list[str]
    funnel: list[tuple[str, int]]
    rejections: list[Cause]
    influences: list[Influence]
    problem: str
    drifted: bool


class TrialFilter:
    """Keeps a growing list of rows filtered and sorted."""

    def __init__(self, source: list[LogRow], text: str, sort: str, reverse: bool) -> None:
        self.inputs = text, sort, reverse
        self.source = source
        self._counted = self._sampled_at = 0
        self._values: defaultdict[str, set[Value]] = defaultdict(set)
        self._knob_sets: set[tuple[str, ...]] = set()
        self._rows: list[LogRow] = []
        self._ids: list[str] = []
        self._failed: list[Trial] = []
        self._drifted = False
        self._influences: list[Influence] = []

    def summary(self) -> TrialSummary:
        text, sort, reverse = self.inputs
        new, self._counted = self.source[self._counted :], len(self.source)
        for row in new[:: len(new) // MAX_SAMPLED + 1]:
            for name, value in row.trial.config.items():
                self._values[name].add(value)
            self._knob_sets.add(tuple(row.trial.config))
        for name, values in self._values.items():
            values.update("" for active in self._knob_sets if name not in active)
        knobs = list(self._values)
        varied = [name for name in knobs if len(self._values[name]) > 1] or knobs
        try:
            shape = self.source[0].subject.shape if self.source else {}
            new, problem = list(filter(_filter(text, [*knobs, *shape]), new)), ""
        except InputError as error:
            new, problem = [], str(error) if self.source else ""
        self._failed += (row.trial for row in new if row.cost is None)
        self._drifted = self._drifted or any(row.drifted for row in new)
        self._merge(new, sort, reverse)
        if len(self._rows) >= RESAMPLE_GROWTH * self._sampled_at:
            self._influences, self._sampled_at = _influences(self._rows, varied), len(self._rows)
        rejections, left, funnel = group_failures(self._failed), len(self._rows), []
        for rung, refused in RUNGS.items():
            left -= sum(cause.count for cause in rejections if cause.status in refused)
            funnel.append((rung, left))
        rows, ids = self._rows, self._ids
        return TrialSummary(
            rows, ids, varied, funnel, rejections, self._influences, problem, self._drifted
        )

    def _merge(self, new: list[LogRow], sort: str, reverse: bool) -> None:
        """Adds rows to new lists, since another thread draws the old ones."""
        key = SORTS[sort]
        # A new best changes the speeds of old rows, so that order cannot be kept by inserting.
        if sort == "Speed" or reverse or len(new) > MAX_INSERTED:
            self._rows = sorted([*self._rows, *new], key=key, reverse=reverse)
            self._ids = [row.record.id for row in self._rows]
            return
        self._rows, self._ids = self._rows.copy(), self._ids.copy()
        for row in new:
            self._rows.insert(at := bisect(self._rows, key(row), key=key), row)
            self._ids.insert(at, row.record.id)


def _filter(text: str, knobs: list[str]) -> Callable[[LogRow], bool]:
    """Parses a filter: a rule such as `BM >= 64`, or else words that must all be present."""
    if re.search(r"[<>]|[=!]=|^not\b| in [\[(]", text):
        rule = Expression(text, knobs, "Filter")
        return lambda row: rule.holds(row.subject.shape | row.trial.config)
    words = text.lower().split()

    def has_words(row: LogRow) -> bool:
        record, trial = row.record, row.trial
        detail = trial.rejection.detail if trial.rejection else ""
        searchable = record.id, row.subject.device, record.box, trial.status, trial.strategy, detail
        whole = f"{' '.join(searchable)} {label_of(trial.config)} ".lower()
        return all((f" {word} " if "=" in word.strip("=") else word) in whole for word in words)

    return has_words if words else lambda row: True


def _influences(rows: Sequence[LogRow], knobs: list[str]) -> list[Influence]:
    """Each knob's omega squared, which does not favour knobs with many values as R squared does."""
    timed = [(row.trial.config, row.speed) for row in rows if row.speed]
    if len(timed := timed[:: len(timed) // MAX_SAMPLED + 1]) < MIN_SAMPLED:
        return []
    mean = sum(speed for _, speed in timed) / len(timed)
    total, found = sum((speed - mean) ** 2 for _, speed in timed), []
    for knob in knobs:
        groups: defaultdict[Value, list[float]] = defaultdict(list)
        for config, speed in timed:
            groups[config.get(knob, "")].append(speed)
        if total and 1 < len(groups) < len(timed):
            means = {value: sum(speeds) / len(speeds) for value, speeds in groups.items()}
            between = sum(len(groups[value]) * (each - mean) ** 2 for value, each in means.items())
            noise = (total - between) / (len(timed) - len(groups))
            share = max(0.0, (between - (len(groups) - 1) * noise) / (total + noise))
            found.append(Influence(knob, share, max(means, key=means.__getitem__)))
    return sorted(found, key=lambda each: -each.share)
