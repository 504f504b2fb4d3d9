"""Copies one field into another: the highest revision of each document, and each trial once.

This is how a spool refills a field, and how `fleet join` and `fleet restore` upload.
"""

import logging
import math
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace

from fleet.core.text import counted
from fleet.field.base import Field
from fleet.field.codec import decode, fetch_all, store
from fleet.field.deletion import erase
from fleet.field.records import Ban, BoxPause, Bundle, Deletion, DismissedHint, Release, Submission
from fleet.field.spool import idle_spools, open_spool, spool_path
from fleet.field.sqlite import EmbeddedField
from tuner.core.activity import doing

BATCH = 100

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transferred:
    """The tasks that were copied, and the number of trials."""

    tasks: list[str] = field(default_factory=list)
    trials: int = 0

    def __str__(self) -> str:
        names = f" ({', '.join(self.tasks)})" if self.tasks else ""
        return f"{counted(len(self.tasks), 'task')}{names} and {counted(self.trials, 'trial')}"


def merge_into(source: EmbeddedField, target: Field) -> Transferred:
    """Adds the source's data to the target, and to this machine's spool. Deletes nothing."""
    if not target.remote:
        return upload(source, target)
    with closing(open_spool(spool_path(target.name))) as spool:
        exchange_deletions(spool, target)
        upload(source, spool)
        moved = [refill(spool, target)]
    moved += [refill(spool, target) for spool in idle_spools(target.name)]
    tasks = sorted({name for each in moved for name in each.tasks})
    return Transferred(tasks, sum(each.trials for each in moved))


def refill(spool: EmbeddedField, remote: Field) -> Transferred:
    exchange_deletions(spool, remote)
    return upload(spool, remote)


def upload(source: EmbeddedField, target: Field) -> Transferred:
    """Copies everything but deletions, which belong to one field. Safe to repeat or interrupt."""
    copy(source, target, Ban.KIND)
    copy_bundles(source, target, source.revisions(Bundle.KIND))
    with doing("Storing trials"):
        trials = source.refill(target)
    for kind in source.kinds():
        if kind not in (Ban.KIND, Bundle.KIND, Deletion.KIND, Release.KIND, Submission.KIND):
            copy(source, target, kind)
    # Last, so that an agent that sees a task also finds its bans, files and trials.
    tasks = copy(source, target, Submission.KIND)
    _add_releases(source, target)
    return Transferred(sorted(tasks), trials)


def mirror(remote: Field, spool: Field) -> None:
    """Copies what people have written into the spool, so that any agent can restore it."""
    exchange_deletions(spool, remote)
    for kind in Ban.KIND, Submission.KIND, BoxPause.KIND, DismissedHint.KIND:
        copy(remote, spool, kind)
    copy_bundles(remote, spool, [each.version for each in fetch_all(spool, Submission)])
    _add_releases(spool, remote)
    local = spool.revisions(Release.KIND)
    for id, revision in remote.revisions(Release.KIND).items():
        if local.get(id) != revision:  # The field decides which release has each number.
            spool.drop(Release.KIND, id)
            spool.merge(Release.KIND, remote.documents(Release.KIND, [id]))


def copy(source: Field, target: Field, kind: str) -> list[str]:
    """Copies the documents that are newer than the target's, and returns their ids."""
    ours = source.revisions(kind)
    theirs = target.revisions(kind) if ours else {}
    newer = [id for id, revision in ours.items() if revision > theirs.get(id, 0)]
    for at in range(0, len(newer), BATCH):
        target.merge(kind, source.documents(kind, newer[at : at + BATCH]))
    return newer


def copy_bundles(source: Field, target: Field, versions: Collection[str]) -> None:
    """Copies the missing bundles, one at a time because they are large. A bundle never changes."""
    present = target.revisions(Bundle.KIND) if versions else {}
    for id in set(versions) - present.keys():
        target.merge(Bundle.KIND, source.documents(Bundle.KIND, [id]))


def exchange_deletions(one: Field, other: Field) -> None:
    """Applies a field's deletions to its spool, and the reverse. Each is recorded once applied."""
    for source, target in (other, one), (one, other):
        if deletions := source.documents(Deletion.KIND):
            known, tasks = target.revisions(Deletion.KIND), target.revisions(Submission.KIND)
        for each in deletions:
            # A spool that did not know of the deletion may have restored the task.
            revived = tasks.get(each.id, math.inf) <= each.revision
            if revived or each.revision > known.get(each.id, 0):
                erase(target, each.id, each.revision)
                target.merge(Deletion.KIND, [each])


def next_version(ids: Iterable[str]) -> int:
    return 1 + max((int(id) for id in ids if id.isdecimal() and len(id) < 16), default=0)


def _add_releases(source: Field, target: Field) -> None:
    """Copies releases. One whose number is taken by a different release gets a new number."""
    theirs = target.revisions(Release.KIND)
    ids = [id for id, at in source.revisions(Release.KIND).items() if theirs.get(id) != at]
    for document in source.documents(Release.KIND, sorted(ids, key=lambda id: id in theirs)):
        release = decode(Release, document.body)
        if release is None or any(each.id == release.id for each in fetch_all(target, Release)):
            continue
        if document.id not in theirs:
            target.merge(Release.KIND, [document])
            continue
        version = next_version([*target.revisions(Release.KIND), *ids])
        if store(target, str(version), replace(release, version=version), over=0):
            message = "The field has another release %s, so this machine's is now %d."
            log.warning(message, document.id, version)
