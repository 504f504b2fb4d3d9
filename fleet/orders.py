"""A person's orders about a task's run. Each goes over the revision that it was made from."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from fleet.errors import FieldFull
from fleet.field.base import Documents, Field
from fleet.field.codec import amend, fetch_all, store
from fleet.field.deletion import erase, outrank
from fleet.field.records import Deletion, Order, Submission
from fleet.field.spool import open_spool
from fleet.identity import author
from fleet.survey import Survey
from fleet.tasks import no_such_task
from tuner.errors import InputError


def give_order(field: Documents, name: str, order: Order) -> Submission:
    def ordered(now: Submission) -> Submission:
        if now.order is Order.CANCEL and order is not Order.CANCEL:
            raise InputError(
                f"task {name!r} was cancelled. Submit it again: its trials are kept, and count."
            )
        return replace(now, order=order)

    return _change(field, name, ordered)


def prioritise(field: Documents, name: str, level: int | None) -> Submission:
    """With no level, above every other task."""
    if level is None:
        others = (each.priority for each in fetch_all(field, Submission) if each.name != name)
        level = 1 + max(others, default=0)
    return _change(field, name, lambda now: replace(now, priority=level))


def delete(field: Field, name: str) -> int:
    """Gives the number of its trials. Agents clear their spools when they hear of it."""
    if name not in (known := field.revisions(Submission.KIND)):
        raise no_such_task(name, known)
    if busy := [
        box.box for box in Survey(field).boxes() if box.task == name and box.state != "lost"
    ]:
        raise InputError(
            f"box {busy[0]!r} is working on {name!r}. First run: fleet tasks cancel NAME"
        )
    note = Deletion(author(), time.time())
    try:
        store(field, name, note)
    except FieldFull:
        trials = erase(field, name, math.inf)
        store(field, name, note)
    else:
        outrank(field, name, Deletion.KIND, Submission.KIND)
        trials = erase(field, name, math.inf)
    if field.remote:
        with closing(open_spool(field.name)) as spool:
            erase(spool, name, math.inf)
    return trials


def _change(field: Documents, name: str, change: Callable[[Submission], Submission]) -> Submission:
    def changed(now: Submission | None) -> Submission:
        if now is None:
            raise no_such_task(name, [each.name for each in fetch_all(field, Submission)])
        return change(now)

    return amend(field, Submission, name, changed)
