"""`fleet tune` and `fleet submit`."""

import logging
from collections.abc import Sequence
from contextlib import closing
from typing import get_args

from pydantic import ValidationError
from rich.console import RenderableType

from fleet.agent.plugins import hooks_of
from fleet.api.tune import Tuning
from fleet.cli.ban_listings import advice
from fleet.control.reader import TaskView
from fleet.control.tasks import Terms, submission_of, submit
from fleet.core.text import counted
from fleet.field import open_field, title_of
from fleet.results.documents import report_document, task_document
from fleet.results.report import Outcome, Report, look_up
from fleet.results.tables import census_table, winners_table
from fleet.terminal.options import parse_shape
from fleet.terminal.output import INTERRUPTED, columns, print_json, show, stop_on_signals
from fleet.terminal.progress import advice_lines, best_so_far, progress_display
from tuner.backends.base import CPU
from tuner.backends.devices import device_for_task
from tuner.core.config import label_of
from tuner.core.errors import InputError, suggestion
from tuner.task.file import load_task
from tuner.task.spec import SearchSpec, TimingSpec
from tuner.task.task import Task

log = logging.getLogger(__name__)


def load(
    argument: str, shapes: Sequence[str] | None, timing: Sequence[str] | None, **search: object
) -> Task:
    """`search` has keys of that table, where None is for an option that was left out."""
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


def run_submit(task: Task, terms: Terms, url: str | None, as_json: bool) -> None:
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
    task: Task, terms: Terms, selector: str | None, no_search: bool, url: str | None, as_json: bool
) -> int:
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


def show_results(report: Report) -> None:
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


def explain(report: Report, interrupted: bool) -> None:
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
            log.info("%s", advice(search.subject, hint))
    if interrupted:
        log.info("Stopped. Every finished trial is kept.")
