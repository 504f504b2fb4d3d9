"""`fleet tasks` and its commands."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleet.cli.listings import NO_TASKS
from fleet.core.text import counted
from fleet.terminal import options as o
from fleet.terminal.output import confirm, is_interactive, print_json, show, show_list, show_result
from tuner.core.errors import InputError

if TYPE_CHECKING:
    from fleet.field.base import Field

MAX_LEVEL = 10**6


app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)


@app.callback()
def tasks(context: typer.Context, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """List the tasks with their progress, or change them."""
    from fleet.results import documents, tables
    from fleet.results.workload import workloads_of
    from fleet.results.workload_text import progress_notes

    if o.has_subcommand(context, url, as_json):
        return
    workloads = workloads_of(snapshot := o.reader_at(url).snapshot())
    document = partial(documents.task_document, workloads=workloads)
    show_list(snapshot.tasks, as_json, document, tables.tasks_table, NO_TASKS)
    if workloads and not as_json:
        show("", *progress_notes(workloads))


@app.command()
def pause(name: o.Name, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """Take every agent off the task until it is resumed."""
    _set_state(url, name, "PAUSED", f"Paused {name}.", as_json)


@app.command()
def resume(name: o.Name, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """Resume a paused task."""
    _set_state(url, name, "ACTIVE", f"Resumed {name}.", as_json)


@app.command()
def cancel(name: o.Name, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """End the task's run. Its trials and winners are kept."""
    sentence = f"Cancelled {name}. Its trials and winners are kept."
    _set_state(url, name, "CANCELLED", sentence, as_json)


@app.command()
def delete(
    name: o.Name,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Remove a task with its files, trials and winners. Bans and releases stay."""
    from fleet.control import actions

    field = o.field_at(url)
    if not yes:
        actions.require_data(field, name)
        if not is_interactive():
            raise InputError(f"this would delete every trial of {name!r} for good. Add --yes.")
        if not confirm(f"Delete every trial and winner of {name!r} for good?"):
            raise typer.Exit(1)
    trials = actions.delete(field, name)
    sentence = f"Deleted {name}, with {counted(trials, 'trial')}."
    show_result(as_json, {"task": name, "trials": trials}, sentence)


# With ignore_unknown_options, a negative level is not read as an option.
@app.command(context_settings={"ignore_unknown_options": True})
@app.command("prioritize", hidden=True, context_settings={"ignore_unknown_options": True})
def prioritise(
    name: o.Name,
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

    level = actions.prioritise(field := o.field_at(url), name, level).priority
    _report(field, name, f"{name} has priority {level}.", as_json)


def _set_state(url: str | None, name: str, state: str, sentence: str, as_json: bool) -> None:
    from fleet.control.actions import set_run_state
    from fleet.field.records import RunState

    set_run_state(field := o.field_at(url), name, RunState[state])
    _report(field, name, sentence, as_json)


def _report(field: "Field", name: str, sentence: str, as_json: bool) -> None:
    from fleet.control.reader import FieldReader
    from fleet.results.documents import task_document
    from fleet.results.workload import workloads_of

    if as_json:
        snapshot = FieldReader(field).snapshot()
        (view,) = (each for each in snapshot.tasks if each.submission.name == name)
        print_json(task_document(view, workloads_of(snapshot)))
    else:
        show(sentence)
