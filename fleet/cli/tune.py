"""`fleet tune` and `submit`."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from fleet.core.text import counted, duration_text
from fleet.terminal import options as o
from fleet.terminal.output import (
    INTERRUPTED,
    columns,
    print_json,
    show,
    stop_on_signals,
)
from tuner.core.activity import doing
from tuner.core.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from fleet.api.options import SearchOptions
    from fleet.field.records import Submission
    from fleet.results.report import Report
    from tuner.task.task import Task

# With `--time`, loading looks this long for a legal config, and leaves the rest to the search.
SEEK_S = 1.0

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def tune(
    context: typer.Context,
    task: o.TaskArg,
    more_tasks: o.MoreTasks = None,
    workload: o.Workload = None,
    budget: o.Budget = o.DEFAULT_BUDGET,
    total: o.Total = None,
    time: o.Time = None,
    strategy: o.Strategy = None,
    settings: o.Set = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    shape: o.Shapes = None,
    timing: o.Timing = None,
    retry: o.Retry = None,
    wide: o.Wide = None,
    keep_fraction: o.KeepFraction = None,
    unlock_margin: o.UnlockMargin = None,
    no_search: Annotated[
        bool, Option("--no-search", help="Measure nothing: give the cached winner or a prediction.")
    ] = False,
    sanitize: o.Sanitize = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Submit tasks and work on them here until they are done."""
    from fleet.api import tune as api
    from fleet.results.documents import report_document
    from fleet.results.report import Outcome
    from fleet.terminal.progress import progress_display, workload_display
    from tuner.search.guidance import Ending

    search = {"wide": wide, "keep_fraction": keep_fraction, "unlock_margin": unlock_margin}
    names, until = [task, *(more_tasks or [])], monotonic() + (SEEK_S if time else math.inf)
    loaded = load_all(names, workload, shape, timing, search, sanitize, seek_until=until)
    given = search_options(o.given_budget(context, budget), time, strategy, seed, settings, total)
    runs = replace(given, retry=retry or ()).for_tasks(loaded)
    if no_search:
        report, interrupted = api.cached(loaded, device, url), False
    else:
        shapes = sum(len(each.spec.shapes) for each in loaded)
        display = workload_display(o.field_at(url)) if shapes > 1 else progress_display()
        with stop_on_signals() as stop, display as on_progress, doing("Tuning"):
            report = api.tune(runs, stop, on_progress, device, url)
        interrupted = stop.is_set() and report.outcome is Outcome.SEARCH_DIED
    if as_json:
        print_json(report_document(report))
    elif report.winners or report.exit_status != 2:
        show_results(report)
        summary = [counted(report.new_trials, "new trial")]
        endings = [search.ending for search in report.searches]
        endings += [Ending.TIME] if report.out_of_time else []
        summary += dict.fromkeys(filter(None, endings))
        summary += [] if report.complete else ["not complete"]
        show(f"Outcome: {report.outcome} ({', '.join(summary)}).")
    explain(report, interrupted)
    raise typer.Exit(INTERRUPTED if interrupted else report.exit_status)


