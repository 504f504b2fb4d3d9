"""Other tuners' results in the field. They steer searches, use no budget, and never win."""

import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.control.reader import FieldReader
from fleet.core.text import printable
from fleet.field.base import Entry, Field
from fleet.field.codec import encode, fetch, fetch_all, store
from fleet.field.records import IMPORTED, History, Listing, Subject, TrialRecord
from fleet.field.sqlite import EmbeddedField
from fleet.field.transfer import merge_into
from tuner.core.config import Shape, digest_of, key_of
from tuner.core.objective import TIME
from tuner.core.trial import Trial
from tuner.interop.formats.results import Measurement, Recording, stem_of
from tuner.task.spec import MAX_NAME


@dataclass(frozen=True)
class ImportOptions:
    """Options that override what an imported file says."""

    task: str | None = None
    device: str | None = None
    shape: Shape | None = None


def subject_for(field: Field, recording: Recording, given: ImportOptions) -> Subject:
    """The task, device and shape to import into. A file imported before keeps its earlier ones."""
    histories = fetch_all(field, History)
    before = next((h.subject for h in reversed(histories) if recording.digest in h.files), None)
    task = given.task or (before.task if before else _task_for(field, recording, histories))
    device = given.device or (before.device if before else printable(recording.device))
    shape = before.shape if before else recording.shape
    shape = shape if given.shape is None else given.shape
    return Subject(digest_of(IMPORTED, task, device, shape), task, IMPORTED, "", shape, device, 0)


def knobs_by_task(field: Field) -> dict[str, list[set[str]]]:
    """The knobs of each backend of each submitted task."""
    reader = FieldReader(field)
    tasks = filter(None, map(reader.readable_task, reader.submissions().values()))
    return {task.name: [set(task.knobs(each)) for each in task.spec.kernel] for task in tasks}


def _task_for(field: Field, recording: Recording, histories: list[History]) -> str:
    """The task named like the kernel, or else the only task with exactly these knobs."""
    tasks, knobs = knobs_by_task(field), set(recording.knobs)
    name = printable(recording.kernel)[:MAX_NAME]
    alike = {task for task, each in tasks.items() if knobs in each}
    if not name:
        alike = alike or {each.subject.task for each in histories if set(each.knobs) == knobs}
    if name not in tasks and len(alike) == 1:
        return alike.pop()
    return name or printable(stem_of(recording.path))[:MAX_NAME]


def add_history(field: Field, recording: Recording, subject: Subject) -> int:
    """Stores a recording's results, and returns how many were new."""
    trials, box = list(map(_trial, recording.measurements)), printable(Path(recording.path).name)
    before = fetch(field, History, subject.key)
    history = before or History(subject, list(recording.knobs), [], None)
    works = [each for each in [history.best, *trials] if each and each.cost]
    history = replace(
        history,
        files=sorted({*history.files, recording.digest}),
        best=min(works, key=lambda each: each.cost or 0, default=None),
    )
    entries, at = [], time.time()
    for trial in trials:
        id = digest_of(subject.key, trial.config, trial.status, trial.time_ms)
        body = encode(TrialRecord(id, subject.key, "", box, at, trial))
        entries.append(Entry(id, subject.key, key_of(trial.config), body))
    with closing(EmbeddedField(None)) as staged:
        staged.append(entries)
        added = merge_into(staged, field).trials
    if history != before:
        field.put(f"{Listing.KIND}:{subject.task}", subject.key, encode(Listing(subject)))
        store(field, subject.key, history)
    return added


def _trial(measurement: Measurement) -> Trial:
    figures = {} if measurement.time_ms is None else {TIME: measurement.time_ms}
    runs = max(len(figures), len(measurement.runs_ms))
    return Trial(
        measurement.config,
        IMPORTED,
        figures,
        measurement.rejection,
        samples=runs,
        launches=runs,
        rung_costs_s=measurement.rung_costs_s,
    )
