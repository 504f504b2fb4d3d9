"""`fleet release` and its commands."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleet.core.text import counted, date_text
from fleet.terminal import options as o
from fleet.terminal.output import columns, fail, print_json, show, show_list, show_result
from tuner.core.errors import InputError

if TYPE_CHECKING:
    from fleet.field.records import DispatchRecord

MAX_NOTE = 1000

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)
log = logging.getLogger(__name__)


@app.callback()
def make_release(
    context: typer.Context,
    note: Annotated[str, Option(metavar="TEXT", help="A description.", show_default=False)] = "",
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Freeze winners and dispatches, or list and compare releases."""
    from fleet.control.dispatches import stored_dispatches
    from fleet.control.releases import current_winners, freeze
    from fleet.results.documents import release_document

    if o.has_subcommand(context, url, as_json or bool(note)):
        return
    if len(note) > MAX_NOTE:
        raise InputError(f"--note: it has {len(note):,} characters. Keep to {MAX_NOTE:,}.")
    if not (winners := current_winners(field := o.field_at(url))):
        fail("There is no winner to release. `fleet status` shows the searches.")
    dispatches, outdated = stored_dispatches(field)
    release = freeze(field, winners, note, dispatches)
    also = f" and {counted(len(dispatches), 'dispatch')}" if dispatches else ""
    line = f"Release {release.version}: {counted(len(winners), 'winner')}{also}."
    warn_of_outdated(outdated)
    show_result(as_json, release_document(release), line)
    if contended := sum(each.winner.contended for each in winners):
        log.warning("The gate was contended for %s.", counted(contended, "winner"))


def warn_of_outdated(records: "Sequence[DispatchRecord]") -> None:
    for record in records:
        log.warning(
            "The dispatch of %s is left out, since its task or its bans have changed. Run "
            "`fleet dispatch` again.",
            record.target.title,
        )


@app.command("list")
def list_releases(url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """List the releases."""
    from fleet.control.releases import releases
    from fleet.results import documents, tables

    found = releases(o.field_at(url))
    no_releases = "No releases. `fleet release` freezes the current winners."
    show_list(found, as_json, documents.release_document, tables.releases_table, no_releases)


@app.command("show")
def show_release(
    version: Annotated[str, Argument(metavar="N", help="The release's number.")],
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """List a release's winners."""
    from fleet.control.releases import release_named, view_of
    from fleet.results import documents, tables
    from fleet.results.exports.dispatch.summary import summary_of

    release = release_named(o.field_at(url), version)
    head = f"Release {release.version}, by {release.author} at {date_text(release.at)}"
    title = ": ".join(filter(None, [head, release.note]))
    winners = tables.winners_table(list(map(view_of, release.winners)), columns())
    dispatches = [part for each in release.dispatches for part in ["", *summary_of(each)]]
    show_result(as_json, documents.release_document(release), title, "", winners, *dispatches)


@app.command()
def compare(
    old: Annotated[str, Argument(metavar="OLD", help="A release's number.")],
    new: Annotated[
        str | None, Argument(metavar="NEW", help="Another release; by default the current winners.")
    ] = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """List what has changed since a release."""
    from fleet.control.releases import Change, current_winners, differences, release_named
    from fleet.results import documents, tables

    before = release_named(field := o.field_at(url), old).winners
    after = current_winners(field) if new is None else release_named(field, new).winners
    found = differences(before, after)
    if as_json:
        print_json(list(map(documents.difference_document, found)))
        return
    if changed := [each for each in found if each.change is not Change.SAME]:
        show(tables.differences_table(changed))
    show(
        f"From release {old} to {'the current winners' if new is None else new}: "
        f"{len(changed)} changed, {len(found) - len(changed)} the same."
    )
