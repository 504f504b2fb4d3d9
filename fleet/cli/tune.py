"""`fleet tune`, `submit` and `simulate`."""

import logging
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleet.core.text import counted, duration_text, time_text
from fleet.terminal import options as o
from fleet.terminal.output import (
    INTERRUPTED,
    columns,
    print_json,
    show,
    show_result,
    stop_on_signals,
)
from tuner.core.config import label_of
from tuner.core.errors import InputError
from tuner.core.trial import Trial

if TYPE_CHECKING:
    from rich.console import RenderableType

    from fleet.api.options import SearchOptions
    from fleet.api.simulate import SimulatedBox
    from fleet.results.documents import Document
    from fleet.results.report import Report
    from tuner.task.task import Task

CHART_COLUMNS = 100
NARROW_COLUMNS = 70

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def tune(
    task: o.TaskArg,
    budget: o.Budget = o.DEFAULT_BUDGET,
    time: o.Time = None,
    strategy: o.Strategy = None,
    settings: o.Set = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    shape: o.Shapes = None,
    timing: o.Timing = None,
    wide: o.Wide = None,
    keep_fraction: o.KeepFraction = None,
    unlock_margin: o.UnlockMargin = None,
    no_search: Annotated[
        bool, Option("--no-search", help="Measure nothing: give the cached winner or the baseline.")
    ] = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Submit a task and work on it here until it is done."""
    from fleet.api import tune as api
    from fleet.results.documents import report_document
    from fleet.results.report import Outcome
    from fleet.terminal.progress import progress_display

    loaded = load(
        task, shape, timing, wide=wide, keep_fraction=keep_fraction, unlock_margin=unlock_margin
    )
    terms = search_options(budget, time, strategy, seed, settings).for_task(loaded)
    if no_search:
        report, interrupted = api.cached(loaded, device, url), False
    else:
        with stop_on_signals() as stop, progress_display() as on_progress:
            report = api.tune(loaded, terms, stop, on_progress, device, url)
        interrupted = stop.is_set() and report.outcome is Outcome.SEARCH_DIED
    if as_json:
        print_json(report_document(report))
    elif report.winners or report.exit_status != 2:
        show_results(report)
        summary = [counted(report.new_trials, "new trial")]
        summary += dict.fromkeys(search.ending for search in report.searches if search.ending)
        summary += [] if report.complete else ["not complete"]
        show(f"Outcome: {report.outcome} ({', '.join(summary)}).")
    explain(report, interrupted)
    raise typer.Exit(INTERRUPTED if interrupted else report.exit_status)


@app.command()
def submit(
    task: o.TaskArg,
    budget: o.Budget = o.DEFAULT_BUDGET,
    time: o.Time = None,
    strategy: o.Strategy = None,
    settings: o.Set = None,
    seed: o.Seed = 0,
    shape: o.Shapes = None,
    timing: o.Timing = None,
    wide: o.Wide = None,
    keep_fraction: o.KeepFraction = None,
    unlock_margin: o.UnlockMargin = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Put a task, with its files, in the field for the agents."""
    from fleet.api import tune as api
    from fleet.control.reader import TaskView
    from fleet.results.documents import task_document

    loaded = load(
        task, shape, timing, wide=wide, keep_fraction=keep_fraction, unlock_margin=unlock_margin
    )
    terms = search_options(budget, time, strategy, seed, settings).for_task(loaded)
    submitted = api.submit(loaded, terms, url)
    sentence = (
        f"Submitted {loaded.name} (version {loaded.version[:8]}) to {submitted.field}: up to "
        f"{counted(terms.budget, 'config')} for each shape and device."
    )
    show_result(as_json, task_document(TaskView(submitted.submission)), sentence)
    if not submitted.has_agents:
        log.info("No agent is on this field yet. Start one: fleet agent --box NAME")


@app.command()
def simulate(
    recordings: Annotated[
        list[str],
        Argument(metavar="RECORDING...", help="Kernel Tuner caches or T4 files: a box for each."),
    ],
    budget: o.Budget = o.DEFAULT_BUDGET,
    time: o.Time = None,
    strategy: o.Strategy = None,
    settings: o.Set = None,
    seed: o.Seed = 0,
    alone: Annotated[bool, Option("--alone", help="Give each box a field of its own.")] = False,
    after: Annotated[
        list[str] | None,
        Option(
            metavar="RECORDING", help="A box that has tried 200 configs before. May be repeated."
        ),
    ] = None,
    tree: Annotated[
        Path | None, Option(metavar="FILE", help="Write each search's tree there, as Graphviz.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Run agents on recorded devices, in virtual time."""
    from fleet.api import simulate as api
    from fleet.results.trees import graphviz

    terms = search_options(budget, time, strategy, seed, settings).for_task()
    try:
        if tree:
            tree.open("a").close()
    except OSError as error:
        raise InputError(f"--tree: {tree} cannot be written: {error.strerror}.") from None
    kernels, earlier = api.read_kernels(recordings, after or [])
    with stop_on_signals() as stop:
        boxes = api.simulate(kernels, terms, earlier, alone, stop)
    if stop.is_set():
        raise typer.Exit(INTERRUPTED)
    searches = api.group_twins(boxes, alone)
    if tree:
        graphs = (graphviz(twins[0].kernel.space, _trials(twins)) for twins in searches)
        tree.write_text("\n".join(graphs) + "\n", encoding="utf-8")
    failures = {box.search.failure for box in boxes if box.search and box.search.failure}
    if as_json:
        print_json({"boxes": list(map(_box_document, boxes))})
    elif searches:
        _show_simulation(searches)
    elif not failures:
        log.info("No box had anything to try: --after had spent the budget of each.")
    for failure in sorted(failures, key=str):
        log.error("%s", failure.detail)
    raise typer.Exit(max((failure.exit_status for failure in failures), default=0))


def search_options(
    budget: int | None,
    time: str | None,
    strategy: str | None,
    seed: int | None,
    assignments: Sequence[str] | None,
) -> "SearchOptions":
    """Parses `--time` and `--set`."""
    from fleet.api.options import SearchOptions

    settings = {}
    for text in assignments or []:
        path, equals, word = (part.strip() for part in text.partition("="))
        if not (path.rpartition(".")[2] and equals and word):
            raise InputError(f"--set: cannot read {text!r}. Write it as in evolve.offspring=32.")
        settings[path] = o.parse_value(word)
    return SearchOptions(budget, o.parse_duration(time), strategy, seed, settings)


def load(
    argument: str, shapes: Sequence[str] | None, timing: Sequence[str] | None, **search: object
) -> "Task":
    """Loads a task. `search` has keys of `[search]`, with None for a flag that was left out."""
    from pydantic import ValidationError

    from fleet.api.options import FLAGS, check_strategies, timing_table
    from tuner.task.file import load_task
    from tuner.task.spec import SearchSpec

    changes = timing_table(timing or [], FLAGS.timing)
    given = {key: value for key, value in search.items() if value is not None}
    try:
        SearchSpec.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        option, reason = str(first["loc"][0]).replace("_", "-"), first["msg"].removeprefix("Input ")
        raise InputError(f"--{option}: {reason}.") from None
    task = load_task(argument, [o.parse_shape(shape) for shape in shapes or []], changes, given)
    check_strategies(task)
    return task


def show_results(report: "Report") -> None:
    from fleet.results.tables import census_table, winners_table
    from fleet.terminal.progress import advice_lines, best_so_far

    parts: list[RenderableType] = []
    if report.census:
        parts += [census_table(report.census), ""]
    if report.winners:
        parts += [winners_table(report.winners, columns()), ""]
    parts += filter(None, map(best_so_far, report.searches))
    parts += [line for search in report.searches for line in advice_lines(search)]
    for baseline in report.unmeasured:
        parts.append(
            f"No winner is cached at {label_of(baseline.shape)} on {baseline.device}. "
            f"The baseline, unmeasured: {label_of(baseline.config)}."
        )
    if parts:
        show(*parts)


def explain(report: "Report", interrupted: bool) -> None:
    """Logs the run's errors and advice."""
    from fleet.api.tune import log_advice

    for failure in report.failures:
        log.error("%s", failure.detail)
    log_advice(report)
    if interrupted:
        log.info("Stopped. Every finished trial is kept.")


def _box_document(box: "SimulatedBox") -> "Document":
    trials = [
        {
            "config": record.trial.config,
            "status": record.trial.status,
            "time_ms": record.trial.time_ms,
            "at_s": round(record.at, 6),
            "strategy": record.trial.strategy,
        }
        for record in box.trials
    ]
    winner = box.winner and {
        key: getattr(box.winner, key) for key in ("config", "time_ms", "speedup", "verdict")
    }
    return {
        "box": box.name,
        "recording": box.kernel.recording.path,
        "device": box.kernel.recording.device,
        "optimum_ms": box.kernel.optimum_ms or None,
        "winner": winner,
        "trials": trials,
    }


def _trials(twins: "list[SimulatedBox]") -> list[Trial]:
    records = sorted((record for box in twins for record in box.trials), key=lambda r: r.at)
    return [record.trial for record in records]


def _show_simulation(searches: "list[list[SimulatedBox]]") -> None:
    from fleet.results.curves import chart, mark
    from fleet.results.tables import Cell, plain, table

    curves: list[list[float]] = []
    rows: list[list[Cell]] = []
    bests: list[list[Cell]] = []
    tasks = {twins[0].kernel.name for twins in searches}
    for index, twins in enumerate(searches):
        kernel, trials = twins[0].kernel, _trials(twins)
        speeds = (kernel.optimum_ms / t.time_ms if t.time_ms else 0 for t in trials)
        curves.append(curve := list(accumulate(speeds, max)))
        best = trials[place := curve.index(curve[-1])]
        rows.append(
            [
                mark(index),
                plain(kernel.recording.device + (f" x{len(twins)}" if twins[1:] else ""), "bold"),
                str(len(trials)),
                str(sum(trial.time_ms is None for trial in trials)),
                duration_text(max(box.trials[-1].at for box in twins)),
                time_text(best.time_ms),
                str(place + 1) if best.time_ms else "-",
                f"{curve[-1]:.1%}",
            ]
        )
        varied = {k: v for k, v in best.config.items() if len(kernel.recording.knobs[k]) > 1}
        task = f"{kernel.name}: " if len(tasks) > 1 else ""
        bests.append([mark(index), task + (label_of(varied) if best.time_ms else "-")])
    grid = table(",Device~,Tried>,Failed>,Took>,Best>,At>,Score>", rows)
    if columns() < NARROW_COLUMNS:
        grid = table(",Device~,Best>,Score>", ([*row[:2], row[5], row[7]] for row in rows))
    show(
        "Speed of the best config so far, as a share of the recording's optimum",
        chart(curves, min(columns(), CHART_COLUMNS)),
        "",
        grid,
        "",
        table(",Best config~", bests),
    )
