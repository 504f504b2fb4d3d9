"""The options of `fleet cases` and `fleet advisors`.

Each command imports its handler only when it runs, so that `fleet --help` stays quick.
"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fleet.terminal import options as o

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)

Student = Annotated[str, Argument(metavar="ADVISOR", help="Its name in advisors.toml.")]
TaskName = Annotated[str | None, Option(metavar="NAME", help="Only this task's history.")]
MaxCases = Annotated[
    int, Option("--cases", min=24, metavar="N", help="Ask each advisor at most N cases.")
]
DEFAULT_CASES = 200


def cases(
    name: o.NameArg = None,
    show: Annotated[str | None, Option(metavar="ID", help="Show one case in full.")] = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """List the test questions for advisors that past trials answer."""
    from fleet.advisors.handlers import show_cases

    show_cases(name, show, field, json)


@app.callback()
def advisors(context: typer.Context, field: o.FieldUrl = None, json: o.Json = False) -> None:
    """List, score or train the language models that advise searches."""
    if not o.has_subcommand(context, field, json):
        from fleet.advisors.handlers import show_advisors

        show_advisors(field, json)


@app.command()
def check(field: o.FieldUrl = None, json: o.Json = False) -> None:
    """Ask each replica one short question, and exit 1 if one fails."""
    from fleet.advisors.handlers import run_check

    raise typer.Exit(run_check(field, json))


@app.command()
def score(
    task: TaskName = None,
    most: MaxCases = DEFAULT_CASES,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Score every advisor on the cases, and store the new flock of judges."""
    from fleet.advisors.handlers import run_score

    raise typer.Exit(run_score(task, most, field, json))


@app.command()
def flock(
    version: Annotated[int | None, Argument(metavar="N", help="By default the latest.")] = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """List a flock's scores and weights."""
    from fleet.advisors.handlers import show_flock

    raise typer.Exit(show_flock(version, field, json))


@app.command()
def disputes(
    every: Annotated[bool, Option("--all", help="Include settled disputes.")] = False,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """List the proposals that judges disagree on, for a person to settle."""
    from fleet.advisors.handlers import show_disputes

    show_disputes(every, field, json)


@app.command()
def settle(
    id: Annotated[str, Argument(metavar="ID", help="The dispute's id.")],
    choice: Annotated[str, Argument(metavar="LETTER", help="The best of its choices.")],
    field: o.FieldUrl = None,
) -> None:
    """Choose the best config in a dispute."""
    from fleet.advisors.handlers import run_settle

    run_settle(id, choice, field)


@app.command()
def pairs(
    to: Annotated[Path | None, Option(metavar="FILE", help="By default, standard output.")] = None,
    task: TaskName = None,
    field: o.FieldUrl = None,
) -> None:
    """Write the training pool as preference pairs, for TRL's DPO trainer."""
    from fleet.advisors.handlers import run_pairs

    raise typer.Exit(run_pairs(to, task, field))


@app.command()
def cycle(
    student: Student,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Trains and serves it.")],
    task: TaskName = None,
    most: MaxCases = DEFAULT_CASES,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Train an advisor on the pairs, and adopt it only if it measures better."""
    from fleet.advisors.handlers import run_training

    raise typer.Exit(run_training(student, command, task, most, field, json))


@app.command()
def cycles(field: o.FieldUrl = None, json: o.Json = False) -> None:
    """List the training cycles, and how each ended."""
    from fleet.advisors.handlers import show_cycles

    show_cycles(field, json)


@app.command()
def revert(student: Student, field: o.FieldUrl = None) -> None:
    """Return an advisor to the model in its settings."""
    from fleet.advisors.handlers import run_revert

    run_revert(student, field)
