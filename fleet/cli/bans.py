"""`fleet bans` and its commands. Each checks all its input before it changes anything."""

import logging
import os
import shlex
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleet.core.status_line import STATUS_LINE
from fleet.core.text import counted
from fleet.terminal import options as o
from fleet.terminal.output import confirm, is_interactive, print_file, print_json, show, show_list
from tuner.core.activity import counting
from tuner.core.errors import InputError, suggestion
from tuner.core.reading import read_stream, read_whole

if TYPE_CHECKING:
    from fleet.control.bans.file import BanDraft, ParsedBan
    from fleet.field.base import Field
    from fleet.field.records import Ban

Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask, even on a terminal.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only show what it would close.")]

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChangeOptions:
    yes: bool = False
    dry_run: bool = False
    as_json: bool = False


@app.callback()
def list_bans(
    context: typer.Context,
    history: Annotated[
        bool, Option("--history", help="List every change, including lifted bans.")
    ] = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """List the bans, or change them."""
    if not o.has_subcommand(context, url, history or as_json):
        (_show_history if history else _show_bans)(url, as_json)


def _show_bans(url: str | None, as_json: bool) -> None:
    from fleet.control.bans.scope import is_stale
    from fleet.control.reader import FieldReader
    from fleet.results import documents, tables

    reader = FieldReader(field := o.field_at(url))
    bans = [ban for ban in _bans_in(field) if not ban.lifted]
    tasks = {name: reader.readable_task(each) for name, each in reader.submissions().items()}
    stale = {ban.id for ban in bans if is_stale(ban.text, tasks.get(ban.text.task))}
    if as_json:
        print_json([documents.ban_document(ban) | {"stale": ban.id in stale} for ban in bans])
        return
    if bans:
        show(tables.bans_table(bans, stale))
    else:
        log.info("No bans. Add one: fleet bans add RULE --task NAME --reason TEXT")
    if stale:
        log.info("A stale ban names something that its task no longer has, and closes nothing.")
    if suggestions := len(reader.hints()):
        log.info("Agents suggest %s: fleet bans suggested", counted(suggestions, "ban"))


def _show_history(url: str | None, as_json: bool) -> None:
    from fleet.results.documents import ban_document
    from fleet.results.tables import history_table

    changes = [(ban, at) for ban in _bans_in(o.field_at(url)) for at in range(len(ban.changes))]
    changes.sort(key=lambda each: each[0].changes[each[1]].at)
    show_list(changes, as_json, lambda each: ban_document(*each), history_table, "No bans.")


def _bans_in(field: "Field") -> "list[Ban]":
    from fleet.control.bans.store import BanStore

    return BanStore(field).bans()


@app.command()
def add(
    rule: Annotated[str, Argument(metavar="RULE", help="Such as 'BM >= 128 and BUFFERS == 2'.")],
    task: Annotated[str, Option(metavar="NAME", help="The task's name.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Why it is banned.")],
    device: o.Model = None,
    shape: Annotated[
        str | None, Option(metavar="M=512", help="Only the shapes that have these sizes.")
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Ban the configs that meet a rule."""
    from fleet.control.bans.file import parse_ban

    sizes = o.parse_sizes(shape)
    given = {"where": rule, "task": task, "reason": reason, "device": device, "shape": sizes}
    keys = {key: value for key, value in given.items() if value is not None}
    ban = parse_ban(keys, lambda key: "RULE" if key == "where" else f"--{key}")
    field = o.field_at(url)
    raise typer.Exit(
        _change(field, [ban], _bans_in(field), [], ChangeOptions(yes, dry_run, as_json))
    )


@app.command()
def lift(
    ids: Annotated[list[str], Argument(metavar="ID...", help="Ids from `fleet bans`.")],
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Lift bans. Their history is kept."""
    field = o.field_at(url)
    known = {ban.id: ban for ban in _bans_in(field)}
    for id in ids:
        if id not in known:
            remedy = suggestion(id, [id for id, ban in known.items() if not ban.lifted])
            raise InputError(f"there is no ban {id!r}. {remedy}")
    lifts = [known[id] for id in dict.fromkeys(ids) if not known[id].lifted]
    raise typer.Exit(_change(field, [], [], lifts, ChangeOptions(as_json=as_json)))


@app.command()
def edit(
    kept: Annotated[
        Path | None, Argument(metavar="FILE", help="Continue an edit that was not applied.")
    ] = None,
    yes: Yes = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Edit all bans in $EDITOR. Deleting one lifts it."""
    from fleet.control.bans.file import BanDraft

    field, options = o.field_at(url), ChangeOptions(yes, as_json=as_json)
    bans = _bans_in(field)
    draft = BanDraft.begin(bans) if kept is None else BanDraft.resume(kept, bans)
    status = 2
    try:
        while (status := _edit_once(field, draft, options)) == 2 and is_interactive():
            if not confirm("Nothing was applied. Edit it again?", True):
                break
    finally:
        if status and draft.is_worth_keeping():
            command = shlex.join(["fleet", "bans", "edit", str(draft.file)])
            log.info("Your text is kept. Go on with: %s", command)
        else:
            draft.discard()
    raise typer.Exit(status)


@app.command()
def export(url: o.FieldUrl = None) -> None:
    """Print the bans as TOML."""
    from fleet.control.bans.file import to_toml

    print_file(to_toml(ban for ban in _bans_in(o.field_at(url)) if not ban.lifted))


@app.command()
def apply(
    file: Annotated[str, Argument(metavar="FILE", help="TOML, or - for standard input.")],
    yes: Yes = False,
    dry_run: DryRun = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Add or change bans from a file. This lifts no ban."""
    bans, field = _read(file), o.field_at(url)
    raise typer.Exit(
        _change(field, bans, _bans_in(field), [], ChangeOptions(yes, dry_run, as_json))
    )


@app.command()
def suggested(url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """List the regions in which agents have seen only failures."""
    from fleet.results.tables import suggested_ban_text

    hints = o.reader_at(url).hints()
    if as_json:
        print_json(
            [{"task": s.task, "device": s.device, "shape": s.shape} | asdict(h) for s, h in hints]
        )
    elif hints:
        show(*(suggested_ban_text(subject, hint) for subject, hint in hints))
    else:
        log.info("No agent has found a region that only fails.")


def _edit_once(field: "Field", draft: "BanDraft", options: ChangeOptions) -> int:
    try:
        _open_in_editor(draft.file)
        bans = _read(str(draft.file))
        return _change(field, bans, draft.seen, draft.deleted_in(bans), options)
    except InputError as error:
        log.error("%s", error)
        return 2


def _read(file: str) -> "list[ParsedBan]":
    from fleet.control.bans.file import MAX_BYTES, from_toml

    limit = MAX_BYTES, "Name a file of bans, or split it."
    if file == "-":
        with STATUS_LINE.hidden():
            data = read_stream(sys.stdin.buffer, "standard input", *limit)
        return from_toml(data, "standard input")
    try:
        return from_toml(read_whole(Path(file), *limit), file)
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}.") from None


def _open_in_editor(file: Path) -> None:
    editor = os.environ.get("EDITOR") or os.environ.get("VISUAL") or "vi"
    try:
        with STATUS_LINE.hidden():
            status = subprocess.call([*shlex.split(editor), str(file)])
    except (OSError, ValueError) as error:
        raise InputError(f"cannot run the editor {editor!r}: {error}. Set EDITOR.") from None
    if status:
        raise InputError(f"the editor ended with status {status}, so nothing was applied.")


def _change(
    field: "Field",
    bans: "list[ParsedBan]",
    seen: "list[Ban]",
    lifts: "list[Ban]",
    options: ChangeOptions,
) -> int:
    """Previews the changes, asks for confirmation on a terminal, and applies them.

    `seen` are the bans as the user saw them. Others may have changed them since.
    """
    from fleet.control.bans.file import apply_changes, plan_changes
    from fleet.control.bans.preview import Previewer, sentences
    from fleet.control.bans.scope import scope_text
    from fleet.control.bans.store import BanStore, region_of
    from fleet.control.reader import FieldReader
    from fleet.results.documents import ban_document, preview_document

    plan, previewer = plan_changes(bans, seen), Previewer(FieldReader(field))
    # A changed reason closes nothing, so it needs no preview, and a stale ban may get one too.
    previews = [
        (ban, previewer.preview(ban))
        for ban, old in counting("Checking bans", plan)
        if old is None or region_of(old.text) != region_of(ban.text)
    ]
    for ban, preview in previews:
        for level, line in sentences(ban.text, preview):
            log.log(level, "%s", line)
    deleted_in_editor = lifts if seen else []
    for gone in deleted_in_editor:
        log.info("%r will be lifted for %s.", gone.text.where, scope_text(gone.text))
    if options.dry_run:
        if options.as_json:
            print_json([preview_document(ban, preview) for ban, preview in previews])
        return 0
    asks = (previews or deleted_in_editor) and is_interactive() and not options.yes
    if asks and not confirm("Apply?"):
        log.info("Nothing was applied.")
        return 1
    done = apply_changes(BanStore(field), plan, lifts)
    if options.as_json:
        print_json([ban_document(ban) for _, ban in done])
    elif done:
        show(*(f"{what} ban {b.id}: {b.text.where}, for {scope_text(b.text)}." for what, b in done))
    else:
        log.info("Nothing was changed.")
    return 1 if lifts and not done else 0
