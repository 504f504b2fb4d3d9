"""Tables of boxes, tasks and winners for a terminal. Every cell is plain text, never markup."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fleet.control.reader import Explorers, HoldView, TaskView, WinnerView
from fleet.core.text import (
    date_text,
    gain_text,
    heading,
    interval_text,
    printable,
    suspect_text,
    time_text,
    value_text,
)
from fleet.core.version import VERSION
from fleet.field.records import Presence, Progress
from tuner.core.config import label_of
from tuner.core.failures import Cause
from tuner.task.roofline import Roof

SHORT_ID = 8

_STYLES = {
    "searching": "green",
    "gating": "cyan",
    "idle": "dim",
    "waiting": "dim",
    "standing down": "yellow",
    "paused": "yellow",
    "cancelled": "dim",
    "warning": "yellow",
    "lost": "red",
    "done": "cyan",
    "failed": "red",
    "faster": "bold green",
    "tied": "yellow",
    "ok": "green",
    "holds": "green",
    "elsewhere": "dim",
    "contended": "yellow",
}

Cell = str | Text


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def state(word: str) -> Text:
    return plain(word, _STYLES.get(word, "red"))


def table(headers: str, rows: Iterable[Sequence[Cell]]) -> Table:
    """A table with comma-separated headers. `>` aligns a column right, and `~` lets it wrap."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers.split(","):
        grid.add_column(
            header.strip("~>"),
            justify="right" if ">" in header else "left",
            no_wrap="~" not in header,
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    return grid


def details_table(rows: Iterable[Sequence[Cell]]) -> Table:
    """Two columns of names and values, with no header."""
    grid = table(",~", rows)
    grid.show_header = False
    return grid


def best_text(search: Progress) -> str:
    best = search.best
    time = value_text(best) if best and best.objective else time_text(search.fastest_ms)
    return f"{time} ({gain_text(search.gain)})" if search.gain else time


def roof_cell(roof: Roof | None) -> Text:
    if roof is None:
        return plain("-")
    return plain(f"{roof.share:.0%}!", "yellow") if roof.suspect else plain(f"{roof.share:.0%}")


def with_notes(grid: Table, notes: Iterable[str]) -> RenderableType:
    return Group(grid, *(plain(note, "yellow") for note in notes))


def boxes_table(boxes: Sequence[Presence]) -> RenderableType:
    rows = (
        (
            plain(box.box, "bold"),
            f"{box.device} ({box.selector})",
            state(box.state),
            "?" if box.occupancy is None else f" {box.occupancy:4.0%}",
            box.task or "-",
            label_of(box.basin or {}) or "-",
            f"{box.tried}/{box.total}" if box.task else "-",
        )
        for box in boxes
    )
    notes = [f"{box.box}: {box.detail}" for box in boxes if box.detail]
    notes += [f"{box.box}: its clock is throttled." for box in boxes if box.throttled]
    if len(versions := sorted({box.fleet or VERSION for box in boxes} | {VERSION})) > 1:
        notes.append(f"Fleet {' and '.join(versions)} are both in use. `fleet doctor` says where.")
    return with_notes(table("~Box,~Device,State,>Busy,~Task,~Basin,>Tried", rows), notes)


def explorers_table(basins: Iterable[Explorers]) -> Table:
    rows = ((each.task, label_of(each.basin), str(each.explorers)) for each in basins)
    return table("~Task,~Basin,>Explorers", rows)


def choices_table(boxes: Iterable[Presence]) -> Table:
    """Each box's choice of search and basin, followed by the alternatives that it passed over."""

    def share(term: float) -> str:
        return "banned" if math.isinf(term) else f"{term:.2%}" if term < 10 else "over 999%"

    rows = (
        [
            plain(box.box if at == 0 else "", "bold"),
            *(
                plain(cell, "dim" if at else "")
                for cell in (
                    "passed over" if at else "chose",
                    f"{choice.task} {label_of(choice.shape)}",
                    label_of(choice.basin or {}) or "-",
                    *map(share, (choice.value, choice.congestion, choice.switching)),
                    f"urgency {choice.urgency:.2g}x" if abs(choice.urgency - 1) > 0.05 else "",
                )
            ),
        ]
        for box in boxes
        for at, choice in enumerate(box.choices)
    )
    return table("~Box,,~Search,~Basin,>Value,>Congestion,>Switching,~", rows)


def holds_table(holds: Iterable[HoldView]) -> Table:
    rows = (
        (
            plain(each.holder.resource, "bold"),
            each.holder.owner,
            date_text(each.holder.at),
            ", ".join(ticket.owner for ticket in each.waiting) or "-",
        )
        for each in holds
    )
    return table("~Resource,~Held by,Asked at,~Waiting", rows)


def tasks_table(tasks: Sequence[TaskView]) -> RenderableType:
    def row(task: TaskView, search: Progress) -> list[Cell]:
        return [
            plain(search.subject.task, "bold"),
            label_of(search.subject.shape),
            search.subject.where,
            state(task.state_of(search)),
            f" {search.tried}/{search.total}",
            str(search.failed),
            best_text(search),
        ]

    rows: list[list[Cell]] = []
    for task in tasks:
        name, begun = plain(task.submission.name, "bold"), [s.subject.shape for s in task.searches]
        rows += (row(task, search) for search in task.searches)
        rows += (
            [name, label_of(shape), "-", state(task.unfinished()), "-", "-", "-"]
            for shape in task.submission.shapes
            if shape not in begun
        )
    notes = {
        f"{search.subject.task} on {search.subject.where}: {search.failure.detail}": None
        for task in tasks
        for search in task.searches
        if search.failure
    }
    notes |= {
        f"{box} skips {task.submission.name}: {why}.": None
        for task in tasks
        for box, why in task.skipped.items()
    }
    ranked = (task.submission for task in tasks if task.submission.priority)
    notes |= {f"{each.name} has priority {each.priority}.": None for each in ranked}
    return with_notes(table("~Task,~Shape,~Device,State,>Tried,>Failed,>Best", rows), notes)


def winners_table(views: Sequence[WinnerView], columns: int) -> RenderableType:
    """A row for each winner. On a narrow screen, the configs go below the table."""
    rows: list[list[Cell]] = []
    below: list[Text] = []
    notes: list[str] = []
    has_roofline = any(view.roof for view in views)
    config_width = max(len(label_of(view.record.winner.config)) for view in views)
    wide = columns >= (110 if has_roofline else 100) + config_width
    for view in views:
        subject, winner = view.record.subject, view.record.winner
        shape, config = label_of(subject.shape), label_of(winner.config)
        where = " ".join(filter(None, [subject.task, shape, "on", subject.where]))
        speedup = plain(gain_text(winner.speedup), "bold")
        if (interval := interval_text(winner.interval)) and columns >= 100:
            speedup.append(f" ({interval})", "not bold dim")
        gflops = "-" if view.gflops is None else f"{view.gflops:.1f}"
        roof = [roof_cell(view.roof)] if has_roofline else []
        figures: list[Cell] = [value_text(winner), gflops, *roof, speedup, state(winner.verdict)]
        rows.append([plain(subject.task, "bold"), shape, subject.where, *figures])
        if wide:
            rows[-1].append(config)
        else:
            below.append(
                plain(f"{where if len(views) > 1 else 'Config'}: ", "dim")
                + plain(config, "not dim")
            )
        contended = "the gate was contended, and a later run repeats it" if winner.contended else ""
        remarks = winner.note, contended, suspect_text(view.roof), winner.oracle.caveat
        notes += [f"{where}: {remark}." for remark in remarks if remark]
    figure = heading(view.record.winner for view in views)
    gain = "Speed-up" if figure == "Time" else "Gain"
    headers = f"~Task,~Shape,~Device,>{figure},>GFLOP/s" + (",>Roofline" if has_roofline else "")
    headers += f",>{gain},Verdict" + (",Config" if wide else "")
    return Group(table(headers, rows), *below, *(plain(note, "yellow") for note in notes))


def census_table(census: Iterable[Cause]) -> Table:
    """The rejected configs by cause, with samples."""
    rows: list[list[Cell]] = []
    for cause in census:
        head: list[Cell] = [str(cause.count), state(cause.status), cause.cause]
        for sample in cause.samples:
            rows.append([*head, f"{label_of(sample.config)}: {sample.detail}"])
            head = ["", "", ""]
    return table(">Rejected,Status,~Cause,~Such as", rows)


def strategies_table(documents: Iterable[dict[str, Any]]) -> Table:
    rows: list[list[Cell]] = []
    for each in documents:
        name = f"{each['name']} (default)" if each["default"] else each["name"]
        rows.append([plain(name, "bold"), each["summary"]])
        for setting in each["settings"]:
            assignment = label_of({setting["name"]: setting["default"]})
            rows.append([plain(f"  {assignment}", "cyan"), plain(setting["description"], "dim")])
    return table("Strategy,What it does~", rows)
