"""The Workload view: its time on each device, where its agents are, and its shapes."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from fleet.core.text import duration_text, gain_text, names_text, time_text
from fleet.field.records import Presence
from fleet.results.workload import WORKING
from fleet.results.workload_text import calls_text, saving_text, small_share_text
from tui.data.frames import Frame
from tui.data.scopes import Scope, ShapeResult, find, scope_key
from tui.data.workloads import DeviceRow, Workload
from tui.draw import glyphs
from tui.draw.chart import plot
from tui.draw.lines import Line, Span, Text, beside, hint, labelled, line_of, panel
from tui.draw.palette import SERIES
from tui.draw.table import Column, Table
from tui.state import ScreenState, shape_column, task_column
from tui.views import explorers
from tuner.core.config import label_of
from tuner.core.trial import Verdict

WIDE = 130
TALL = 28
MIN_CHART = 6
AXIS = 6
SORTS: dict[str, Callable[[ShapeResult], float]] = {
    "Share": lambda each: -(each.time_ms or 0),
    "To gain": lambda each: -(each.expected_gain_ms or 0),
    "Gain": lambda each: -each.first_ms / each.time_ms if each.time_ms else 0,
    "Tried": lambda each: -each.tried,
    "Shape": lambda each: 0,
}


def draw(state: ScreenState, frame: Frame, width: int, height: int) -> list[Line]:
    if (workload := state.workload) is None:
        state.cursors["shapes"].item = state.cursors["agents"].item = None
        none = hint("No run has several shapes. Add one: ", "fleet submit gemm --workload FILE")
        return panel("Workload", none, width, height, focused=True)
    devices, agents = workload.devices, explorers.agents_of(frame, workload)
    working = [box for box in agents if box.state in WORKING]
    tall = height >= TALL
    listed = min(len(devices), height // (9 if tall else 7))
    top_height = 3 + listed + (max(MIN_CHART, height // 6) if tall else 0)
    most_agents = height // 9 if tall else max(1, height // 4 - listed)
    agents_height = 2 + listed + (1 + min(len(agents), most_agents) if agents else 0)
    if tall:  # The curve gets the room that a few shapes leave.
        spare = height - agents_height - 3 - len(workload.scopes)
        top_height = max(top_height, min(spare, height // 2))
    side = width - max(84, width * 11 // 20) if width >= WIDE and tall else 0
    cursor = state.cursors["devices"]
    cursor.update(keys := [each.summary.where for each in devices], listed)
    device = devices[cursor.index]
    agents.sort(key=lambda box: box.device != device.summary.device)

    order = state.shape_sort, state.filters["workload"]
    scopes, scope_keys = state.cached(
        "shapes", [device, *order], partial(_ordered, workload, device, *order)
    )
    matched = f"{len(scopes):,} of " if len(scopes) < len(workload.scopes) else ""
    title = line_of(Span(f"{matched}{len(workload.scopes):,} shapes", "title"))
    title += [Span(" on ", "muted"), Span(device.summary.where, "title")] if keys[0] else []
    table = _shapes(state, frame, workload, device, working, width)
    size = width, height - top_height - agents_height
    shapes = state.table_panel("shapes", title, table, scopes, scope_keys, size, follows=True)

    chosen: Scope | None = state.cursors["shapes"].item
    devices_height = 3 + listed
    title = line_of(
        "Workload ",
        Span(
            names_text([frame.short_names.get(name, name) for name in workload.tasks]),
            "title accent",
        ),
    )
    if others := len(frame.totals.workloads) - 1:
        title.append(Span(f"  {others:,} more: press t", "muted"))
    table_of_devices = _devices(device, devices, width - side, with_curve=not tall)
    size = width - side, devices_height
    top = state.table_panel("devices", title, table_of_devices, devices, keys, size)
    if side:
        top += _details(
            chosen and frame.scopes.get(chosen.key),
            device,
            width - side,
            top_height - devices_height,
        )
        top = beside(top, _chart(workload, device, side, top_height))
    elif tall:
        top += _chart(workload, device, width, top_height - devices_height)

    shown = devices[cursor.top : cursor.top + listed]
    names = [glyphs.short_device(each.summary.where) for each in shown]
    margin = 1 + min(width // 6, max(map(len, names)))
    make = partial(explorers.map_of, scopes, shown, width - 4 - margin)
    marks = state.cached("map", [scopes, cursor.top, listed, width], make)
    above = explorers.draw_map(state, marks, shown, working, margin)
    title = line_of("Explorers  ", explorers.LEGEND)
    return (
        top
        + state.table_panel(
            "agents",
            [title[0]._replace(style="title"), *title[1:]],
            explorers.table_of(frame, workload, width < WIDE),
            agents,
            [box.box for box in agents],
            (width, agents_height),
            above=above,
        )
        + shapes
    )


def _ordered(
    workload: Workload, device: DeviceRow, sort: str, text: str
) -> tuple[list[Scope], list[str]]:
    key, results = SORTS[sort], device.results
    scopes = sorted(find(workload.scopes, text), key=lambda scope: key(results[scope.key]))
    return scopes, [scope.key for scope in scopes]


def _before(first_ms: float, is_measured: bool) -> str:
    return ("" if is_measured else "~") + time_text(first_ms) if first_ms else "-"


def _devices(
    chosen: DeviceRow, devices: list[DeviceRow], width: int, with_curve: bool
) -> Table[DeviceRow]:
    def name(row: DeviceRow) -> Text:
        text = glyphs.short_device(row.summary.where) or "none yet"
        if len(devices) == 1:
            return Span(text, "bold")
        style = f"series{devices.index(row) % SERIES}"
        return Span(f"▸ {text}", f"bold {style}") if row is chosen else Span(f"  {text}", style)

    def is_gated(row: DeviceRow) -> bool:
        return len(row.summary.won) == len(row.summary.timed)

    def gain(row: DeviceRow) -> Text:
        now_ms, mark = row.summary.time_ms, "" if is_gated(row) else "~"
        return Span(mark + gain_text(row.first_ms / now_ms), "bold good") if now_ms else ""

    def curve(row: DeviceRow) -> Text:
        if not (with_curve and row.first_ms):
            return ""
        room = max(8, min(40, width - 72))
        return plot([(row.curve, "good")], min(row.curve), max(row.curve), room, 1)[0]

    def timed(row: DeviceRow) -> Text:
        count, shapes = len(row.summary.timed), len(row.results)
        return Span(f"{count:,}/{shapes:,}", "warn") if count < shapes else " "

    def progress(row: DeviceRow) -> Text:
        own = row.summary.progress
        if own.state != "searching":
            return glyphs.state(own.state)
        left = f" {duration_text(own.left_s)}" if own.left_s else ""
        return line_of(f"{math.floor(100 * own.fraction)}%", Span(left, "muted"))

    def to_gain(row: DeviceRow) -> Text:
        return small_share_text(row.summary.share_of(row.summary.expected_gain_ms))

    def tried(row: DeviceRow) -> Text:
        return f"{row.summary.progress.tried:,}"

    is_partial = len(chosen.summary.timed) < len(chosen.results)
    columns: list[Column[DeviceRow]] = [
        Column("Device", name, min_width=10),
        Column("Before", lambda r: _before(r.first_ms, is_gated(r)), right=True),
        Column("", curve, drop_order=1),
        Column("Now", lambda r: time_text(r.summary.time_ms), "bold", right=True),
        Column("Gain", gain, right=True),
        Column("To gain", to_gain, drop_order=3, right=True),
        Column("Tried", tried, drop_order=4, right=True),
        Column("Progress", progress, drop_order=2),
        Column("", lambda r: "under load" if r.under_load else "", "warn", drop_order=3),
    ]
    more: list[Column[DeviceRow]] = [Column("Timed", timed, drop_order=2, right=True)]
    return Table(columns + more if is_partial else columns)


def _chart(workload: Workload, chosen: DeviceRow, width: int, height: int) -> list[Line]:
    """Each device's time as a share of its own time before, so that one axis serves them all."""
    title, rows = "Time, as a share of before", height - 3
    timed = [(at, row) for at, row in enumerate(workload.devices) if row.first_ms]
    timed = [(at, row) for at, row in timed if at < SERIES or row is chosen]
    if not timed or rows < 1:
        return panel(title, hint("No shape has a time yet."), width, height)
    styles = {row: f"series{at % SERIES}" for at, row in timed}
    curves = [
        ([each / row.first_ms for each in row.curve], styles[row])
        for row in sorted(styles, key=lambda row: row is chosen)
    ]
    low = min(0.95, math.floor(20 * min(values[-1] for values, _ in curves)) / 20)
    room, lines = width - 4 - AXIS, []
    for at, line in enumerate(plot(curves, low, 1, room, rows)):
        label = f"{1 if at == 0 else low:4.0%} ┤" if at in (0, rows - 1) else "     │"
        lines.append([Span(label, "muted"), *line])
    start, end = workload.span
    if start:
        form = "%H:%M" if end - start > 600 else "%H:%M:%S"
        first, last = (time.strftime(form, time.localtime(each)) for each in workload.span)
        middle = duration_text(end - start).center(room - 2 * len(first))
        lines.append([Span(" " * AXIS + first + middle + last, "muted")])
    legend = line_of(
        *(Span(f" ━ {glyphs.short_device(row.summary.where)}", styles[row]) for row in styles)
    )
    return panel(title, lines, width, height, legend)


