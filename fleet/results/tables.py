"""Tables of the field's contents, for a terminal. Every cell is plain text, never markup."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fleet.control.bans.scope import scope_text
from fleet.control.bans.store import suggested
from fleet.control.reader import Explorers, HoldView, TaskView, WinnerView
from fleet.core.text import (
    date_text,
    gain_text,
    heading,
    interval_text,
    printable,
    size_text,
    suspect_text,
    time_text,
    value_text,
)
from fleet.core.version import VERSION
from fleet.field.records import (
    Ban,
    BanChange,
    Decision,
    PeaksRecord,
    Presence,
    Progress,
    Release,
    ReleasedWinner,
    Subject,
)
from fleet.results.long_table import LongTable
from tuner.backends.base import Device
from tuner.core.config import key_of, label_of
from tuner.core.failures import Cause
from tuner.search.hints import Hint
from tuner.task.roofline import Roof

if TYPE_CHECKING:  # A listing must not wait for these imports.
    from fleet.agent.probes import Load
    from fleet.control.releases import Difference

SHORT_ID = 8
MAX_ROWS = 10
"""The most shapes that a summary lists one by one."""
MAX_NOTES = 5
LONG = 500
"""The most rows that are fitted to the terminal's width."""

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
    rows = list(rows)
    grid = (LongTable if len(rows) > LONG else Table)(box=None, pad_edge=False, header_style="bold")
    for header in headers.split(","):
        grid.add_column(
            header.strip("~>"),
            justify="right" if ">" in header else "left",
            no_wrap="~" not in header,
            overflow="fold",
        )
    if isinstance(grid, LongTable):
        grid.lines = rows
        return grid
    for row in rows:
        grid.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    return grid


def details_table(rows: Iterable[Sequence[Cell]]) -> Table:
    """Two columns of names and values, with no header."""
    grid = table(",~", rows)
    grid.show_header = False
    return grid


def subject_cells(subject: Subject) -> list[Cell]:
    return [plain(subject.task, "bold"), label_of(subject.shape), subject.where]


def subject_title(subject: Subject) -> str:
    return " ".join(filter(None, [subject.task, label_of(subject.shape), "on", subject.where]))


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

    def row(box: Presence, at: int, choice: Decision) -> list[Cell]:
        cells = ["passed over" if at else "chose", f"{choice.task} {label_of(choice.shape)}"]
        cells.append(label_of(choice.basin or {}) or "-")
        cells += map(share, (choice.value, choice.congestion, choice.switching))
        cells.append(f"urgency {choice.urgency:.2g}x" if abs(choice.urgency - 1) > 0.05 else "")
        name = plain("" if at else box.box, "bold")
        return [name, *(plain(cell, "dim" if at else "") for cell in cells)]

    rows = (row(box, at, choice) for box in boxes for at, choice in enumerate(box.choices))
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


def abridged(lines: Iterable[str], rest: str) -> list[str]:
    """The first few distinct lines, and one that counts the others. `rest` follows the count."""
    distinct = list(dict.fromkeys(lines))
    if len(distinct) <= MAX_NOTES + 1:
        return distinct
    return [*distinct[:MAX_NOTES], f"And {len(distinct) - MAX_NOTES:,} more {rest}"]


def _task_rows(task: TaskView) -> list[list[Cell]]:
    """A row for each shape and device or, if there are many shapes, for each device."""
    submission, name = task.submission, plain(task.submission.name, "bold")
    rows: list[list[Cell]] = []
    if len(submission.shapes) > MAX_ROWS:
        shapes, by_device = f"{len(submission.shapes):,} shapes", defaultdict(list)
        for search in task.searches:
            by_device[search.subject.where].append(search)
        for where, searches in sorted(by_device.items()):
            active = {searches[0].subject.device} & set(task.active_devices)
            word = TaskView(submission, searches, active).state
            tried, failed = sum(s.tried for s in searches), sum(s.failed for s in searches)
            rows.append([name, shapes, where, state(word), f"{tried:,}", f"{failed:,}", "-"])
        return rows or [[name, shapes, "-", state(task.state), "-", "-", "-"]]
    for search in task.searches:
        has_budget = submission.total is None or len(submission.shapes) == 1
        count = f" {search.tried}" + (f"/{search.total}" if has_budget else "")
        counts = count, str(search.failed), best_text(search)
        rows.append([*subject_cells(search.subject), state(task.state_of(search)), *counts])
    begun = [search.subject.shape for search in task.searches]
    return rows + [
        [name, label_of(shape), "-", state(task.unfinished()), "-", "-", "-"]
        for shape in submission.shapes
        if shape not in begun
    ]


