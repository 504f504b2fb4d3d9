"""The options of `fleet bans` and its commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fleet.terminal import options as o

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)

Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask, even on a terminal.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only show what it would close.")]


@app.callback()
def bans(
    context: typer.Context,
    history: Annotated[
        bool, Option("--history", help="Every change, those of lifted bans too.")
    ] = False,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """List the bans, or change them."""
    if not o.goes_on(context, field, history or json):
        from fleet.cli.ban_listings import show_bans, show_history

        (show_history if history else show_bans)(field, json)


@app.command()
def add(
    rule: Annotated[str, Argument(metavar="RULE", help="Such as 'BM >= 128 and BUFFERS == 2'.")],
    task: Annotated[str, Option(metavar="NAME", help="The task's name.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Why, for whoever finds it later.")],
    device: Annotated[str | None, Option(metavar="MODEL", help="Only this detected model.")] = None,
    shape: Annotated[
        str | None, Option(metavar="M=512", help="Only the shapes that have these sizes.")
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Close the configs that meet a rule."""
    from fleet.cli.bans import Manner, run_add

    sizes = None if shape is None else o.parse_shape(shape)
    table = {"where": rule, "task": task, "reason": reason, "device": device, "shape": sizes}
    raise typer.Exit(run_add(table, field, Manner(yes, dry_run, json)))


@app.command()
def lift(
    ids: Annotated[list[str], Argument(metavar="ID...", help="As `fleet bans` lists them.")],
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Open what a ban closed. Its history is kept."""
    from fleet.cli.bans import Manner, run_lift

    raise typer.Exit(run_lift(ids, field, Manner(as_json=json)))


@app.command()
def edit(
    kept: Annotated[
        Path | None, Argument(metavar="FILE", help="Go on with a text that was kept.")
    ] = None,
    yes: Yes = False,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Open them all in $EDITOR. A ban that you delete is lifted."""
    from fleet.cli.bans import Manner, run_edit

    raise typer.Exit(run_edit(kept, field, Manner(yes, as_json=json)))


@app.command()
def export(field: o.FieldUrl = None) -> None:
    """Print them as TOML."""
    from fleet.cli.ban_listings import export_bans

    export_bans(field)


@app.command()
def apply(
    file: Annotated[str, Argument(metavar="FILE", help="TOML, or - for standard input.")],
    yes: Yes = False,
    dry_run: DryRun = False,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Add and change the bans in a file. None is lifted."""
    from fleet.cli.bans import Manner, run_apply

    raise typer.Exit(run_apply(file, field, Manner(yes, dry_run, json)))


@app.command()
def suggested(field: o.FieldUrl = None, json: o.Json = False) -> None:
    """List the regions in which agents have seen only failures."""
    from fleet.cli.ban_listings import show_suggested

    show_suggested(field, json)