@app.command()
def submit(
    context: typer.Context,
    task: o.TaskArg,
    more_tasks: o.MoreTasks = None,
    workload: o.Workload = None,
    budget: o.Budget = o.DEFAULT_BUDGET,
    total: o.Total = None,
    time: o.Time = None,
    strategy: o.Strategy = None,
    settings: o.Set = None,
    seed: o.Seed = 0,
    shape: o.Shapes = None,
    timing: o.Timing = None,
    retry: o.Retry = None,
    wide: o.Wide = None,
    keep_fraction: o.KeepFraction = None,
    unlock_margin: o.UnlockMargin = None,
    sanitize: o.Sanitize = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Put tasks, with their files, in the field for the agents."""
    from fleet.api import tune as api
    from fleet.control.reader import TaskView
    from fleet.results.documents import task_document

    search = {"wide": wide, "keep_fraction": keep_fraction, "unlock_margin": unlock_margin}
    loaded = load_all([task, *(more_tasks or [])], workload, shape, timing, search, sanitize)
    given = search_options(o.given_budget(context, budget), time, strategy, seed, settings, total)
    runs = replace(given, retry=retry or ()).for_tasks(loaded)
    submitted = api.submit(runs, url)
    documents = [task_document(TaskView(each)) for each in submitted.submissions]
    names = ", ".join(f"{each.name} (version {each.version[:8]})" for each in loaded)
    sentence = f"Submitted {names} to {submitted.field}: {_terms_text(submitted.submissions)}."
    if as_json:
        print_json(documents if documents[1:] else documents[0])
    else:
        show(sentence)
    if not submitted.has_agents:
        log.info("No agent is on this field yet. Start one: fleet agent --box NAME")


def _terms_text(submissions: "Sequence[Submission]") -> str:
    first, shapes = submissions[0], sum(len(each.shapes) for each in submissions)
    text = f"up to {counted(first.budget, 'config')} for each shape and device"
    if first.total is not None:
        text = f"up to {counted(first.total, 'trial')} in all on each device"
        text += f", and {first.budget} for each shape" if first.budget < first.total else ""
    text += f", within {duration_text(first.time_s)}" if first.time_s else ""
    return f"{shapes} shapes, {text}" if shapes > 1 else text


def search_options(
    budget: int | None,
    time: str | None,
    strategy: str | None,
    seed: int | None,
    assignments: Sequence[str] | None,
    total: int | None = None,
) -> "SearchOptions":
    """Parses `--time` and `--set`."""
    from fleet.api.options import SearchOptions

    settings = {}
    for text in assignments or []:
        path, equals, word = (part.strip() for part in text.partition("="))
        if not (path.rpartition(".")[2] and equals and word):
            raise InputError(f"--set: cannot read {text!r}. Write it as in evolve.offspring=32.")
        settings[path] = o.parse_value(word)
    return SearchOptions(budget, o.parse_duration(time), strategy, seed, settings, total=total)


def load(
    argument: str,
    shapes: Sequence[str] | None,
    timing: Sequence[str] | None,
    workload: str | None = None,
    **search: object,
) -> "Task":
    """Loads one task, with its own rows of the workload."""
    first, *others = load_all([argument], workload, shapes, timing, search, skip_other_tasks=True)
    if others:
        example = Path(first.place).parent
        raise InputError(f"{argument}: has {1 + len(others)} tasks. Name one, such as {example}.")
    return first


def load_all(
    arguments: Sequence[str],
    workload: str | None,
    shapes: Sequence[str] | None,
    timing: Sequence[str] | None,
    search: Mapping[str, object],
    sanitize: bool = False,
    skip_other_tasks: bool = False,
    seek_until: float = math.inf,
) -> "list[Task]":
    """Loads tasks. `search` has keys of `[search]`, with None for a flag that was left out."""
    from pydantic import ValidationError

    from fleet.api.options import FLAGS, check_strategies, timing_table
    from tuner.task.file import load_tasks, sanitized
    from tuner.task.spec import SearchSpec

    if workload is not None and shapes:
        raise InputError("--workload and --shape both replace the task's shapes. Give one of them.")
    for argument in arguments:
        if argument.lower().endswith((".csv", ".csv.gz", ".tsv")) and not Path(argument).is_dir():
            raise InputError(f"{argument}: is not a task. Give a workload as --workload {argument}")
    changes = timing_table(timing or [], FLAGS.timing)
    given = {key: value for key, value in search.items() if value is not None}
    try:
        SearchSpec.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        option, reason = str(first["loc"][0]).replace("_", "-"), first["msg"].removeprefix("Input ")
        raise InputError(f"--{option}: {reason}.") from None
    sizes = list(map(o.parse_shape, shapes or []))
    tasks = load_tasks(arguments, workload, sizes, changes, given, skip_other_tasks, seek_until)
    for task in tasks:
        check_strategies(task)
    return list(map(sanitized, tasks)) if sanitize else tasks


def show_results(report: "Report") -> None:
    """Prints each winner or, where they are many, only the workload's largest shares."""
    from fleet.results.tables import (
        MAX_ROWS,
        abridged,
        census_table,
        plain,
        remarks_on,
        winners_table,
    )
    from fleet.results.workload_text import grouped_remarks, workload_block
    from fleet.terminal.progress import advice_lines, best_so_far

    workload = report.workload
    many = workload is not None and len(workload.shapes) > MAX_ROWS
    parts: list[RenderableType] = []
    if report.census:
        parts += [census_table(report.census), ""]
    if report.winners and not many:
        parts += [winners_table(report.winners, columns()), ""]
    if workload:
        parts += [workload_block(workload, columns()), ""]
    if not many:
        parts += filter(None, map(best_so_far, report.searches))
    elif report.winners:
        remarks = ((view.subject, text) for view in report.winners for text in remarks_on(view))
        parts += [plain(line, "yellow") for line in grouped_remarks(remarks)]
        parts.append("`fleet winners` lists every shape's config.")
    advice = (line for search in report.searches for line in advice_lines(search))
    parts += abridged(advice, "such lines.") if many else advice
    parts += [each.sentence for each in report.unmeasured]
    if parts:
        show(*parts)


def explain(report: "Report", interrupted: bool) -> None:
    """Logs the run's errors and advice."""
    from fleet.api.tune import log_advice
    from fleet.results.tables import abridged

    for line in abridged((each.detail for each in report.failures), "errors, which --json lists."):
        log.error("%s", line)
    log_advice(report)
    if interrupted:
        log.info("Stopped. Every finished trial is kept.")
    elif report.workload and report.without_winner and report.out_of_time:
        missing = counted(report.without_winner, "shape")
        log.warning("--time ended with no winner for %s. Run this again to go on.", missing)
