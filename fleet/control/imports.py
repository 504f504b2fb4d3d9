"""Other tuners' results in the field. They steer searches, use no budget, and never win."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.control.reader import FieldReader
from fleet.core.text import printable
from fleet.field.base import Entry, Field
from fleet.field.codec import encode, fetch_all, store
from fleet.field.records import IMPORTED, History, Listing, Subject, TrialRecord
from fleet.field.sqlite import EmbeddedField
from fleet.field.transfer import merge_into
from tuner.core.activity import counting
from tuner.core.config import Shape, canonical, digest_of, key_of
from tuner.core.errors import InputError
from tuner.core.objective import TIME
from tuner.core.trial import Trial
from tuner.core.types import TYPE_BYTES
from tuner.interop.formats.results import Measurement, Recording, stem_of
from tuner.interop.formats.sweep import INACTIVE, Sweep, active
from tuner.interop.sweep_replay import SweptKernel
from tuner.task.spec import MAX_NAME
from tuner.task.task import Task


@dataclass(frozen=True)
class ImportOptions:
    """Options that override what an imported file says."""

    task: str | None = None
    device: str | None = None
    shape: Shape | None = None


def subject_for(
    field: Field, recording: Recording, given: ImportOptions, name: str = ""
) -> Subject:
    """The task, device and shape to import into. A file imported before keeps its earlier ones.

    `name` is for a task yet to come, in place of the file's name.
    """
    histories = fetch_all(field, History)
    before = next((h.subject for h in reversed(histories) if recording.digest in h.files), None)
    task = given.task or (before.task if before else _task_for(field, recording, histories))
    task = task or name or printable(stem_of(recording.path))[:MAX_NAME]
    device = given.device or (before.device if before else printable(recording.device))
    shape = before.shape if before else recording.shape
    known = _task_named(field, task)
    for variable, value in (given.shape or {}).items():
        is_type = variable in known.type_variables if known else value in TYPE_BYTES
        if isinstance(value, str) and not is_type:
            raise InputError(f"--shape: {variable} should be a whole number, not {value!r}.")
    return imported_subject(task, device, shape if given.shape is None else given.shape)


def subjects_for(field: Field, sweep: Sweep, given: ImportOptions) -> list[Subject]:
    """Where each of a sweep's shapes goes. A variable at the task's default is left out."""
    recordings = list(sweep.recordings.values())
    first = subject_for(field, recordings[0], given, _unused_name(field, sweep))
    task = _task_named(field, first.task)
    defaults, types = (task.spec.variables, task.type_variables) if task else ({}, [])

    def shape_of(sizes: Shape) -> Shape:
        written = {k: str(v) for k, v in sweep.as_written(sizes).items() if k in types}
        return {k: v for k, v in sizes.items() if v != defaults.get(k)} | written

    return [imported_subject(first.task, first.device, shape_of(r.shape)) for r in recordings]


def _task_named(field: Field, name: str) -> Task | None:
    reader = FieldReader(field)
    submission = reader.submissions().get(name)
    return reader.readable_task(submission) if submission else None


def imported_subject(task: str, device: str, shape: Shape) -> Subject:
    return Subject(digest_of(IMPORTED, task, device, shape), task, IMPORTED, "", shape, device, 0)


def _unused_name(field: Field, sweep: Sweep) -> str:
    """The name that a replay would give the sweep's task."""
    kernel = SweptKernel(sweep)
    names = {each.subject.task for each in fetch_all(field, History)} | set(knobs_by_task(field))
    return f"{kernel.name}-{kernel.digest[:8]}" if kernel.name in names else kernel.name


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
    return name


def add_histories(
    field: Field, recordings: Sequence[Recording], subjects: Sequence[Subject]
) -> int:
    """Stores each recording's results under its subject, and returns how many were new."""
    known = {each.subject.key: each for each in fetch_all(field, History)}
    changed, at = {}, time.time()
    with closing(EmbeddedField(None)) as staged:
        for recording, subject in counting("Importing", [*zip(recordings, subjects, strict=True)]):
            trials = list(map(_trial, recording.measurements))
            box = printable(Path(recording.path).name)
            before = known.get(subject.key)
            # What is there already may spell its values in another way.
            stored = FieldReader(field).log(subject.key) if before else ()
            ids = {_id_of(each.trial, subject.key): each.id for each in stored}
            each_trial = counting("Encoding results", trials)
            staged.append([_entry(trial, subject.key, box, at, ids) for trial in each_trial])
            history = before or History(subject, list(recording.knobs), [], None)
            works = [each for each in [history.best, *trials] if each and each.cost]
            history = replace(
                history,
                files=sorted({*history.files, recording.digest}),
                best=min(works, key=lambda each: each.cost or 0, default=None),
            )
            if history != before:
                known[subject.key] = changed[subject.key] = history
        added = merge_into(staged, field).trials
    with field.batched():
        for history in counting("Listing shapes", changed.values()):
            subject = history.subject
            field.put(f"{Listing.KIND}:{subject.task}", subject.key, encode(Listing(subject)))
            store(field, subject.key, history)
    return added


def without_inactive_knobs(recording: Recording) -> Recording:
    """A sweep's recording, with its configs as a real task has them."""
    if not any(INACTIVE in values for values in recording.knobs.values()):
        return recording
    measurements = [replace(each, config=active(each.config)) for each in recording.measurements]
    return replace(recording, measurements=measurements)


def _id_of(trial: Trial, search: str) -> str:
    config = {name: canonical(value) for name, value in trial.config.items()}
    return digest_of(search, config, trial.status, trial.time_ms)


def _entry(trial: Trial, search: str, box: str, at: float, ids: dict[str, str]) -> Entry:
    id = ids.get(own := _id_of(trial, search), own)
    body = encode(TrialRecord(id, search, "", box, at, trial))
    return Entry(id, search, key_of(trial.config), body)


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
