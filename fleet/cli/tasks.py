"""`fleet tasks` and its commands."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleet.cli.listings import NO_TASKS
from fleet.core.text import counted
from fleet.field import open_field
from fleet.terminal import options as o
from fleet.terminal.output import is_interactive, print_json, show, show_list
from tuner.core.errors import InputError

if TYPE_CHECKING:
    from fleet.field.base import Field

MAX_LEVEL = 10**6

Name = Annotated[str, Argument(metavar="NAME", help="The task's name.")]

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)


@app.callback()
def tasks(context: typer.Context, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """List the tasks with their progress, or change them."""
    from fleet.control.reader import FieldReader
    from fleet.results.documents import task_document
    from fleet.results.tables import tasks_table

    if not o.has_subcommand(context, url, as_json):
        with closing(open_field(url)) as field:
            views = FieldReader(field).tasks()
        show_list(views, as_json, task_document, tasks_table, NO_TASKS)


@app.command()
def pause(name: Name, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """Take every agent off the task until it is resumed."""
    from fleet.control.actions import set_run_state
    from fleet.field.records import RunState

    with closing(open_field(url)) as field:
        set_run_state(field, name, RunState.PAUSED)
        _report(field, name, f"Paused {name}.", as_json)


@app.command()
def resume(name: Name, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """Resume a paused task."""
    from fleet.control.actions import set_run_state
    from fleet.field.records import RunState

    with closing(open_field(url)) as field:
        set_run_state(field, name, RunState.ACTIVE)
        _report(field, name, f"Resumed {name}.", as_json)


@app.command()
def cancel(name: Name, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """End the task's run. Its trials and winners are kept."""
    from fleet.control.actions import set_run_state
    from fleet.field.records import RunState

    with closing(open_field(url)) as field:
        set_run_state(field, name, RunState.CANCELLED)
        _report(field, name, f"Cancelled {name}. Its trials and winners are kept.", as_json)


@app.command()
def delete(
    name: Name,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Remove a task with its files, trials and winners. Bans and releases stay."""
    from fleet.control import actions

    with closing(open_field(url)) as field:
        if not yes:
            actions.require_data(field, name)
            if not is_interactive():
                raise InputError(f"this would delete every trial of {name!r} for good. Add --yes.")
            if not typer.confirm(f"Delete every trial and winner of {name!r} for good?", err=True):
                raise typer.Exit(1)
        trials = actions.delete(field, name)
    if as_json:
        print_json({"task": name, "trials": trials})
    else:
        show(f"Deleted {name}, with {counted(trials, 'trial')}.")


# With ignore_unknown_options, a negative level is not read as an option.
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
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Put a task ahead of others, which then get a turn every few minutes."""
    from fleet.control import actions

    with closing(open_field(url)) as field:
        level = actions.prioritise(field, name, level).priority
        _report(field, name, f"{name} has priority {level}.", as_json)


def _report(field: "Field", name: str, sentence: str, as_json: bool) -> None:
    from fleet.control.reader import FieldReader
    from fleet.results.documents import task_document

    if as_json:
        (view,) = (each for each in FieldReader(field).tasks() if each.submission.name == name)
        print_json(task_document(view))
    else:
        show(sentence)
