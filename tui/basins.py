"""A task's basins as a map: where the explorers are, what has been tried, and how fast it was."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice, product

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fleet.field.records import BasinSummary, Progress, Submission
from fleet.survey import Explorers
from fleet.tables import plain
from tuner.config import Config, Value, key_of, label_of

MAX_ROWS = 24
CELL_COLUMNS = 12
LEGEND = "● explorer   % of the best speed   (configs tried)"

# From the slowest to the best; the text stays white on each, in any theme.
_HEAT = ((0.5, "#25304a"), (0.7, "#24496b"), (0.85, "#1d6580"), (0.97, "#17806e"), (2, "#1f9440"))


def basin_map(
    submission: Submission, search: Progress, explorers: Sequence[Explorers], columns: int
) -> RenderableType:
    """Rows are the first basin knob's values, and columns those of the rest."""
    knobs = list(submission.basins.items())
    labels = max(
        (len(label_of({name: v})) for name, values in knobs[:1] for v in values), default=0
    )
    rows, more_rows = _combinations(knobs[:1], MAX_ROWS)
    width = max(CELL_COLUMNS, *(len(label_of(c)) for c in _combinations(knobs[1:], columns)[0]))
    across, more_across = _combinations(knobs[1:], max(1, (columns - labels) // (width + 1)))
    tried = {key_of(summary.basin): summary for summary in search.basins}
    crowd = Counter({key_of(e.basin): e.explorers for e in explorers if e.task == submission.name})
    best = search.best.cost if search.best else None

    grid = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    grid.show_header = len(knobs) > 1
    grid.add_column(style="bold", no_wrap=True)
    for column in across:
        grid.add_column(plain(label_of(column)), justify="center", width=width)
    for row in rows:
        keys = [key_of(row | column) for column in across]
        grid.add_row(plain(label_of(row)), *(_cell(tried.get(k), crowd[k], best) for k in keys))
    subject = search.subject
    title = f"{subject.task} {label_of(subject.shape)} on {subject.device}"
    cut = " (not all basins fit)" * (more_rows or more_across)
    return Group(plain(title + cut, "dim"), grid)


def _combinations(knobs: Sequence[tuple[str, list[Value]]], most: int) -> tuple[list[Config], bool]:
    names = [name for name, _ in knobs]
    found = list(islice(product(*(values for _, values in knobs)), most + 1))
    return [dict(zip(names, values, strict=True)) for values in found[:most]], len(found) > most


def _cell(summary: BasinSummary | None, explorers: int, best: float | None) -> Text:
    marks = "●" * explorers if explorers < 3 else f"●{explorers}"
    if summary is None:
        speed, count, style = "·", "", "dim"
    elif summary.best_cost is None or best is None:
        speed, count, style = "fail", f"({summary.tried})", "#ffffff on #6b2737"
    else:
        share = best / summary.best_cost
        colour = next(colour for below, colour in _HEAT if share < below)
        speed, count, style = f"{share:.0%}", f"({summary.tried})", f"#ffffff on {colour}"
    cell = Text(f"{marks:>2}{speed:>4} {count}".ljust(CELL_COLUMNS - 1) + "\u00a0", style)
    cell.stylize("bold not dim #ffb000", 0, max(2, len(marks)))
    return cell