def _details(scope: Scope | None, device: DeviceRow, width: int, height: int) -> list[Line]:
    if scope is None:
        return panel("Shape", [], width, height)
    result, facts = device.latest(scope), dict[str, str | Span]()
    if result.winner:
        facts["Winner"] = glyphs.knobs(result.winner.config)
    elif result.search and result.search.failure:
        facts["Failed"] = Span(result.search.failure.detail, "bad")
    elif result.search and result.search.best:
        facts["So far"] = glyphs.knobs(result.search.best.config)
    if result.time_ms:
        before, now = result.first_ms / result.calls, result.time_ms / result.calls
        facts["One call"] = f"{_before(before, bool(result.winner))} before, {time_text(now)} now"
    if dispatch := device.dispatches.get(scope.task):
        served = dispatch.serving(scope.shape)
        text = (
            f"#{served[0]} {glyphs.knobs(served[1])}" if served else "none of its configs is legal"
        )
        facts["Dispatch"] = text + (" (outdated)" if dispatch.outdated else "")
    else:
        facts["Dispatch"] = Span(f"none yet: fleet dispatch {scope.task} --to FILE", "muted")
    lines = labelled(facts.items(), width - 4)
    configs = [each.config for each in dispatch.chooser.rule.variants] if dispatch else []
    if configs[1:] and len(lines) + len(configs) + 4 <= height:
        lines += [[], [Span("Where the dispatch's configs differ", "muted")]]
        for at, config in enumerate(configs):
            own = {k: v for k, v in config.items() if any(c.get(k) != v for c in configs)}
            lines.append(line_of(_number(at), " ", glyphs.knobs(own, width - 8)))
    return panel(f"{scope.task} {label_of(scope.shape)}", lines, width, height)


