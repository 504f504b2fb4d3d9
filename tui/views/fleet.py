"""The Fleet view: boxes, tasks, winners and events."""

import time

from fleet.core.text import counted, duration_text
from fleet.field.records import Presence
from tui.data.events import Event
from tui.data.frames import Frame
from tui.data.scopes import Scope
from tui.data.totals import TaskRow
from tui.draw import glyphs
from tui.draw.lines import Line, Span, Text, beside, fitted, hint, labelled, panel
from tui.draw.table import Column, Table
from tui.state import NO_TASKS, ScreenState, shape_column, task_column
from tui.views import winners
from tuner.core.config import label_of

WIDE = 140
HOT_C = 85
_KINDS = {
    "new winner": "good",
    "tie": "warn",
    "migration": "accent",
    "ban": "bad",
    "box lost": "bad",
    "box down": "warn",
    "box paused": "warn",
}


def draw(state: ScreenState, frame: Frame, width: int, height: int) -> list[Line]:
    boxes = state.matching(frame.boxes, lambda b: (b.box, b.device, b.state, b.task, b.detail))
    tasks = state.matching(frame.totals.tasks, lambda t: (t.submission.name, t.state))
    events = state.matching(frame.events, lambda each: (each.kind, each.text))
    tasks_height = 3 + max(1, min(len(tasks), height // 6))
    boxes_height = min(3 + max(1, len(boxes)), height - tasks_height - max(4, height // 4))
    won = frame.totals.winners.views
    winners_height = min(3 + len(won), (height - boxes_height - tasks_height) // 2)
    if not won or winners_height < min(8, 3 + len(won)):
        winners_height = 0
    rest = height - boxes_height - tasks_height - winners_height
    no_boxes = hint("No boxes. On each, run: ", "fleet agent --box NAME")
    table, keys = _boxes(frame, width), [box.box for box in boxes]
    lines = state.table_panel("boxes", "Boxes", table, boxes, keys, (width, boxes_height), no_boxes)
    keys, size = [task.submission.name for task in tasks], (width, tasks_height)
    empty = NO_TASKS if frame.ready else hint("Reading the results…")
    lines += state.table_panel("tasks", "Tasks", _tasks(frame, width), tasks, keys, size, empty)
    if winners_height:
        keys, size = frame.totals.winners.keys, (width, winners_height)
        lines += state.table_panel(
            "won", "Winners", winners.table_of(state, frame), won, keys, size
        )
    chosen: Presence | None = state.cursors["boxes"].item
    side = 2 * width // 5 if width >= WIDE and chosen else 0
    size, empty = (width - side, rest), hint("Nothing has happened yet.")
    feed = state.table_panel("events", "Events", _EVENTS, events, events, size, empty, follows=True)
    if chosen and side:
        return lines + beside(feed, panel(chosen.box, details(chosen, frame, side - 4), side, rest))
    return lines + feed


def details(box: Presence, frame: Frame, width: int) -> list[Line]:
    """Everything known about a box."""
    clock = f"{box.clock_mhz:.0f} MHz" if box.clock_mhz else ""
    foreign = f", of which {box.foreign:.0%} foreign" if box.foreign else ""
    left = f", {_left(box)} left" if _left(box) else ""
    facts: dict[str, str | Span | None] = {
        "State": glyphs.state(box.state),
        "Why": box.detail,
        "Device": f"{box.device} ({box.selector})",
        "Agent": f"pid {box.pid} on {box.host}" + (f", Fleet {box.fleet}" if box.fleet else ""),
        "Load": "" if box.occupancy is None else f"{box.occupancy:.0%}{foreign}",
        "Memory": "" if box.memory is None else f"{box.memory:.0%} in use",
        "Heat": "" if box.temperature_c is None else f"{box.temperature_c:.0f} °C",
        "Power": "" if box.power_w is None else f"{box.power_w:.0f} W",
        "Clock": ", ".join(filter(None, [clock, "throttled" if box.throttled else ""])),
        "Skips": "; ".join(f"{task}: {why}" for task, why in box.skips.items()),
        "Task": box.task and f"{box.task} {label_of(box.shape or {})}",
        "Strategy": box.strategy,
        "Progress": box.task and f"{box.tried:,} of {box.total:,}{left}",
        "Basin": label_of(box.basin or {}),
        "Trying": glyphs.knobs(box.config or {}),
    }
    lines = labelled(facts.items(), width)
    if loads := frame.loads.get(box.box):
        legend = [Span("▁▄█", "good"), Span(" ours   ", "muted")]
        legend += [Span("░▒▓", "warn"), Span(" other programs'", "muted")]
        lines += [[], glyphs.sparkline(loads, width), fitted(legend, width, right=True)]
    return lines


def _left(box: Presence) -> str:
    return "" if box.left_s is None else duration_text(box.left_s)


def _boxes(frame: Frame, width: int) -> Table[Presence]:
    spark, bar = max(6, min(40, (width - 90) // 5)), max(0, min(30, (width - 100) // 5))

    def load(box: Presence) -> Text:
        if not (samples := frame.loads.get(box.box)):
            return ""
        busy = "   -" if box.occupancy is None else f"{box.occupancy:4.0%}"
        return [*glyphs.sparkline(samples, spark), Span(f" {busy}")]

    def heat(box: Presence) -> Text:
        degrees = box.temperature_c
        hot = bool(box.throttled) or (degrees or 0) >= HOT_C
        return "" if degrees is None else Span(f"{degrees:.0f}°", "bad" if hot else "")

    def why(box: Presence) -> Text:
        if box.skips and not box.detail and not box.task:
            task, reason = next(iter(box.skips.items()))
            return Span(f"skips {task}: {reason}", "warn")
        return Span(box.detail, "muted" if box.state == "idle" else glyphs.state(box.state).style)

    def device(box: Presence) -> Text:
        return box.device if width >= WIDE else glyphs.short_device(box.device)

    def basin(box: Presence) -> Text:
        return glyphs.knobs(box.basin or {}, (width - 50) // 4)

    def scope(box: Presence) -> Scope | None:
        found = frame.scope_of(box)
        return found if found and found.label.differs else None

    def memory(box: Presence) -> Text:
        return "" if box.memory is None else f"{box.memory:.0%}"

    columns: list[Column[Presence]] = [
        Column("Box", lambda b: b.box, "bold", min_width=12),
        Column("Device", device, "muted", drop_order=4, min_width=14),
        Column("State", lambda b: glyphs.state(b.state)),
        Column("Load", load, drop_order=1),
        Column("Mem", memory, drop_order=5, right=True),
        Column("Temp", heat, drop_order=5, right=True),
        task_column(frame, lambda b: b.task),
        shape_column(scope, sorted(filter(None, map(scope, frame.boxes)), key=lambda s: s.task), 1),
        Column("Basin", basin, drop_order=3, min_width=14),
        Column("Strategy", lambda b: b.strategy or "", "muted", drop_order=6),
        Column("Progress", lambda b: glyphs.progress(b.tried, b.total, bar) if b.task else ""),
        Column("Left", _left, drop_order=2, right=True),
    ]
    return Table(columns, why, "Task")


def _tasks(frame: Frame, width: int) -> Table[TaskRow]:
    def progress(task: TaskRow) -> Text:
        bar = max(0, min(40, (width - 55) // 3))
        return glyphs.progress(task.tried, task.total, bar, task.fraction) if task.total else ""

    def left(task: TaskRow) -> Text:
        return duration_text(task.left_s) if task.left_s else ""

    def best(task: TaskRow) -> Text:
        return Span(glyphs.gain_range(task.gains), "good")

    def failure(task: TaskRow) -> Text:
        if task.skipped and not task.devices:
            box, reason = next(iter(task.skipped.items()))
            who = box if len(task.skipped) == 1 else counted(len(task.skipped), "box")
            return Span(f"skipped by {who}: {reason}", "warn")
        return Span(task.failure, "bad")

    def shapes(task: TaskRow) -> Text:
        every = task.submission.shapes or [{}]
        return Span(f"{len(every):,} shapes" if len(every) > 1 else label_of(every[0]), "muted")

    columns: list[Column[TaskRow]] = [
        task_column(frame, lambda t: t.submission.name, "bold"),
        Column("Shape", shapes, drop_order=3, min_width=12),
        Column("State", lambda t: glyphs.state(t.state)),
        Column("Priority", lambda t: str(t.submission.priority or ""), drop_order=2, right=True),
        Column("Progress", progress),
        Column("Left", left, drop_order=1, right=True),
        Column("Devices", lambda t: str(t.devices or ""), drop_order=3, right=True),
        Column("Failed", lambda t: str(t.failed or ""), drop_order=3, right=True),
        Column("Skipped by", lambda t: ", ".join(t.skipped), "warn", drop_order=2, min_width=10),
        Column("Won", best, drop_order=1),
    ]
    return Table(columns, failure, "Progress")


def _event_time(event: Event) -> Text:
    form = "%H:%M:%S" if time.time() - event.at < 86400 else "%b %d"
    return Span(time.strftime(form, time.localtime(event.at)), "muted")


_EVENTS = Table[Event](
    [
        Column("", _event_time),
        Column("", lambda e: Span(e.kind, _KINDS.get(e.kind, "muted"))),
        Column("", lambda e: e.text, min_width=10, brief=lambda e: e.brief or e.text),
    ]
)
