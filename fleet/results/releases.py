"""Releases, and the differences between two, as tables and JSON."""

from collections.abc import Sequence

from rich.table import Table

from fleet.control.releases import Difference, view_of
from fleet.core.text import date_text, gain_text, value_text
from fleet.field.records import Release, ReleasedWinner
from fleet.results.documents import Document, winner_document
from fleet.results.tables import plain, table
from tuner.core.config import key_of, label_of


def release_document(release: Release) -> Document:
    return {
        "version": release.version,
        "author": release.author,
        "at": release.at,
        "note": release.note,
        "winners": [winner_document(view_of(each)) for each in release.winners],
    }


def releases_table(found: Sequence[Release]) -> Table:
    rows = ((str(r.version), date_text(r.at), r.author, str(len(r.winners)), r.note) for r in found)
    return table(">Release,When,~Author,>Winners,~Note", rows)


def difference_document(difference: Difference) -> Document:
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


def differences_table(found: list[Difference]) -> Table:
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
