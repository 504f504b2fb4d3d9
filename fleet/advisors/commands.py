"""`fleet cases`, and `fleet advisors` with its commands."""

import logging
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fleet.core.text import counted
from fleet.terminal import options as o
from fleet.terminal.output import fail, show, show_list, show_result, write_file
from tuner.core.errors import InputError

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)
log = logging.getLogger(__name__)

Student = Annotated[str, Argument(metavar="ADVISOR", help="Its name in advisors.toml.")]
TaskName = Annotated[str | None, Option(metavar="NAME", help="Only this task's history.")]
MaxCases = Annotated[
    int, Option("--cases", min=24, metavar="N", help="Ask each advisor at most N cases.")
]
DEFAULT_CASES = 200
NO_CASES = "There are no cases yet. They need a search of a few dozen trials: fleet tune gemm"


def cases(
    name: o.NameArg = None,
    id: Annotated[str | None, Option("--show", metavar="ID", help="Show one case in full.")] = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """List the test questions for advisors that past trials answer."""
    from fleet.advisors.cases import read_cases
    from fleet.advisors.listings import case_document, cases_table
    from fleet.advisors.questions import text_of

    found = read_cases(o.reader_at(url), name)
    if id is None:
        show_list(found, as_json, case_document, cases_table, NO_CASES)
        return
    if len(found := [case for case in found if id and case.id.startswith(id)]) != 1:
        how = "Give more of it." if found else "Cases change as the history grows: list them again."
        raise InputError(f"--show: {counted(len(found), 'id')} of cases begin with {id!r}. {how}")
    (case,) = found
    lines = text_of(case.question), "", f"Answer: {case.answer}", case.rationale
    show_result(as_json, case_document(case), *lines)


@app.callback()
def advisors(context: typer.Context, url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """List, score or train the language models that advise searches."""
    if not o.has_subcommand(context, url, as_json):
        from fleet.advisors.listings import advisor_documents, advisors_table
        from fleet.advisors.settings import TABLE_HINT, advisors_file

        none = (
            f"No advisor is named in {advisors_file()}, so nothing is sent anywhere. {TABLE_HINT}"
        )
        show_list(advisor_documents(o.field_at(url)), as_json, dict, advisors_table, none)


@app.command()
def check(url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """Ask each replica one short question, and exit 1 if one fails."""
    from fleet.advisors.flock import check_replicas
    from fleet.advisors.listings import checks_table

    checks = check_replicas(o.field_at(url))
    show_result(as_json, checks, checks_table(checks))
    raise typer.Exit(int(any(each["trouble"] for each in checks)))


@app.command()
def score(
    task: TaskName = None,
    most: MaxCases = DEFAULT_CASES,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Score every advisor on the cases, and store the new flock of judges."""
    from fleet.advisors.cases import read_cases, sample_cases
    from fleet.advisors.flock import MIN_CASES, all_clients, measure
    from fleet.advisors.listings import show_flock
    from fleet.control.reader import FieldReader

    clients = all_clients(field := o.field_at(url))
    if len(sample := sample_cases(read_cases(FieldReader(field), task), most)) < MIN_CASES:
        fail(f"A flock needs {MIN_CASES} cases, and there are {len(sample)}. Tune more.")
    measured, _ = measure(field, clients, sample)
    if measured is None:
        fail("The flock is unchanged. Try: fleet advisors check")
    show_flock(measured, as_json)


@app.command()
def flock(
    version: Annotated[int | None, Argument(metavar="N", help="By default the latest.")] = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """List a flock's scores and weights."""
    from fleet.advisors.listings import show_flock
    from fleet.advisors.records import Flock, newest

    if (latest := newest(flocks := o.reader_at(url).records(Flock))) is None:
        fail("No flock has been measured. Run: fleet advisors score")
    if (found := newest(each for each in flocks if version in (None, each.version))) is None:
        raise InputError(f"there is no flock {version}. They go from 1 to {latest.version}.")
    show_flock(found, as_json)


@app.command()
def disputes(
    every: Annotated[bool, Option("--all", help="Include settled disputes.")] = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """List the proposals that judges disagree on, for a person to settle."""
    from fleet.advisors.items import disputes_in
    from fleet.advisors.listings import dispute_document, disputes_text

    found = disputes_in(o.field_at(url))
    listed = [each for each in found if every or each.basis is None]
    none = f"No dispute waits for a person. {len(found)} are settled: --all lists them."
    show_list(listed, as_json, dispute_document, disputes_text, none)


@app.command()
def settle(
    id: Annotated[str, Argument(metavar="ID", help="The dispute's id.")],
    choice: Annotated[str, Argument(metavar="LETTER", help="The best of its choices.")],
    url: o.FieldUrl = None,
) -> None:
    """Choose the best config in a dispute."""
    from fleet.advisors.items import Basis, record_ruling

    item, settled = record_ruling(o.field_at(url), id, choice)
    show(f"Your ruling on {item.id} is {item.ruling}.")
    if settled and settled.basis is Basis.MEASURED:
        log.warning("Measurements show that %s is best, so training uses that.", settled.best)


@app.command()
def pairs(
    to: Annotated[Path | None, Option(metavar="FILE", help="By default, standard output.")] = None,
    task: TaskName = None,
    url: o.FieldUrl = None,
) -> None:
    """Write the training pool as preference pairs, for TRL's DPO trainer."""
    from fleet.advisors.training import cases_and_pairs, count_by_basis, lines_of

    _, pool = cases_and_pairs(o.field_at(url), task)
    if not pool:
        fail(NO_CASES)
    lines = list(lines_of(pool))
    write_file("".join(lines), to)
    counts = ", ".join(f"{count} {basis}" for basis, count in count_by_basis(pool).items())
    log.info("%d pairs (%s), in %d rows.", len(pool), counts, len(lines))


@app.command()
def cycle(
    name: Student,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Trains and serves it.")],
    task: TaskName = None,
    most: MaxCases = DEFAULT_CASES,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Train an advisor on the pairs, and adopt it only if it measures better."""
    from fleet.advisors.listings import cycles_table
    from fleet.advisors.records import CycleOutcome
    from fleet.advisors.settings import usable_advisors
    from fleet.advisors.training import run_cycle

    (student,) = usable_advisors([name])
    if shutil.which(command[0]) is None:
        raise InputError(f"{command[0]!r} is not a program that can be run. Nothing was trained.")
    done = run_cycle(o.field_at(url), student, command, task, most)
    adopted = done.outcome is CycleOutcome.ADOPTED
    now = f"{name} is now {done.new}." if adopted else f"{name} stays {done.old}."
    outcome = f"{done.outcome.capitalize()}: {done.detail}."
    show_result(as_json, asdict(done), cycles_table([done]), "", outcome, now)
    raise typer.Exit(int(not adopted))


@app.command()
def cycles(url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """List the training cycles, and how each ended."""
    from fleet.advisors.listings import cycles_table
    from fleet.advisors.settings import cycles_in

    none = "No cycle has run. See: fleet advisors cycle --help"
    show_list(cycles_in(o.field_at(url)), as_json, asdict, cycles_table, none)


@app.command()
def revert(name: Student, url: o.FieldUrl = None) -> None:
    """Return an advisor to the model in its settings."""
    from fleet.advisors import training
    from fleet.advisors.settings import usable_advisors

    (student,) = usable_advisors([name])
    done = training.revert(o.field_at(url), student)
    show(f"{name} is {done.new} again, and no longer {done.old}.")
