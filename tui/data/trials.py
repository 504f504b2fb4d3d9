"""What a set of trials comes to: in order, as a funnel, by cause of failure, and by knob."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tui.data.logs import LogRow
from tuner.core.config import Value, label_of
from tuner.core.errors import InputError
from tuner.core.failures import Cause, group_failures
from tuner.core.trial import Status, Trial
from tuner.space.expression import Expression

MIN_JUDGED = 8
MAX_JUDGED = 3000
REJUDGED_AT = 1.05
FEW = 100

SORTS: dict[str, Callable[[LogRow], Any]] = {
    "When": lambda row: -row.record.at,
    "Time": lambda row: (row.speed is None, row.record.trial.value),
    "Speed": lambda row: -(row.speed or 0),
    "Status": lambda row: row.record.trial.status,
    "Device": lambda row: row.subject.device,
    "From": lambda row: row.record.trial.strategy,
}
# What each rung of the ladder turns away.
RUNGS = {
    "tried": (),
    "built": (Status.BUILD_ERROR, Status.BUILD_TIMEOUT),
    "in limits": (Status.STATIC_REJECT,),
    "correct": (Status.WRONG, Status.CRASH, Status.TIMEOUT),
    "timed": (Status.CONTENDED,),
}


@dataclass(frozen=True)
class Influence:
    """The share of the variance of speed that a knob explains alone, and its best value."""

    knob: str
    share: float
    best: Value


@dataclass(frozen=True)
class TrialSummary:
    """`varied` are the knobs that differ among the rows. `problem` is with the filter."""

    rows: list[LogRow]
    ids: list[str]
    varied: list[str]
    funnel: list[tuple[str, int]]
    census: list[Cause]
    influences: list[Influence]
    problem: str


class Sifter:
    """Keeps one list of rows filtered and in order as it grows."""

    def __init__(self, source: list[LogRow], text: str, sort: str, reverse: bool) -> None:
        self.grounds = text, sort, reverse
        self.source = source
        self._counted = self._judged = 0
        self._values: defaultdict[str, set[Value]] = defaultdict(set)
        self._rows: list[LogRow] = []
        self._ids: list[str] = []
        self._failed: list[Trial] = []
        self._influences: list[Influence] = []

    def trials(self) -> TrialSummary:
        text, sort, reverse = self.grounds
        new, self._counted = self.source[self._counted :], len(self.source)
        for row in new[:: len(new) // MAX_JUDGED + 1]:
            for name, value in row.record.trial.config.items():
                self._values[name].add(value)
        knobs = list(self._values)
        varied = [name for name in knobs if len(self._values[name]) > 1] or knobs
        try:
            shape = self.source[0].subject.shape if self.source else {}
            new, problem = list(filter(_filter(text, [*knobs, *shape]), new)), ""
        except InputError as error:
            new, problem = [], str(error) * bool(self.source)
        self._failed += (row.record.trial for row in new if row.cost is None)
        self._merge(new, SORTS[sort], reverse, drifts=sort == "Speed")
        if len(self._rows) >= REJUDGED_AT * self._judged:
            self._influences, self._judged = _influences(self._rows, varied), len(self._rows)
        census, left, funnel = group_failures(self._failed), len(self._rows), []
        for rung, refused in RUNGS.items():
            left -= sum(cause.count for cause in census if cause.status in refused)
            funnel.append((rung, left))
        return TrialSummary(
            self._rows, self._ids, varied, funnel, census, self._influences, problem
        )

    def _merge(
        self, new: list[LogRow], key: Callable[[LogRow], Any], reverse: bool, drifts: bool
    ) -> None:
        """Into new lists, since another thread draws the old. Keys that drift are sorted anew."""
        if drifts or reverse or len(new) > FEW:
            self._rows = sorted([*self._rows, *new], key=key, reverse=reverse)
            self._ids = [row.record.id for row in self._rows]
            return
        self._rows, self._ids = self._rows.copy(), self._ids.copy()
        for row in new:
            self._rows.insert(at := bisect(self._rows, key(row), key=key), row)
            self._ids.insert(at, row.record.id)


def _filter(text: str, knobs: list[str]) -> Callable[[LogRow], bool]:
    """A rule over the knobs, such as `BM >= 64`; or else words that must all be there."""
    if re.search(r"[<>]|[=!]=|^not\b| in [\[(]", text):
        rule = Expression(text, knobs, "Filter")
        return lambda row: rule.holds(row.subject.shape | row.record.trial.config)
    words = text.lower().split()

    def has_words(row: LogRow) -> bool:
        record, trial = row.record, row.record.trial
        detail = trial.rejection.detail if trial.rejection else ""
        about = record.id, row.subject.device, record.box, trial.status, trial.strategy, detail
        whole = f"{' '.join(about)} {label_of(trial.config)} ".lower()
        return all((f" {word} " if "=" in word.strip("=") else word) in whole for word in words)

    return has_words if words else lambda row: True


def _influences(rows: Sequence[LogRow], knobs: list[str]) -> list[Influence]:
    """Omega squared, which unlike a plain share does not favour a knob for its many values."""
    timed = [(row.record.trial.config, row.speed) for row in rows if row.speed]
    if len(timed := timed[:: len(timed) // MAX_JUDGED + 1]) < MIN_JUDGED:
        return []
    mean = sum(speed for _, speed in timed) / len(timed)
    total, found = sum((speed - mean) ** 2 for _, speed in timed), []
    for knob in knobs:
        groups: defaultdict[Value, list[float]] = defaultdict(list)
        for config, speed in timed:
            groups[config.get(knob, "inactive")].append(speed)
        if total and 1 < len(groups) < len(timed):
            means = {value: sum(speeds) / len(speeds) for value, speeds in groups.items()}
            between = sum(len(groups[value]) * (each - mean) ** 2 for value, each in means.items())
            noise = (total - between) / (len(timed) - len(groups))
            share = max(0.0, (between - (len(groups) - 1) * noise) / (total + noise))
            found.append(Influence(knob, share, max(means, key=means.__getitem__)))
    return sorted(found, key=lambda each: -each.share)
