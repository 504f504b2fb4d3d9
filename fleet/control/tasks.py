"""Submits tasks and reads them back. Their files are in the field, so boxes share no disk."""

import logging
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from fleet.core.version import VERSION
from fleet.field.base import Documents, Readable
from fleet.field.codec import amend, fetch, store
from fleet.field.deletion import supersede
from fleet.field.records import Bundle, Deletion, EarlierVersion, RunState, Submission
from tuner.core.errors import InputError, suggestion
from tuner.strategies.registry import DEFAULT, Changes
from tuner.task.parse import parse_spec
from tuner.task.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Terms:
    """The budget, strategy and other options of one run of a task."""

    budget: int
    strategy: str = DEFAULT
    seed: int = 0
    time_s: float | None = None
    settings: Changes = field(default_factory=dict)
    total: int | None = None
    retry: tuple[str, ...] = ()


Runs = Sequence[tuple[Task, Terms]]
"""Tasks that are tuned together, each with its terms."""


def submission_of(task: Task, terms: Terms) -> Submission:
    return Submission(
        name=task.name,
        version=task.version,
        run=uuid.uuid4().hex[:12],
        shapes=task.spec.shapes,
        kernels={backend: task.kernel_digest(backend) for backend in task.spec.kernel},
        basins={name: list(task.shared_knobs[name]) for name in task.basin_knobs},
        budget=terms.budget,
        strategy=terms.strategy,
        seed=terms.seed,
        time_s=terms.time_s,
        settings={name: dict(changes) for name, changes in terms.settings.items()},
        fleet=VERSION,
        commands_on=task.needs.device_kind,
        code=task.code_digest,
        calls=list(task.calls),
        total=terms.total,
        retry=list(terms.retry),
        packages=list(task.needs.packages),
    )


def submissions_of(runs: Runs) -> list[Submission]:
    """The submissions of tasks that are tuned together, as one workload."""
    workload = uuid.uuid4().hex[:12] if len(runs) > 1 else ""
    return [replace(submission_of(task, terms), workload=workload) for task, terms in runs]


def _as_successor(before: Submission | None, submission: Submission) -> Submission:
    """The submission, with the priority and the still valid versions of the one before it."""
    if before is None:
        return submission
    versions = [*before.earlier, EarlierVersion(before.version, before.shapes, before.kernels)]
    same_code = bool(submission.code) and submission.code == before.code
    earlier = [each for each in versions if same_code and each.shapes != submission.shapes]
    return replace(submission, priority=before.priority, earlier=earlier)


def submit(field: Documents, task: Task, submission: Submission) -> None:
    """Makes this version of the task current, and starts a new run of it at the same priority."""
    before = fetch(field, Submission, task.name)
    _store_bundle(field, task)
    amend(field, Submission, task.name, lambda now: _as_successor(now, submission))
    supersede(field, task.name, Submission.KIND, Deletion.KIND)
    if before and before.order is RunState.PAUSED:
        log.info("%s was paused. This new run of it is not.", task.name)
    if before and before.total and before.total > (submission.total or 0):
        log.info("This replaces the run of %s that had a total of %d.", task.name, before.total)
    elif before and before.budget > submission.budget and not submission.total:
        log.info("This replaces the run of %s that had a budget of %d.", task.name, before.budget)


def submit_beside(field: Documents, task: Task, submission: Submission) -> None:
    """Makes this version's results valid, and leaves a current run of the same code to go on."""

    def joined(now: Submission | None) -> Submission:
        if now is None or now.code != submission.code:
            return _as_successor(now, submission)
        own = EarlierVersion(submission.version, submission.shapes, submission.kernels)
        return replace(now, earlier=[*(e for e in now.earlier if e.shapes != own.shapes), own])

    _store_bundle(field, task)
    amend(field, Submission, task.name, joined)


def submit_if_new(field: Documents, task: Task, submission: Submission) -> bool:
    """Submits the task unless the field has one of this name. Returns whether it did."""
    _store_bundle(field, task)
    return store(field, task.name, submission, over=0)


def _store_bundle(field: Documents, task: Task) -> None:
    store(field, task.version, Bundle(task.spec.model_dump(exclude_none=True), dict(task.files)))


def no_such_task(name: str, known: Collection[str]) -> InputError:
    remedy = suggestion(name, known) if known else "Submit it, or name another --field."
    return InputError(f"the field has no task {name!r}. {remedy}")


def task_of(field: Readable, submission: Submission) -> Task:
    return task_at(field, submission.name, submission.version)


def task_at(field: Readable, name: str, version: str) -> Task:
    place = f"task {name}"
    if (bundle := fetch(field, Bundle, version)) is None:
        raise InputError(
            f"{place}: its files are not in the field, or cannot be read. Submit it again."
        )
    return Task(parse_spec(bundle.spec, place), bundle.files, place)
