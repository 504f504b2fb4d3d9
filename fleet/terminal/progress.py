"""Progress on standard error: a bar on a terminal, or else occasional log lines."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich import progress as bars
from rich.console import Console

from fleet.core.status_line import STATUS_LINE
from fleet.core.text import counted, printable, value_text
from fleet.field.base import Field
from fleet.field.records import Progress
from fleet.results.report import ProgressLines, search_label, search_summary
from fleet.results.workload import WorkloadSummary
from fleet.results.workload_text import progress_text
from fleet.results.workload_watch import WorkloadLines, WorkloadWatch
from tuner.core.activity import doing
from tuner.core.config import label_of

log = logging.getLogger(__name__)


def best_so_far(search: Progress) -> str | None:
    """A line about the best config of an interrupted search."""
    if search.best is None or search.ending:
        return None
    return (
        f"Best so far for {search_label(search)}, not confirmed by the gate: "
        f"{label_of(search.best.config)}, {value_text(search.best)}."
    )


def advice_lines(search: Progress) -> list[str]:
    return [
        f"{printable(name)} proposed {counted(each.tried, 'trial')} of {search_label(search)}: "
        f"{each.bests} the best so far, {each.failed} failed."
        for name, each in search.advised.items()
    ]


@contextmanager
def meter(title: str, total: int) -> Iterator[Callable[[], None]]:
    """A progress bar of `total` steps. Any thread may call the yielded function after a step."""
    if not sys.stderr.isatty():
        log.info("%s: %d to go through.", title, total)
        with doing(title, total) as activity:
            yield lambda: setattr(activity, "done", activity.done + 1)
        return
    columns = bars.TextColumn(title), bars.BarColumn(), bars.MofNCompleteColumn()
    with (
        STATUS_LINE.hidden(),
        bars.Progress(
            *columns, bars.TimeRemainingColumn(), console=Console(stderr=True), transient=True
        ) as display,
    ):
        row = display.add_task(title, total=total)
        yield lambda: display.advance(row)


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """Shows the progress of one search."""
    if not sys.stderr.isatty():
        yield ProgressLines()
        return
    columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()
    with _bar(*columns) as update:
        yield lambda s: update(search_label(s), s.tried, s.total, search_summary(s))


@contextmanager
def workload_display(field: Field) -> Iterator[Callable[[Progress], None]]:
    """Shows the progress of the whole workload that the searches belong to."""
    if not sys.stderr.isatty():
        yield WorkloadWatch(field, WorkloadLines())
        return

    def show(workload: WorkloadSummary) -> None:
        first, *others = map(printable, workload.tasks)
        label = f"{first} +{len(others)}" if others else first
        update(label, workload.progress.fraction, 1, progress_text(workload))

    with _bar(bars.BarColumn()) as update:
        yield WorkloadWatch(field, show)


@contextmanager
def _bar(*columns: bars.ProgressColumn) -> Iterator[Callable[[str, float, float, str], None]]:
    """Yields a function that sets a bar's label, how much is done of how much, and its summary."""
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        *columns,
        bars.TextColumn("{task.fields[summary]}", markup=False),
        console=Console(stderr=True),
        refresh_per_second=2,  # Drawing uses the CPU that is being measured.
        redirect_stdout=False,
        transient=True,
    )

    def update(label: str, done: float, total: float, summary: str) -> None:
        if not display.task_ids:  # Until now, the status line has shown what is going on.
            stack.enter_context(STATUS_LINE.hidden())
            stack.enter_context(display)
            display.add_task(label, summary="")
        display.update(display.task_ids[0], completed=done, total=total, summary=summary)

    with ExitStack() as stack:
        yield update
