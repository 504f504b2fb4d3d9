"""Releases, which are numbered copies of the winners, and the differences between two."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from fleet.control.reader import FieldReader, WinnerView, address_of
from fleet.control.rules import rules_of
from fleet.core.identity import author
from fleet.field.base import Documents, Field
from fleet.field.codec import encode, fetch_all
from fleet.field.records import Ban, DispatchRecord, Progress, Release, ReleasedWinner, Rules
from fleet.field.transfer import next_version
from tuner.core.config import key_of
from tuner.core.errors import InputError


class Change(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    CONFIG = "new config"
    KERNEL = "new kernel"
    SAME = "same"


@dataclass(frozen=True)
class Difference:
    """The winners of one task, shape and device in two releases."""

    before: ReleasedWinner | None
    after: ReleasedWinner | None

    @property
    def latest(self) -> ReleasedWinner:
        latest = self.after or self.before
        assert latest is not None
        return latest

    @property
    def change(self) -> Change:
        if self.before is None or self.after is None:
            return Change.REMOVED if self.before else Change.ADDED
        before, after = self.before.record, self.after.record
        if key_of(before.winner.config) != key_of(after.winner.config):
            return Change.CONFIG
        return Change.SAME if before.subject.key == after.subject.key else Change.KERNEL


def current_winners(field: Field, name: str | None = None) -> list[ReleasedWinner]:
    reader, winners = FieldReader(field), []
    with reader.at_one_moment():
        searches = {each.subject.key: each for each in reader.records(Progress)}
        rules: dict[str, Rules] = {}
        for view in reader.winners(name):
            subject = view.record.subject
            task = reader.task_for(subject)
            defaults = task.spec.exported_variables[0]
            search = searches.get(subject.key) or Progress(subject, "")
            limits = search.device_limits
            if (key := key_of([view.version, subject.backend, limits])) not in rules:
                rules[key] = rules_of(task, subject, limits, reader.records(Ban))
            about = search.toolchain, defaults, rules[key].knobs, rules[key]
            winners.append(ReleasedWinner(view.record, view.version, view.flops, view.roof, *about))
    return winners


def view_of(released: ReleasedWinner) -> WinnerView:
    return WinnerView(released.record, released.flops, released.version, released.roof)


def freeze(
    field: Documents,
    winners: list[ReleasedWinner],
    note: str,
    dispatches: Sequence[DispatchRecord] = (),
) -> Release:
    """Stores a release under the next free number. The loser of a race takes the next one."""
    version, id = next_version(field.revisions(Release.KIND)), uuid.uuid4().hex
    while True:
        release = Release(version, id, author(), time.time(), note, winners, list(dispatches))
        field.put(Release.KIND, str(version), body := encode(release), over=0)
        # Read it back: if the answer was lost, the retried write fails although ours is stored.
        if (stored := field.get(Release.KIND, str(version))) and stored.body == body:
            return release
        version += 1


def releases(field: Documents) -> list[Release]:
    return sorted(fetch_all(field, Release), key=lambda release: release.version)


def release_named(field: Documents, name: str) -> Release:
    found = {str(release.version): release for release in releases(field)}
    if name == "latest" and found:
        return list(found.values())[-1]
    if (release := found.get(name.removeprefix("v"))) is None:
        there = f"The latest is {list(found)[-1]}." if found else "`fleet release` makes the first."
        raise InputError(f"the field has no release {name!r}. {there}")
    return release


def differences(
    before: Sequence[ReleasedWinner], after: Sequence[ReleasedWinner]
) -> list[Difference]:
    old, new = ({address_of(w.record.subject): w for w in side} for side in (before, after))
    return [Difference(old.get(at), new.get(at)) for at in sorted({*old, *new})]