def _number(config: int) -> Span:
    return Span(f"#{config}", f"bold series{config % SERIES}")


def _shapes(
    state: ScreenState,
    frame: Frame,
    workload: Workload,
    device: DeviceRow,
    agents: Sequence[Presence],
    width: int,
) -> Table[Scope]:
    def latest(scope: Scope) -> ShapeResult:
        return device.latest(frame.scopes.get(scope.key, scope))

    here = (box for box in agents if box.device == device.summary.device)
    counts = Counter(scope_key(box.task, box.shape) for box in here)

    def share(scope: Scope) -> Text:
        own = device.summary.share_of(device.results[scope.key].time_ms)
        room = max(0, min(12, (width - 90) // 5))
        bar = glyphs.bar(own or 0, room, "accent") if room else ""
        return line_of(small_share_text(own).rjust(4), " " if room else "", bar)

    def before(scope: Scope) -> Text:
        return _before(latest(scope).first_ms, bool(latest(scope).winner))

    def gain(scope: Scope) -> Text:
        result = latest(scope)
        if result.winner:
            tied = result.winner.verdict is Verdict.TIED
            return Span("tied", "warn") if tied else Span(gain_text(result.winner.speedup), "good")
        if result.result == "failed":
            return Span("failed", "bad")
        return "~" + gain_text(result.first_ms / result.time_ms) if result.time_ms else "-"

    def tried(scope: Scope) -> Text:
        agents = "●" * min(2, counts[scope.key])
        return [Span(agents.ljust(2), "explorer"), Span(f"{latest(scope).tried:3,}")]

    def served(scope: Scope) -> Text:
        if (dispatch := device.dispatches.get(scope.task)) is None:
            return ""
        if (found := dispatch.serving(scope.shape)) is None:
            return Span("none", "bad")
        if dispatch.outdated:
            return Span(f"#{found[0]} (old)", "muted")
        return _number(found[0])

    def config(scope: Scope, brief: bool = False) -> Text:
        result = latest(scope)
        best = result.winner or (result.search and result.search.best)
        text = glyphs.knobs(best.config, 0 if brief else math.inf) if best else ""
        return Span(text, "" if result.winner else "muted")

    def sortable(column: Column[Scope]) -> Column[Scope]:
        if (name := column.title) not in SORTS:
            return column
        if name == state.shape_sort:
            column = replace(column, title=f"{name} ▾", drop_order=0)
        return replace(column, click=partial(state.sort_shapes, name))

    columns: list[Column[Scope]] = [
        task_column(frame, lambda s: s.task if workload.tasks[1:] else ""),
        shape_column(lambda scope: scope, workload.scopes),
        Column("Calls", lambda s: calls_text(s.calls), "muted", drop_order=4, right=True),
        Column("Share", share),
        Column("Before", before, drop_order=3, right=True),
        Column("Now", lambda s: time_text(latest(s).time_ms), drop_order=2, right=True),
        Column("Gain", gain, right=True),
        Column("To gain", lambda s: saving_text(latest(s).expected_gain_ms), right=True),
        Column("Tried", tried, drop_order=1, right=True),
        Column("Dispatch", served, drop_order=1),
        Column(
            "Best config", config, drop_order=5, min_width=24, brief=partial(config, brief=True)
        ),
    ]
    return Table(list(map(sortable, columns)))