def tasks_table(tasks: Sequence[TaskView]) -> RenderableType:
    rows = [row for task in tasks for row in _task_rows(task)]
    notes = []
    for task in tasks:
        failures = ((s.subject, s.failure) for s in task.searches if s.failure)
        lines = (f"{on.task} on {on.where}: {failure.detail}" for on, failure in failures)
        notes += abridged(lines, "failures, which --json lists.")
    for task in tasks:
        notes += [
            f"{box} skips {task.submission.name}: {why}." for box, why in task.skipped.items()
        ]
    ranked = (task.submission for task in tasks if task.submission.priority)
    notes += [f"{each.name} has priority {each.priority}." for each in ranked]
    grid = table("~Task,~Shape,~Device,State,>Tried,>Failed,>Best", rows)
    return with_notes(grid, dict.fromkeys(notes))


def remarks_on(view: WinnerView) -> list[str]:
    winner = view.winner
    repeats = "`--retry contended`" if winner.admitted else "a later run"
    contended = f"the gate was contended: it ran under load, and {repeats} repeats it"
    contended = contended if winner.under_load else ""
    remarks = winner.note, contended, suspect_text(view.roof), winner.oracle.caveat
    return list(filter(None, remarks))


def winners_table(views: Sequence[WinnerView], columns: int) -> RenderableType:
    """A row for each winner. On a narrow screen, the configs go below the table."""
    rows: list[list[Cell]] = []
    below: list[Text] = []
    shared = [text for text in remarks_on(views[0]) if all(text in remarks_on(v) for v in views)]
    shared = shared if len(views) > 2 else []
    notes = [f"All {len(views):,} winners: {remark}." for remark in shared]
    has_roofline = any(view.roof for view in views)
    config_width = max(len(label_of(view.winner.config)) for view in views)
    wide = columns >= (110 if has_roofline else 100) + config_width
    for view in views:
        winner, where = view.winner, subject_title(view.subject)
        config = label_of(winner.config)
        speedup = plain(gain_text(winner.speedup), "bold")
        if (interval := interval_text(winner.interval)) and columns >= 100:
            speedup.append(f" ({interval})", "not bold dim")
        gflops = "-" if view.gflops is None else f"{view.gflops:.1f}"
        roof = [roof_cell(view.roof)] if has_roofline else []
        figures: list[Cell] = [value_text(winner), gflops, *roof, speedup, state(winner.verdict)]
        rows.append([*subject_cells(view.subject), *figures])
        if wide:
            rows[-1].append(config)
        else:
            label = where if len(views) > 1 else "Config"
            below.append(plain(f"{label}: ", "dim") + plain(config, "not dim"))
        notes += [f"{where}: {remark}." for remark in remarks_on(view) if remark not in shared]
    figure = heading(view.winner for view in views)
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


def bans_table(bans: Sequence[Ban], stale_ids: set[str]) -> Table:
    rows = (
        [*_ban_row(ban, ban.changes[-1]), plain("stale" if ban.id in stale_ids else "", "yellow")]
        for ban in bans
    )
    return table("Id,~Where,~Scope,~Reason,~Author,~When,", rows)


def change_word(ban: Ban, at: int) -> str:
    """What the ban's change at this index did."""
    is_new = at == 0 or ban.changes[at - 1].lifted
    return "lifted" if ban.changes[at].lifted else "added" if is_new else "changed"


