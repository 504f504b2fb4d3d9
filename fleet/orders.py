"""A person's orders about a task's run. Each goes over the revision that it was made from."""

from collections.abc import Callable
from dataclasses import replace

from fleet.field.base import Documents
from fleet.field.codec import amend, fetch_all
from fleet.field.records import Order, Submission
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


def _change(field: Documents, name: str, change: Callable[[Submission], Submission]) -> Submission:
    def changed(now: Submission | None) -> Submission:
        if now is None:
            raise no_such_task(name, [each.name for each in fetch_all(field, Submission)])
        return change(now)

    return amend(field, Submission, name, changed)
