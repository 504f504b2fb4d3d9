"""Removes a task's data from a field. Its bans and the releases stay."""

from dataclasses import replace
from typing import Any

from fleet.field.base import Documents, Field
from fleet.field.codec import decode, decode_all, fetch
from fleet.field.records import Bundle, History, Listing, Progress, Submission, WinnerRecord


def supersede(field: Documents, task: str, kind: str, other: str) -> None:
    """Raises the revision of a task's `kind` document above that of its `other` document.

    The later of a submission and a deletion must win, even if their writers' clocks differed.
    """
    mine, theirs = field.get(kind, task), field.get(other, task)
    if mine and theirs and mine.revision <= theirs.revision:
        field.merge(kind, [replace(mine, revision=theirs.revision + 1)])


def erase(field: Field, task: str, revision: float) -> int:
    """Removes the task's data, and returns the number of trials removed.

    If the task was submitted again after `revision`, the data from after that stays.
    """
    submitted = field.get(Submission.KIND, task)
    resubmitted = submitted is not None and submitted.revision > revision
    in_use = decode_all(Submission, [submitted.body] if submitted and resubmitted else [])
    listings = f"{Listing.KIND}:{task}"
    found = [(listings, document) for document in field.documents(listings)]
    for kind in Progress, WinnerRecord, History:
        for document in field.documents(kind.KIND):
            record: Any = decode(kind, document.body)
            if record and record.subject.task == task:
                found.append((kind.KIND, document))
    kept = {document.id for _, document in found if resubmitted and document.revision > revision}
    gone, lengths = {document.id for _, document in found} - kept, field.searches()
    with field.batched():
        for search in gone:
            field.drop_trials(search)
        for name, document in found:
            if document.id in gone:
                field.drop(name, document.id)
    # Plug-ins keep a task's documents under kinds of the form KIND:TASK.
    for name in {each for each in field.kinds() if each.partition(":")[2] == task} - {listings}:
        for id, at in field.revisions(name).items():
            if not (resubmitted and at > revision):
                field.drop(name, id)
    for version in field.revisions(Bundle.KIND).keys() - {each.version for each in in_use}:
        if (bundle := fetch(field, Bundle, version)) and bundle.spec.get("name") == task:
            field.drop(Bundle.KIND, version)
    if not resubmitted:  # Last, so that an interrupted deletion can be repeated.
        field.drop(Submission.KIND, task)
    return sum(lengths.get(search, 0) for search in gone)
