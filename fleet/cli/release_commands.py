"""The options of `fleet release` and its commands."""

from typing import Annotated

import typer
from typer import Argument, Option

from fleet.terminal import options as o

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)


@app.callback()
def release(
    context: typer.Context,
    note: Annotated[str, Option(metavar="TEXT", help="What it is for.", show_default=False)] = "",
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Freeze the current winners, or list and compare releases."""
    if not o.goes_on(context, field, json or bool(note)):
        from fleet.cli.releases import run_release

        raise typer.Exit(run_release(note, field, json))


@app.command("list")
def list_releases(field: o.FieldUrl = None, json: o.Json = False) -> None:
    """List the releases."""
    from fleet.cli.releases import show_releases

    show_releases(field, json)


@app.command()
def show(
    version: Annotated[str, Argument(metavar="N", help="The release's number.")],
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """List a release's winners."""
    from fleet.cli.releases import show_release

    show_release(version, field, json)


@app.command()
def compare(
    old: Annotated[str, Argument(metavar="OLD", help="A release's number.")],
    new: Annotated[
        str | None, Argument(metavar="NEW", help="Another. By default the current winners.")
    ] = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """List what has changed since a release."""
    from fleet.cli.releases import show_comparison

    show_comparison(old, new, field, json)
