"""`fleet bans`, with its history, its export and its suggestions."""

import logging
from contextlib import closing
from dataclasses import asdict

from fleet.control.bans.file import to_toml
from fleet.control.bans.scope import is_stale, scope_text
from fleet.control.bans.store import BanStore
from fleet.control.reader import FieldReader
from fleet.core.text import counted, date_text
from fleet.field import open_field
from fleet.field.records import Ban, BanChange
from fleet.results.bans import suggested_ban_text
from fleet.results.documents import Document
from fleet.results.tables import Cell, plain, table
from fleet.terminal.output import print_file, print_json, show

log = logging.getLogger(__name__)


def ban_document(ban: Ban, change: BanChange | None = None) -> Document:
    change = change or ban.changes[-1]
    about = {"author": change.author, "at": change.at, "lifted": change.lifted}
    return {"id": ban.id} | asdict(change.text) | about


def show_bans(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        reader, bans = FieldReader(field), [ban for ban in BanStore(field).bans() if not ban.lifted]
        tasks = {name: reader.readable_task(each) for name, each in reader.submissions().items()}
        suggestions = len(reader.hints())
    stale = {ban.id: is_stale(ban.text, tasks.get(ban.text.task)) for ban in bans}
    if as_json:
        print_json([ban_document(ban) | {"stale": stale[ban.id]} for ban in bans])
        return
    if bans:
        marks = {True: plain("stale", "yellow"), False: plain("")}
        rows = ([*_row(ban, ban.changes[-1]), marks[stale[ban.id]]] for ban in bans)
        show(table("Id,~Where,~Scope,~Reason,~Author,~When,", rows))
    else:
        log.info("No bans. Add one: fleet bans add RULE --task NAME --reason TEXT")
    if any(stale.values()):
        log.info("A stale ban names something that its task no longer has, and closes nothing.")
    if suggestions:
        log.info("Agents suggest %s: fleet bans suggested", counted(suggestions, "ban"))


def show_history(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        bans = BanStore(field).bans()
    changes = [(ban, at, change) for ban in bans for at, change in enumerate(ban.changes)]
    changes.sort(key=lambda each: each[2].at)
    if as_json:
        print_json([ban_document(ban, change) for ban, _, change in changes])
        return
    rows = []
    for ban, at, change in changes:
        added = at == 0 or ban.changes[at - 1].lifted
        rows.append(
            ["lifted" if change.lifted else "added" if added else "changed", *_row(ban, change)]
        )
    show(table("What,Id,~Where,~Scope,~Reason,~Author,~When", rows)) if rows else log.info(
        "No bans."
    )


def _row(ban: Ban, change: BanChange) -> list[Cell]:
    text = change.text
    where = plain(text.where, "bold")
    return [ban.id, where, scope_text(text), text.reason, change.author, date_text(change.at)]


def export_bans(url: str | None) -> None:
    with closing(open_field(url)) as field:
        print_file(to_toml(ban for ban in BanStore(field).bans() if not ban.lifted))


def show_suggested(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        hints = FieldReader(field).hints()
    if as_json:
        print_json(
            [{"task": s.task, "device": s.device, "shape": s.shape} | asdict(h) for s, h in hints]
        )
    elif hints:
        show(*(suggested_ban_text(subject, hint) for subject, hint in hints))
    else:
        log.info("No agent has found a region that only fails.")
