"""Asks the agents for a dispatch, and reads their answers."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from fleet.control.bans.scope import is_stale
from fleet.control.reader import FieldReader
from fleet.control.tasks import no_such_task
from fleet.field.base import Documents, Field, Readable
from fleet.field.codec import amend, decode_all, fetch
from fleet.field.records import (
    Ban,
    BanText,
    DispatchFailure,
    DispatchRecord,
    DispatchRequest,
    DispatchTarget,
    Progress,
    Submission,
    TunedShape,
)
from tuner.core.config import Shape, digest_of, key_of
from tuner.interop.dispatch.rule import Goal, numbered, types_in
from tuner.task.task import Task

STRATEGY = "dispatch"
"""What a cell's trial has as its strategy."""


def kind_of(record: type[DispatchRecord | DispatchFailure], task: str) -> str:
    return f"{record.KIND}:{task}"


def bans_on(bans: Iterable[Ban], target: DispatchTarget) -> list[BanText]:
    """The bans that hold on the device, at some shape."""
    texts = (ban.text for ban in bans if not ban.lifted)
    own = (t for t in texts if t.task == target.task and t.device in (None, target.device))
    return sorted(own, key=lambda text: (text.where, key_of(text.shape)))


def bans_digest(bans: Iterable[Ban], target: DispatchTarget) -> str:
    return digest_of([(text.where, text.shape) for text in bans_on(bans, target)])


def live_bans(bans: Iterable[Ban], target: DispatchTarget, task: Task) -> list[BanText]:
    return [text for text in bans_on(bans, target) if not is_stale(text, task)]


def tuned_searches(reader: FieldReader, name: str) -> dict[DispatchTarget, list[Progress]]:
    """Each device's searches. A workload leaves out the shapes of earlier runs.

    If a device was tuned with different numbers of cores, the one with the most shapes counts.
    """
    submission, found = reader.submissions(name)[name], defaultdict(list)
    own = set(map(key_of, submission.shapes))
    for search in reader.searches(name):
        subject = search.subject
        if not submission.calls or key_of(subject.shape) in own:
            found[DispatchTarget(name, subject.device, subject.backend, subject.cores)].append(
                search
            )
    largest = {each.where: each for each in sorted(found, key=lambda each: len(found[each]))}
    return {largest[where]: found[largest[where]] for where in sorted(largest)}


def given_variables(task: Task) -> list[str]:
    """The shape variables that are not computed from others."""
    computed = task.spec.exported_variables[1]
    return [name for name in task.variables if name not in computed]


def defaults_of(task: Task) -> Shape:
    return task.spec.exported_variables[0]


def request_for(
    reader: FieldReader,
    submission: Submission,
    target: DispatchTarget,
    timed: Sequence[Progress],
    goal: Goal,
) -> DispatchRequest:
    """A request to learn from these searches, each of which has a best trial.

    Its inputs leave out the cells, so that measuring those does not outdate the answer.
    """
    # An autotuned program's start waits for this module, and numpy is slow to import.
    import numpy as np

    from tuner.interop.dispatch.wanted import shapes_to_measure

    task = reader.task(submission)
    calls = {key_of(shape): count for shape, count in submission.shapes_with_calls}
    shapes = [
        TunedShape(
            subject.shape,
            (submission.version_for(subject) or submission).version,
            calls.get(key_of(subject.shape), 1.0),
        )
        for subject in (search.subject for search in timed)
    ]
    names, defaults = given_variables(task), defaults_of(task)
    types = types_in([defaults | each.shape for each in shapes])
    points = (numbered(defaults | each.shape, types) for each in shapes)
    sizes = np.array([[point[name] for name in names] for point in points])
    costs = np.array([search.best and search.best.cost for search in timed], float)
    rows = shapes_to_measure(sizes, costs * [each.calls for each in shapes])
    shapes, keys = [shapes[row] for row in rows], [timed[row].subject.key for row in rows]
    trials = [(k, sum(each.trial.strategy != STRATEGY for each in reader.log(k))) for k in keys]
    inputs = digest_of(submission.version, asdict(goal), list(map(asdict, shapes)), trials)
    return DispatchRequest(uuid.uuid4().hex[:12], inputs, target, goal, shapes)


def post(field: Documents, request: DispatchRequest) -> None:
    """Gives the request to the agents, in place of an earlier one for the device."""

    def with_request(now: Submission | None) -> Submission:
        if now is None:
            raise no_such_task(request.target.task, [])
        others = [each for each in now.dispatches if each.target.id != request.target.id]
        return replace(now, dispatches=[*others, request])

    amend(field, Submission, request.target.task, with_request)


def answer_to(
    field: Readable, request: DispatchRequest, bans: Iterable[Ban]
) -> DispatchRecord | DispatchFailure | None:
    target, digest = request.target, bans_digest(bans, request.target)
    record = fetch(field, DispatchRecord, target.id, kind_of(DispatchRecord, target.task))
    if record and (record.inputs, record.bans) == (request.inputs, digest):
        return record
    failure = fetch(field, DispatchFailure, target.id, kind_of(DispatchFailure, target.task))
    return failure if failure and (failure.request, failure.bans) == (request.id, digest) else None


def dispatches_of(field: Field, task: str, bans: Sequence[Ban]) -> list[DispatchRecord]:
    """Those that obey the bans as they are now, for any version of the task."""
    return [each for each in _stored(field, task) if each.bans == bans_digest(bans, each.target)]


def is_outdated(record: DispatchRecord, submission: Submission, bans: Iterable[Ban]) -> bool:
    """Whether its task or its bans have changed since it was made."""
    return (record.version, record.bans) != (submission.version, bans_digest(bans, record.target))


def stored_dispatches(
    field: Field, name: str | None = None
) -> tuple[list[DispatchRecord], list[DispatchRecord]]:
    """The dispatches that are current, and those whose task or bans have changed since."""
    reader, current, outdated = FieldReader(field), list[DispatchRecord](), list[DispatchRecord]()
    bans = reader.records(Ban)
    for task, submission in reader.submissions(name).items():
        for record in _stored(field, task):
            (outdated if is_outdated(record, submission, bans) else current).append(record)
    return current, outdated


def _stored(field: Field, task: str) -> list[DispatchRecord]:
    bodies = (each.body for each in field.documents(kind_of(DispatchRecord, task)))
    return sorted(decode_all(DispatchRecord, bodies), key=lambda record: record.target.where)
