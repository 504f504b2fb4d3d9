"""Each workload on each device: its time so far, as a curve too, and its dispatches."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from fleet.control.dispatches import is_outdated, kind_of
from fleet.field.base import Field
from fleet.field.codec import decode_all
from fleet.field.records import Ban, DispatchRecord, Presence, Subject, Submission
from fleet.results.workload import WORKING, WorkloadSummary, devices_of, progress_of
from tui.data.scopes import Scope, ShapeResult
from tuner.core.config import Config, Shape
from tuner.core.errors import InputError
from tuner.interop.dispatch.rule import Chooser

POINTS = 160


@dataclass(frozen=True)
class Dispatch:
    """A stored dispatch. It is `outdated` if its task or its bans have changed since."""

    chooser: Chooser
    outdated: bool

    def serving(self, shape: Shape) -> tuple[int, Config] | None:
        """The number and the config that it gives the shape, if any."""
        rule = self.chooser.rule
        try:
            sizes = rule.sizes_of({k: v for k, v in shape.items() if k in rule.variables})
            index = self.chooser.index(sizes) if sizes.keys() == {*rule.variables} else None
        except ValueError:  # A size has become a type.
            return None
        return None if index is None else (index, self.chooser.legality[index].config_at(sizes))


@dataclass(frozen=True, eq=False)
class DeviceRow:
    """A workload on one device. `results` is by a scope's key; `wheres` and `dispatches` by task.

    `first_ms` and `curve` cover the shapes that have a time. The curve has `POINTS` times, evenly
    spread over the workload's span. The summary's shapes are not sorted.
    """

    summary: WorkloadSummary
    wheres: dict[str, str]
    results: dict[str, ShapeResult]
    first_ms: float
    curve: list[float]
    dispatches: dict[str, Dispatch]
    under_load: bool

    def latest(self, scope: Scope) -> ShapeResult:
        """The scope may be newer than `results`."""
        return scope.results.get(self.wheres.get(scope.task, "")) or scope.untried


@dataclass(frozen=True, eq=False)
class Workload:
    """Tasks that were submitted together. `span` has the dates of its curves' two ends."""

    id: str
    tasks: list[str]
    scopes: list[Scope]
    devices: list[DeviceRow]
    span: tuple[float, float]


class WorkloadReader:
    def __init__(self, source: Field) -> None:
        self._field = source
        self._stored: dict[str, tuple[object, list[tuple[DispatchRecord, Chooser]]]] = {}

    def read(
        self, members: list[Submission], scopes: list[Scope], boxes: list[Presence], bans: list[Ban]
    ) -> Workload:
        names, rows = [each.name for each in members], []
        working = [box for box in boxes if box.state in WORKING and box.task in names]
        stored = [(each, *found) for each in members for found in self._dispatches(each.name)]
        span = _span(scopes, bool(working))
        for device, backend, wheres in devices_of(_subjects(scopes)):
            results = {s.key: s.results.get(wheres.get(s.task, "")) or s.untried for s in scopes}
            shapes = list(results.values())
            here = [box for box in working if device in (box.device, None)]
            progress = progress_of(members, shapes, here)
            summary = WorkloadSummary(
                members[0].workload_id, names, device, backend, shapes, progress
            )
            timed = [each for each in shapes if each.time_ms]
            first_ms = sum([each.first_ms for each in timed])
            dispatches = {
                each.name: Dispatch(chooser, is_outdated(record, each, bans))
                for each, record, chooser in stored
                if record.target.where == wheres.get(each.name)
            }
            curve = _curve(first_ms, timed, span)
            loaded = any(each.winner.under_load for each in timed if each.winner)
            rows.append(DeviceRow(summary, wheres, results, first_ms, curve, dispatches, loaded))
        return Workload(members[0].workload_id, names, scopes, rows, span)

    def _dispatches(self, task: str) -> list[tuple[DispatchRecord, Chooser]]:
        kind = kind_of(DispatchRecord, task)
        if (revisions := self._field.revisions(kind)) != self._stored.get(task, [None])[0]:
            records = decode_all(DispatchRecord, (d.body for d in self._field.documents(kind)))
            self._stored[task] = revisions, []
            for record in records:
                with suppress(InputError):  # Its conditions are damaged, or a newer Fleet's.
                    self._stored[task][1].append((record, Chooser(record.rule)))
        return self._stored[task][1]


def _subjects(scopes: Sequence[Scope]) -> list[Subject]:
    """One for each task and device."""
    examples = {(scope.task, where): scope for scope in scopes for where in scope.results}
    searches = [each.subject for scope in examples.values() for each in scope.searches]
    return searches + [each.subject for scope in examples.values() for each in scope.winners]


def _span(scopes: Sequence[Scope], is_running: bool) -> tuple[float, float]:
    """From this run's first result to its last, or to now. Both are 0 before it has one."""
    searches = (r.search for scope in scopes for r in scope.results.values() if r.opened)
    if not (dates := [date for each in searches if each for date, _ in each.bests if date]):
        return 0, 0
    return min(dates), max(*dates, time.time() if is_running else 0)


def _curve(first_ms: float, timed: list[ShapeResult], span: tuple[float, float]) -> list[float]:
    """The first point is `first_ms`. What earlier runs saved is gone from the second."""
    start, end = span
    saved, scale = [0.0] * POINTS, (POINTS - 2) / (end - start or 1)
    for result in timed:
        for date, saved_ms in result.savings:
            saved[1 + int((date - start) * scale) if start < date <= end else 1] += saved_ms
    return [first_ms - each for each in accumulate(saved)]
