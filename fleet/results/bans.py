"""Bans as tables, JSON and text."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict

from rich.table import Table

from fleet.control.bans.file import ParsedBan
from fleet.control.bans.preview import Preview
from fleet.control.bans.scope import scope_text
from fleet.control.bans.store import suggested
from fleet.core.text import date_text
from fleet.field.records import Ban, BanChange, Subject
from fleet.results.documents import Document, winner_document
from fleet.results.tables import Cell, plain, table
from tuner.core.config import label_of
from tuner.search.hints import Hint


def ban_document(ban: Ban, at: int = -1) -> Document:
    """The ban as of its change at this index; by default the latest."""
    change = ban.changes[at]
    about = {"author": change.author, "at": change.at, "lifted": change.lifted}
    return {"id": ban.id} | asdict(change.text) | about


def preview_document(ban: ParsedBan, preview: Preview) -> Document:
    return asdict(ban.text) | {
        "closes": [{"shape": shape} | asdict(count) for shape, count in preview.counts],
        "winners": list(map(winner_document, preview.winners)),
    }


def bans_table(bans: Sequence[Ban], stale_ids: set[str]) -> Table:
    rows = (
        [*_row(ban, ban.changes[-1]), plain("stale" if ban.id in stale_ids else "", "yellow")]
        for ban in bans
    )
    return table("Id,~Where,~Scope,~Reason,~Author,~When,", rows)


def history_table(changes: Sequence[tuple[Ban, int]]) -> Table:
    """A row for each ban with the index of one of its changes."""
    rows = []
    for ban, at in changes:
        change, added = ban.changes[at], at == 0 or ban.changes[at - 1].lifted
        what = "lifted" if change.lifted else "added" if added else "changed"
        rows.append([what, *_row(ban, change)])
    return table("What,Id,~Where,~Scope,~Reason,~Author,~When", rows)


def _row(ban: Ban, change: BanChange) -> list[Cell]:
    text = change.text
    where = plain(text.where, "bold")
    return [ban.id, where, scope_text(text), text.reason, change.author, date_text(change.at)]


def suggested_ban_text(subject: Subject, hint: Hint) -> str:
    """A suggested ban with its evidence, and the command that accepts it."""
    shape = ["--shape", label_of(subject.shape).replace(" ", ",")] if subject.shape else []
    reason = suggested(subject, hint).reason
    scope = ["--task", subject.task, "--device", subject.device, *shape]
    safe_in_double_quotes = "'" in hint.where and not set('"$`!\\') & set(hint.where)
    rule = f'"{hint.where}"' if safe_in_double_quotes else shlex.quote(hint.where)
    command = f"fleet bans add {rule} {shlex.join([*scope, '--reason', reason])}"
    return f"Where {hint.where}, {reason}. To ban that: {command}"
