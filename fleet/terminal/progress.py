"""Progress on standard error: a bar on a terminal, or else occasional log lines."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from fleet.core.text import counted, printable, value_text
from fleet.field.records import Progress
from fleet.results.report import ProgressLines, search_label, search_summary
from tuner.core.config import key_of, label_of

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
        yield lambda: None
        return
    columns = bars.TextColumn(title), bars.BarColumn(), bars.MofNCompleteColumn()
    with bars.Progress(
        *columns, bars.TimeRemainingColumn(), console=Console(stderr=True), transient=True
    ) as display:
        row = display.add_task(title, total=total)
        yield lambda: display.advance(row)


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        yield ProgressLines()
        return
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[summary]}", markup=False),
        console=Console(stderr=True),
        refresh_per_second=2,  # Drawing uses the CPU that is being measured.
        redirect_stdout=False,
        transient=True,
    )
    rows: dict[str, bars.TaskID] = {}

    def update(progress: Progress) -> None:
        if (shape := key_of(progress.subject.shape)) not in rows:
            rows[shape] = display.add_task(search_label(progress), summary="")
        summary = search_summary(progress)
        display.update(rows[shape], completed=progress.tried, total=progress.total, summary=summary)

    with display:
        yield update
