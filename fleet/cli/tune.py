"""`fleet tune`, `submit` and `simulate`."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer
from typer import Argument, Option

from fleet.core.text import counted, duration_text, time_text
from fleet.terminal import options as o
from fleet.terminal.options import DEFAULT_BUDGET, parse_duration, parse_shape, parse_value
from fleet.terminal.output import INTERRUPTED, columns, print_json, show, stop_on_signals
from tuner.core.config import Value, label_of
from tuner.core.errors import InputError, suggestion
from tuner.core.trial import Trial

if TYPE_CHECKING:
    from fleet.api.simulate import SimulatedBox
    from fleet.control.tasks import Terms
    from fleet.field.records import Submission
    from fleet.results.documents import Document
    from fleet.results.report import Report
    from tuner.strategies.registry import Changes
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
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Submit a task and work on it here until it is done."""
    from fleet.agent.plugins import hooks_of

    loaded = load(
        task, shape, timing, wide=wide, keep_fraction=keep_fraction, unlock_margin=unlock_margin
    )
    terms = SearchOptions(budget, time, strategy, seed, settings).for_task(loaded)
    if not no_search:
        hooks_of(terms.strategy).check_ready(terms.settings)
    raise typer.Exit(run_tune(loaded, terms, device, no_search, field, json))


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
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Put a task, with its files, in the field for the agents."""
    loaded = load(
        task, shape, timing, wide=wide, keep_fraction=keep_fraction, unlock_margin=unlock_margin
    )
    terms = SearchOptions(budget, time, strategy, seed, settings).for_task(loaded)
    run_submit(loaded, terms, field, json)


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
    json: o.Json = False,
) -> None:
    """Run agents on recorded devices, in virtual time."""
    from fleet.agent.plugins import hooks_of

    terms = SearchOptions(budget, time, strategy, seed, settings).for_task()
    hooks_of(terms.strategy).check_ready(terms.settings)
    raise typer.Exit(run_simulate(recordings, after or [], terms, alone, tree, json))


@dataclass(frozen=True)
class SearchOptions:
    """The terms of a run as the command line has them. None is for an option that was left out.

    An assignment is `STRATEGY.KEY=VALUE`, or `KEY=VALUE` for the chosen strategy.
    """

    budget: int | None = None
    time: str | None = None
    strategy: str | None = None
    seed: int | None = None
    assignments: Sequence[str] | None = None

    def for_task(self, task: "Task | None" = None) -> "Terms":
        from fleet.control.tasks import Terms
        from tuner.strategies.registry import DEFAULT

        if task is None:
            return self._over(Terms(DEFAULT_BUDGET))
        strategy = task.spec.strategy or DEFAULT
        return self._over(Terms(DEFAULT_BUDGET, strategy, settings=task.spec.strategies))

    def for_run(self, run: "Submission") -> "Terms":
        from fleet.control.tasks import Terms

        return self._over(Terms(run.budget, run.strategy, run.seed, run.time_s, run.settings))

    def _over(self, base: "Terms") -> "Terms":
        from fleet.control.tasks import Terms

        chosen = base.strategy if self.strategy is None else self.strategy
        return Terms(
            self.budget or base.budget,
            chosen,
            base.seed if self.seed is None else self.seed,
            parse_duration(self.time) or base.time_s,
            _settings(chosen, base.settings, self.assignments),
        )


def _settings(chosen: str, own: "Changes", assignments: Sequence[str] | None) -> "Changes":
    from tuner.strategies.registry import in_use, settings_of, strategy_named

    strategy_named(chosen)
    changes: dict[str, dict[str, Value]] = {}
    for text in assignments or []:
        path, equals, word = (part.strip() for part in text.partition("="))
        name, _, key = path.rpartition(".")
        if not (key and equals and word):
            raise InputError(f"--set: cannot read {text!r}. Write it as in evolve.offspring=32.")
        changes.setdefault(name or chosen, {})[key] = parse_value(word)
    merged = {name: {**own.get(name, {}), **changes.get(name, {})} for name in [*own, *changes]}
    for name, settings in merged.items():
        settings_of(name, settings, "--set")
    for name in sorted(changes.keys() - in_use(chosen, merged)):
        log.warning("--set: %s takes no part in a search by %s.", name, chosen)
    return merged


def load(
    argument: str, shapes: Sequence[str] | None, timing: Sequence[str] | None, **search: object
) -> "Task":
    """`search` has keys of that table, where None is for an option that was left out."""
    from pydantic import ValidationError

    from tuner.task.file import load_task
    from tuner.task.spec import SearchSpec, TimingSpec

    keys = {
        word: key
        for key, field in TimingSpec.model_fields.items()
        for word in get_args(field.annotation)
        if isinstance(word, str)
    }
    for word in timing or []:
        if word not in keys:
            raise InputError(f"--timing: unknown word {word!r}. {suggestion(word, keys)}")
    changes = {keys[word]: word for word in timing or []}
    given = {key: value for key, value in search.items() if value is not None}
    try:
        SearchSpec.model_validate(given)
    except ValidationError as error:
        flaw = error.errors()[0]
        option, reason = str(flaw["loc"][0]).replace("_", "-"), flaw["msg"].removeprefix("Input ")
        raise InputError(f"--{option}: {reason}.") from None
    return load_task(argument, [parse_shape(shape) for shape in shapes or []], changes, given)


def run_submit(task: "Task", terms: "Terms", url: str | None, as_json: bool) -> None:
    from fleet.control.reader import TaskView
    from fleet.control.tasks import submission_of, submit
    from fleet.field import open_field, title_of
    from fleet.results.documents import task_document

    with closing(open_field(url)) as field:
        submission = submission_of(task, terms)
        submit(field, task, submission)
        unmanned = all(box.lost for box in field.boxes())
    if as_json:
        print_json(task_document(TaskView(submission)))
    else:
        where = title_of(field)
        show(
            f"Submitted {task.name} (version {task.version[:8]}) to {where}: up to "
            f"{counted(terms.budget, 'config')} for each shape and device."
        )
    if unmanned:
        log.info("No agent is on this field yet. Start one: fleet agent --box NAME")


def run_tune(
    task: "Task",
    terms: "Terms",
    selector: str | None,
    no_search: bool,
    url: str | None,
    as_json: bool,
) -> int:
    from fleet.agent.plugins import hooks_of
    from fleet.api.tune import Tuning
    from fleet.field import open_field
    from fleet.results.documents import report_document
    from fleet.results.report import Outcome, look_up
    from fleet.terminal.progress import progress_display
    from tuner.backends.base import CPU
    from tuner.backends.devices import device_for_task

    device = device_for_task(task.needs, selector, task.place)
    if selector is None and device.selector != CPU:
        log.info("Tuning on %s (%s).", device.selector, device.name)
    interrupted = False
    with closing(open_field(url)) as field:
        if no_search:
            report = look_up(field, task, device)
        else:
            with stop_on_signals() as stop, progress_display() as on_progress:
                report = Tuning(field, task, terms, device, on_progress).run(stop)
            interrupted = stop.is_set() and report.outcome is Outcome.SEARCH_DIED
    if as_json:
        print_json(report_document(report))
    elif report.winners or report.exit_status != 2:
        show_results(report)
        endings = dict.fromkeys(search.ending for search in report.searches if search.ending)
        summary = [counted(report.new_trials, "new trial"), *endings]
        summary += ["not complete"] * (not report.complete)
        show(f"Outcome: {report.outcome} ({', '.join(summary)}).")
    if report.new_trials:
        hooks_of(terms.strategy).after_tune(report.searches)
    explain(report, interrupted)
    return INTERRUPTED if interrupted else report.exit_status


def show_results(report: "Report") -> None:
    from rich.console import RenderableType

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
    from fleet.results.bans import suggested_ban_text

    for failure in report.failures:
        log.error("%s", failure.detail)
    if contended := sum(search.contended for search in report.searches):
        log.warning(
            "%s could not be timed while the device was busy. Run this again when it is quiet, "
            "or add --timing admit.",
            counted(contended, "config"),
        )
    for config in (config for search in report.searches for config in search.cut_short):
        log.warning("%s took too long to be judged within --time.", label_of(config))
    for search in report.searches:
        for hint in search.hints:
            log.info("%s", suggested_ban_text(search.subject, hint))
    if interrupted:
        log.info("Stopped. Every finished trial is kept.")


def run_simulate(
    paths: Sequence[str],
    after: Sequence[str],
    terms: "Terms",
    alone: bool,
    tree: Path | None,
    as_json: bool,
) -> int:
    from fleet.api.simulate import simulate as run_boxes
    from fleet.results.trees import graphviz
    from tuner.interop.formats.results import read_recording
    from tuner.interop.replay import RecordedKernel

    try:
        if tree:
            tree.open("a").close()
    except OSError as error:
        raise InputError(f"--tree: {tree} cannot be written: {error.strerror}.") from None
    kernels = {
        path: RecordedKernel(read_recording(path)) for path in dict.fromkeys([*paths, *after])
    }
    for path in after:
        if all(kernels[path].digest != kernels[other].digest for other in paths):
            log.warning("--after: %s is of another task than every box's.", path)
    with stop_on_signals() as stop:
        boxes = run_boxes(
            [kernels[p] for p in paths], terms, [kernels[p] for p in after], alone, stop
        )
        if stop.is_set():
            return INTERRUPTED
    searches = _searches(boxes, alone)
    if tree:
        graphs = (graphviz(twins[0].kernel.space, _trials(twins)) for twins in searches)
        tree.write_text("\n".join(graphs) + "\n", encoding="utf-8")
    failures = {box.search.failure for box in boxes if box.search and box.search.failure}
    if as_json:
        print_json({"boxes": list(map(_document, boxes))})
    elif searches:
        _show(searches)
    elif not failures:
        log.info("No box had anything to try: --after had spent the budget of each.")
    for failure in sorted(failures, key=str):
        log.error("%s", failure.detail)
    return max((failure.exit_status for failure in failures), default=0)


def _document(box: "SimulatedBox") -> "Document":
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


def _searches(boxes: "list[SimulatedBox]", alone: bool) -> "list[list[SimulatedBox]]":
    """The boxes that tried something, with twins together."""
    from fleet.api.simulate import SimulatedBox

    found: dict[str, list[SimulatedBox]] = {}
    for box in boxes:
        if box.search and box.trials:
            found.setdefault(box.name if alone else box.search.subject.key, []).append(box)
    return list(found.values())


def _trials(twins: "list[SimulatedBox]") -> list[Trial]:
    records = sorted((record for box in twins for record in box.trials), key=lambda r: r.at)
    return [record.trial for record in records]


def _show(searches: "list[list[SimulatedBox]]") -> None:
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
                plain(kernel.recording.device + f" x{len(twins)}" * (len(twins) > 1), "bold"),
                str(len(trials)),
                str(sum(trial.time_ms is None for trial in trials)),
                duration_text(max(box.trials[-1].at for box in twins)),
                time_text(best.time_ms),
                str(place + 1) if best.time_ms else "-",
                f"{curve[-1]:.1%}",
            ]
        )
        varied = {k: v for k, v in best.config.items() if len(kernel.recording.knobs[k]) > 1}
        task = f"{kernel.name}: " * (len(tasks) > 1)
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
