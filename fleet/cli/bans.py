"""The commands that change bans. Each checks all that it is given before it changes anything."""

import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import typer

from fleet.cli.ban_listings import ban_document
from fleet.control.bans.file import BanDraft, ParsedBan, from_toml, parse_ban
from fleet.control.bans.preview import Preview, preview_of, sentences
from fleet.control.bans.scope import scope_text
from fleet.control.bans.store import BanStore, Conflict, region_of
from fleet.control.reader import FieldReader
from fleet.field import open_field
from fleet.field.base import Field
from fleet.field.records import Ban
from fleet.results.documents import Document, winner_document
from fleet.terminal.output import is_interactive, print_json, show
from tuner.core.errors import InputError, suggestion

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Manner:
    yes: bool = False
    dry_run: bool = False
    as_json: bool = False


def run_add(given: dict[str, Any], url: str | None, manner: Manner) -> int:
    table = {key: value for key, value in given.items() if value is not None}
    ban = parse_ban(table, lambda key: "RULE" if key == "where" else f"--{key}")
    with closing(open_field(url)) as field:
        return _carry_out(field, [ban], BanStore(field).bans(), [], manner)


def run_apply(file: str, url: str | None, manner: Manner) -> int:
    bans = (
        from_toml(sys.stdin.buffer.read(), "standard input") if file == "-" else _read(Path(file))
    )
    with closing(open_field(url)) as field:
        return _carry_out(field, bans, BanStore(field).bans(), [], manner)


def run_lift(ids: Sequence[str], url: str | None, manner: Manner) -> int:
    with closing(open_field(url)) as field:
        known = {ban.id: ban for ban in BanStore(field).bans()}
        for id in ids:
            if id not in known:
                remedy = suggestion(id, [id for id, ban in known.items() if not ban.lifted])
                raise InputError(f"there is no ban {id!r}. {remedy}")
        return _carry_out(
            field, [], [], [known[id] for id in dict.fromkeys(ids) if not known[id].lifted], manner
        )


def run_edit(kept: Path | None, url: str | None, manner: Manner) -> int:
    with closing(open_field(url)) as field:
        bans = BanStore(field).bans()
        draft = BanDraft.begin(bans) if kept is None else BanDraft.resume(kept, bans)
        status = 2
        try:
            while (status := _edit_once(field, draft, manner)) == 2 and is_interactive():
                if not typer.confirm("Nothing was applied. Edit it again?", True, err=True):
                    break
        finally:
            if status and draft.is_worth_keeping():
                command = shlex.join(["fleet", "bans", "edit", str(draft.file)])
                log.info("Your text is kept. Go on with: %s", command)
            else:
                draft.discard()
        return status


def _edit_once(field: Field, draft: BanDraft, manner: Manner) -> int:
    try:
        _open_in_editor(draft.file)
        bans = _read(draft.file)
        return _carry_out(field, bans, draft.seen, draft.deleted_in(bans), manner)
    except InputError as error:
        log.error("%s", error)
        return 2


def _read(file: Path) -> list[ParsedBan]:
    try:
        return from_toml(file.read_bytes(), str(file))
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}.") from None


def _open_in_editor(file: Path) -> None:
    editor = os.environ.get("EDITOR") or os.environ.get("VISUAL") or "vi"
    try:
        status = subprocess.call([*shlex.split(editor), str(file)])
    except (OSError, ValueError) as error:
        raise InputError(f"cannot run the editor {editor!r}: {error}. Set EDITOR.") from None
    if status:
        raise InputError(f"the editor ended with status {status}, so nothing was applied.")


def _carry_out(
    field: Field, bans: list[ParsedBan], seen: list[Ban], lifts: list[Ban], manner: Manner
) -> int:
    """`seen` are the bans as the person saw them, which others may since have changed."""
    ledger, reader, standing = (
        BanStore(field),
        FieldReader(field),
        [b for b in seen if not b.lifted],
    )
    by_id = {ban.id: ban for ban in standing}
    by_region = {region_of(ban.text): ban for ban in standing}
    plan = [
        (ban, by_id.get(ban.id) if ban.id else by_region.get(region_of(ban.text))) for ban in bans
    ]
    plan = [(ban, old) for ban, old in plan if old is None or old.text != ban.text]
    # A new reason closes nothing, and may be given to a stale ban too.
    previews = [
        (ban, preview_of(ban, reader))
        for ban, old in plan
        if old is None or region_of(old.text) != region_of(ban.text)
    ]
    for ban, preview in previews:
        for level, line in sentences(ban.text, preview):
            log.log(level, "%s", line)
    for gone in lifts if seen else ():
        log.info("%r will be lifted for %s.", gone.text.where, scope_text(gone.text))
    asks = (
        (previews or (lifts and seen)) and is_interactive() and not (manner.yes or manner.dry_run)
    )
    if asks and not typer.confirm("Apply?", err=True):
        log.info("Nothing was applied.")
        return 1

    if manner.dry_run:
        if manner.as_json:
            print_json([_preview_document(ban, preview) for ban, preview in previews])
        return 0
    done: list[tuple[str, Ban]] = []
    for ban, old in plan:
        try:
            new = ledger.amend(old, ban.text) if old else ledger.add(ban.text, ban.id)
            done.append(("Changed" if old else "Added", new))
        except Conflict as conflict:
            log.warning("Ban %s: %s, so yours goes in as a new ban.", old and old.id, conflict)
            done.append(("Added", ledger.add_beside(ban.text)))
    refused = False
    for gone in lifts:
        try:
            done.append(("Lifted", ledger.lift(gone)))
        except Conflict as conflict:
            log.warning(
                "Ban %s: %s, so it stays. To lift it: fleet bans lift %s",
                gone.id,
                conflict,
                gone.id,
            )
            refused = True
    if manner.as_json:
        print_json([ban_document(ban) for _, ban in done])
    elif done:
        show(*(f"{what} ban {b.id}: {b.text.where}, for {scope_text(b.text)}." for what, b in done))
    else:
        log.info("Nothing was changed.")
    return int(refused and not done)


def _preview_document(ban: ParsedBan, preview: Preview) -> Document:
    return asdict(ban.text) | {
        "closes": [{"shape": shape} | asdict(count) for shape, count in preview.counts],
        "winners": list(map(winner_document, preview.winners)),
    }
