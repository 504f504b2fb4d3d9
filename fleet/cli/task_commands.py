"""The options of `fleet tasks` and its commands."""

from typing import Annotated

import typer
from typer import Argument, Option

from fleet.terminal import options as o

MAX_LEVEL = 10**6

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)

Name = Annotated[str, Argument(metavar="NAME", help="The task's name.")]


@app.callback()
def tasks(context: typer.Context, field: o.FieldUrl = None, json: o.Json = False) -> None:
    """List the tasks with their progress, or change them."""
    if not o.goes_on(context, field, json):
        from fleet.cli.listings import show_tasks

        show_tasks(field, json)


@app.command()
def pause(name: Name, field: o.FieldUrl = None, json: o.Json = False) -> None:
    """Take every agent off the task until it is resumed."""
    from fleet.cli.tasks import run_order

    run_order(name, "paused", field, json)


@app.command()
def resume(name: Name, field: o.FieldUrl = None, json: o.Json = False) -> None:
    """Let a paused task go on."""
    from fleet.cli.tasks import run_order

    run_order(name, "go", field, json)


@app.command()
def cancel(name: Name, field: o.FieldUrl = None, json: o.Json = False) -> None:
    """End the task's run. Its trials and winners are kept."""
    from fleet.cli.tasks import run_order

    run_order(name, "cancelled", field, json)


@app.command()
def delete(
    name: Name,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Remove a task with its files, trials and winners. Bans and releases stay."""
    from fleet.cli.tasks import run_delete

    raise typer.Exit(run_delete(name, yes, field, json))


# So that a negative level is not taken for an option.
@app.command(context_settings={"ignore_unknown_options": True})
@app.command("prioritize", hidden=True, context_settings={"ignore_unknown_options": True})
def prioritise(
    name: Name,
    level: Annotated[
        int | None,
        Argument(
            metavar="LEVEL",
            min=-MAX_LEVEL,
            max=MAX_LEVEL,
            help="Higher goes first, and tasks begin at 0. By default, above all the others.",
        ),
    ] = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Put a task ahead of others, which then get a turn every few minutes."""
    from fleet.cli.tasks import run_prioritise

    run_prioritise(name, level, field, json)
