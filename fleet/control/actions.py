"""What people do to tasks and boxes: pause, cancel, prioritise and delete."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from fleet.control.reader import FieldReader
from fleet.control.tasks import no_such_task
from fleet.core.identity import author
from fleet.field.base import Documents, Field
from fleet.field.codec import amend, fetch_all, store
from fleet.field.deletion import erase, supersede
from fleet.field.records import BoxPause, Deletion, History, RunState, Submission
from fleet.field.spool import idle_spools
from tuner.core.errors import InputError, suggestion


def set_run_state(field: Documents, name: str, order: RunState) -> Submission:
    def updated(now: Submission) -> Submission:
        if now.order is RunState.CANCELLED and order is not RunState.CANCELLED:
            raise InputError(
                f"task {name!r} was cancelled. Submit it again: its trials are kept, and count."
            )
        return replace(now, order=order)

    return _change(field, name, updated)


def prioritise(field: Documents, name: str, level: int | None) -> Submission:
    """Sets a task's priority. With no level, puts it above every other task."""
    if level is None:
        others = (each.priority for each in fetch_all(field, Submission) if each.name != name)
        level = 1 + max(others, default=0)
    return _change(field, name, lambda now: replace(now, priority=level))


def pause_box(field: Field, name: str, paused: bool) -> None:
    known = {box.box for box in FieldReader(field).boxes()} | field.revisions(BoxPause.KIND).keys()
    if name not in known:
        raise InputError(f"the field has no box {name!r}. {suggestion(name, known)}")
    store(field, name, BoxPause(paused, author(), time.time()))


def require_data(field: Documents, name: str) -> None:
    """Raises unless the task was submitted or has imported results."""
    imported = {history.subject.task for history in fetch_all(field, History)}
    if name not in (known := imported | field.revisions(Submission.KIND).keys()):
        raise no_such_task(name, sorted(known))


def delete(field: Field, name: str) -> int:
    """Deletes a task, and returns its number of trials. Agents then clear their own spools."""
    require_data(field, name)
    boxes = FieldReader(field).boxes()
    if busy := [box.box for box in boxes if box.task == name and box.state != "lost"]:
        raise InputError(
            f"box {busy[0]!r} is working on {name!r}. First run: fleet tasks cancel NAME"
        )
    store(field, name, Deletion(author(), time.time()))
    supersede(field, name, Deletion.KIND, Submission.KIND)
    trials = erase(field, name, math.inf)
    for spool in idle_spools(field.name) if field.remote else ():
        erase(spool, name, math.inf)
    return trials


def _change(field: Documents, name: str, change: Callable[[Submission], Submission]) -> Submission:
    def changed(now: Submission | None) -> Submission:
        if now is None:
            raise no_such_task(name, [each.name for each in fetch_all(field, Submission)])
        return change(now)

    return amend(field, Submission, name, changed)
