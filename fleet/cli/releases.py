"""`fleet release` and its commands."""

import logging
from contextlib import closing

from rich.table import Table

from fleet.control.releases import (
    Change,
    Difference,
    current_winners,
    differences,
    freeze,
    release_named,
    releases,
    view_of,
)
from fleet.core.text import counted, date_text, gain_text, value_text
from fleet.field import open_field
from fleet.field.records import Release, ReleasedWinner
from fleet.results.documents import Document, winner_document
from fleet.results.tables import plain, table, winners_table
from fleet.terminal.output import columns, print_json, show
from tuner.core.config import key_of, label_of
from tuner.core.errors import InputError

MAX_NOTE = 1000

log = logging.getLogger(__name__)


def run_release(note: str, url: str | None, as_json: bool) -> int:
    if len(note) > MAX_NOTE:
        raise InputError(f"--note: it has {len(note):,} characters. Keep to {MAX_NOTE:,}.")
    with closing(open_field(url)) as field:
        if not (winners := current_winners(field)):
            log.error("There is no winner to release. `fleet status` shows the searches.")
            return 1
        release = freeze(field, winners, note)
    if as_json:
        print_json(_document(release))
    else:
        show(f"Release {release.version}: {counted(len(winners), 'winner')}.")
    if disturbed := sum(each.record.winner.contended for each in winners):
        log.warning("The gate was contended for %s.", counted(disturbed, "winner"))
    return 0


def show_releases(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        found = releases(field)
    if as_json:
        print_json(list(map(_document, found)))
    elif found:
        rows = (
            (str(r.version), date_text(r.at), r.author, str(len(r.winners)), r.note) for r in found
        )
        show(table(">Release,When,~Author,>Winners,~Note", rows))
    else:
        log.info("No releases. `fleet release` freezes the current winners.")


def show_release(name: str, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        release = release_named(field, name)
    if as_json:
        print_json(_document(release))
    else:
        head = f"Release {release.version}, by {release.author} at {date_text(release.at)}"
        winners = winners_table(list(map(view_of, release.winners)), columns())
        show(": ".join(filter(None, [head, release.note])), "", winners)


def show_comparison(old: str, new: str | None, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        before = release_named(field, old).winners
        after = current_winners(field) if new is None else release_named(field, new).winners
    found = differences(before, after)
    if as_json:
        print_json(list(map(_difference_document, found)))
        return
    changed = [each for each in found if each.change is not Change.SAME]
    summary = (
        f"From release {old} to {'the current winners' if new is None else new}: "
        f"{len(changed)} changed, {len(found) - len(changed)} the same."
    )
    if changed:
        show(_differences_table(changed))
    show(summary)


def _document(release: Release) -> Document:
    return {
        "version": release.version,
        "author": release.author,
        "at": release.at,
        "note": release.note,
        "winners": [winner_document(view_of(each)) for each in release.winners],
    }


def _difference_document(difference: Difference) -> Document:
    subject = difference.latest.record.subject
    return {
        "task": subject.task,
        "shape": subject.shape,
        "device": subject.device,
        "backend": subject.backend,
        "change": difference.change,
        "before": difference.before and winner_document(view_of(difference.before)),
        "after": difference.after and winner_document(view_of(difference.after)),
    }


def _differences_table(found: list[Difference]) -> Table:
    def figures(side: ReleasedWinner | None) -> str:
        winner = side and side.record.winner
        return f"{value_text(winner)} ({gain_text(winner.speedup)})" if winner else "-"

    def knobs(each: Difference) -> str:
        if each.before is None or each.after is None:
            return label_of(each.latest.record.winner.config)
        old, new = each.before.record.winner.config, each.after.record.winner.config
        return ", ".join(
            f"{label_of({name: old.get(name, '-')})} to {label_of({'': new.get(name, '-')})[1:]}"
            for name in old | new
            if key_of(old.get(name)) != key_of(new.get(name))
        )

    rows = (
        [
            plain(subject.task, "bold"),
            label_of(subject.shape),
            subject.where,
            each.change.value,
            figures(each.before),
            figures(each.after),
            knobs(each),
        ]
        for each in found
        for subject in [each.latest.record.subject]
    )
    return table("~Task,~Shape,~Device,Change,>Before,>After,~Knobs", rows)