def history_table(changes: Sequence[tuple[Ban, int]]) -> Table:
    """A row for each ban with the index of one of its changes."""
    rows = ([change_word(ban, at), *_ban_row(ban, ban.changes[at])] for ban, at in changes)
    return table("What,Id,~Where,~Scope,~Reason,~Author,~When", rows)


def _ban_row(ban: Ban, change: BanChange) -> list[Cell]:
    text = change.text
    where = plain(text.where, "bold")
    return [ban.id, where, scope_text(text), text.reason, change.author, date_text(change.at)]


def suggested_ban_text(subject: Subject, hint: Hint) -> str:
    """A suggested ban with its evidence, and the command that accepts it."""
    shape = ["--shape", label_of(subject.shape).replace(" ", ",")] if subject.shape else []
    reason = suggested(subject, hint).reason
    scope = ["--task", subject.task, "--device", subject.device, *shape]
    safe_in_double_quotes = "'" in hint.where and not set('"$`!\\') & set(hint.where)
    rule = f'"{hint.where}"' if safe_in_double_quotes else shlex.quote(hint.where)
    command = f"fleet bans add {rule} {shlex.join([*scope, '--reason', reason])}"
    return f"Where {hint.where}, {reason}. To ban that: {command}"


def devices_table(devices: list[list[Device]], loads: "list[Load]") -> Table:
    def shown(value: float | None, form: str) -> str:
        return "?" if value is None else form.format(value)

    def row(routes: list[Device], load: "Load") -> list[Cell]:
        device = routes[0]
        kind = "software, on the CPU" if device.software else device.arch.partition(":")[0]
        return [
            plain(" ".join(dict.fromkeys(route.selector for route in routes)), "bold"),
            device.name if kind in ("", device.name) else f"{device.name} ({kind})",
            size_text(device),
            shown(load.busy, "{:.0%}"),
            shown(load.memory, "{:.0%}"),
            shown(load.temperature_c, "{:.0f} °C"),
            shown(load.power_w, "{:.0f} W"),
            shown(load.clock_mhz, "{:.0f} MHz") + (", throttled" if load.throttled else ""),
        ]

    return table(
        "--device,~Device,~Size,>Busy,>Memory,>Heat,>Power,>Clock", map(row, devices, loads)
    )


def _typed_rates(record: PeaksRecord) -> list[str]:
    return [f"{name} {rate:,.1f}" for name, rate in record.peaks.by_type.items()]


def peaks_table(records: Sequence[PeaksRecord]) -> Table:
    rows = (
        [
            record.device,
            record.backend,
            str(record.cores or "-"),
            "\n".join([f"{record.peaks.gflops:,.1f}", *_typed_rates(record)]),
            f"{record.peaks.gbytes_per_s:,.1f}",
            f"{'measured' if record.peaks.measured else 'set'} {date_text(record.at)}",
        ]
        for record in records
    )
    return table("~Device,Backend,>Cores,>GFLOP/s,>GB/s,From", rows)


def releases_table(found: Sequence[Release]) -> Table:
    rows = ((str(r.version), date_text(r.at), r.author, str(len(r.winners)), r.note) for r in found)
    return table(">Release,When,~Author,>Winners,~Note", rows)


def differences_table(found: "list[Difference]") -> Table:
    def figures(side: ReleasedWinner | None) -> str:
        winner = side and side.winner
        return f"{value_text(winner)} ({gain_text(winner.speedup)})" if winner else "-"

    def knobs(each: "Difference") -> str:
        if each.before is None or each.after is None:
            return label_of(each.latest.winner.config)
        old, new = each.before.winner.config, each.after.winner.config
        return ", ".join(
            f"{label_of({name: old.get(name, '-')})} to {label_of({'': new.get(name, '-')})[1:]}"
            for name in old | new
            if key_of(old.get(name)) != key_of(new.get(name))
        )

    rows = []
    for each in found:
        change = each.change.value, figures(each.before), figures(each.after), knobs(each)
        rows.append([*subject_cells(each.latest.subject), *change])
    return table("~Task,~Shape,~Device,Change,>Before,>After,~Knobs", rows)
