"""Where a workload's agents are, on a map of shapes by devices, and why they are there."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from fleet.control.dispatches import STRATEGY as DISPATCH
from fleet.field.records import Decision, Presence
from fleet.results.workload import WORKING
from tui.data.events import PROBLEM_STATES
from tui.data.frames import Frame
from tui.data.scopes import Scope, scope_key
from tui.data.workloads import DeviceRow, Workload
from tui.draw import glyphs
from tui.draw.lines import Line, Span, Text, fitted, line_of
from tui.draw.table import Column, Table
from tui.state import ScreenState, shape_column, task_column

MAX_CELL = 6
MAX_RATIO = 100
CLOSE_RATIO = 1.05
# Expected gains, as shares of the device's greatest.
_STEPS = 0.01, 0.04, 0.12, 0.3, 0.65
LEGEND = line_of(
    [Span(mark, f"ink{level}") for level, mark in enumerate(glyphs.RISING)],
    Span(" to gain  ", "muted"),
    Span("●", "explorer"),
    Span(" agent  ✓ done  · untried", "muted"),
)


@dataclass(frozen=True)
class ShapeMap:
    """Column `n` has the shapes from `edges[n]` on. `marks` has a row for each device."""

    edges: list[int]
    step: int
    places: dict[str, int]
    marks: list[list[Span]]

    def column_of(self, index: int) -> int:
        return bisect_right(self.edges, index) - 1


def agents_of(frame: Frame, workload: Workload) -> list[Presence]:
    """Those at work on it, and then those that a problem keeps from it."""
    working = [box for box in frame.boxes if box.state in WORKING and box.task in workload.tasks]
    if all(each.summary.progress.fraction == 1 for each in workload.devices):
        return working
    held_up = (box for box in frame.boxes if box.state in PROBLEM_STATES)
    return working + [box for box in held_up if box.task in (*workload.tasks, None)]


def edges_of(shapes: int, columns: int) -> list[int]:
    """The first shapes get a column each. If all cannot, later columns hold more and more."""
    if shapes <= columns:
        return list(range(shapes + 1))
    half, rest = columns // 2, shapes - columns
    later = range(1, columns - half + 1)
    return [*range(half + 1), *(half + at + round(rest ** (at / len(later))) for at in later)]


def map_of(scopes: Sequence[Scope], devices: Sequence[DeviceRow], width: int) -> ShapeMap:
    edges, marks = edges_of(len(scopes), width), []
    for device in devices:
        results = [device.results[scope.key] for scope in scopes]
        groups = [results[start:end] for start, end in pairwise(edges)]
        gains = [max([each.expected_gain_ms or 0 for each in group]) for group in groups]
        most, row = max(gains, default=0) or 1, []
        for group, gain in zip(groups, gains, strict=True):
            level = bisect_right(_STEPS, gain / most)
            if all(each.result for each in group):
                won = all(each.winner for each in group)
                row.append(Span("✓", "muted") if won else Span("✗", "bad"))
            elif gain or any(each.tried for each in group):
                row.append(Span(glyphs.RISING[level], f"ink{level}"))
            else:
                row.append(Span("·", "edge"))
        marks.append(row)
    step = max(1, min(MAX_CELL, width // max(1, len(scopes))))
    return ShapeMap(edges, step, {scope.key: at for at, scope in enumerate(scopes)}, marks)


def draw_map(
    state: ScreenState,
    shapes: ShapeMap,
    devices: Sequence[DeviceRow],
    agents: Sequence[Presence],
    margin: int,
) -> list[Line]:
    """A row for each device. The selected shape's column is highlighted."""
    places = ((box.device, shapes.places.get(scope_key(box.task, box.shape))) for box in agents)
    counts = Counter((device, shapes.column_of(at)) for device, at in places if at is not None)
    chosen, lines = shapes.column_of(state.cursors["shapes"].index), []
    room = max(1, shapes.step - 1)
    clicks = [partial(state.select, "shapes", edge) for edge in shapes.edges]
    for device, marks in zip(devices, shapes.marks, strict=True):
        name = Span(glyphs.short_device(device.summary.where), "muted")
        line = [*fitted(line_of(name), margin - 1), Span(" ")]
        for at, (text, style, _) in enumerate(marks):
            if count := counts.get((device.summary.device or "", at)):
                many = str(count) if count < 10 else "+"
                text, style = "●" * count if count <= room else many, "explorer"
            elif text in glyphs.RISING:
                text *= room
            style += " chosen" if at == chosen else ""
            line.append(Span(text.center(room).ljust(shapes.step), style, clicks[at]))
        lines.append(line)
    return lines


def why(box: Presence, frame: Frame, narrow: bool = False) -> str:
    """Why the agent took its shape, and not the most valuable of the others."""
    if box.strategy == DISPATCH:
        return "measures configs for a dispatch"
    if box.state == "gating":
        return "confirms its best config"
    own = [each for each in box.choices if (each.task, each.shape) == (box.task, box.shape)]
    if not own or (other := box.choices[-1]) in own:
        return "the only shape on offer"
    scope = frame.scopes.get(scope_key(other.task, other.shape))
    name = (scope.label.brief if narrow else scope.label.text) if scope else "another shape"
    name = (
        name
        if other.task == box.task
        else f"{frame.short_names.get(other.task, other.task)} {name}"
    )
    value = max(each.value for each in own)
    if other.value > value and (other.congestion or other.switching):
        worth = _ratio(other.value, value) if other.value > CLOSE_RATIO * value else "about"
        return f"{_cost_of(other)} {name}, worth {worth} as much"
    if value > CLOSE_RATIO * other.value:
        return f"pays most: {_ratio(value, other.value)} the next, {name}"
    return f"pays about as much as {name}"


def _cost_of(other: Decision) -> str:
    return "a twin is on" if other.congestion >= other.switching else "too slow to switch to"


def _ratio(more: float, less: float) -> str:
    if more >= MAX_RATIO * less:
        return f"over {MAX_RATIO}x"
    return f"{more / less:.{1 if more < 10 * less else 0}f}x"


def table_of(frame: Frame, workload: Workload, narrow: bool) -> Table[Presence]:
    def device(box: Presence) -> Text:
        return glyphs.short_device(box.device) if workload.devices[1:] else ""

    def name(box: Presence) -> Text:
        mark = Span("● ", "explorer") if box.state in WORKING else Span("  ")
        return [mark, Span(box.box, "bold")]

    def reason(box: Presence) -> Text:
        if box.state not in WORKING:
            return [glyphs.state(box.state), Span(f": {box.detail}" if box.detail else "")]
        reason = Span(why(box, frame, narrow), "accent" if box.state == "gating" else "")
        searches = scope.searches if (scope := frame.scope_of(box)) else []
        is_new = not any(each.tried for each in searches if each.subject.device == box.device)
        return [Span("untried; " if is_new and box.choices else "", "muted"), reason]

    columns: list[Column[Presence]] = [
        Column("Agent", name, min_width=12),
        Column("Device", device, "muted", drop_order=2, min_width=14),
        task_column(frame, lambda b: b.task if workload.tasks[1:] else "", drop_order=1),
        shape_column(frame.scope_of, workload.scopes),
        Column("Why", reason, min_width=44),
        Column("Basin", lambda b: glyphs.knobs(b.basin or {}, 30), "muted", drop_order=1),
    ]
    return Table(columns)
