"""Whether every box is working, how far the tasks are, and what has happened."""

import time

from fleet.control.reader import TaskView
from fleet.core.text import counted, duration_text, gain_text
from fleet.field.records import Presence
from tui.board import Board
from tui.data.events import Event
from tui.data.monitor import Frame
from tui.draw import marks
from tui.draw.lines import Line, Span, Text, beside, fitted, hint, line_of, panel, wrapped
from tui.draw.table import Column, Table
from tui.views import winners
from tuner.core.config import label_of

WIDE = 140
HOT_C = 85
_KINDS = {
    "new winner": "good",
    "migration": "accent",
    "ban": "bad",
    "box lost": "bad",
    "box down": "warn",
    "box paused": "warn",
}


def draw(board: Board, frame: Frame, width: int, height: int) -> list[Line]:
    boxes = board.matching(frame.boxes, lambda b: (b.box, b.device, b.state, b.task, b.detail))
    tasks = board.matching(frame.snapshot.tasks, lambda t: (t.submission.name, t.state))
    events = board.matching(frame.events, lambda each: (each.kind, each.text))
    for_tasks = 3 + max(1, min(len(tasks), height // 6))
    for_boxes = min(3 + max(1, len(boxes)), height - for_tasks - max(4, height // 4))
    won = frame.snapshot.winners
    for_won = min(3 + len(won), (height - for_boxes - for_tasks) // 2) * bool(won)
    for_won *= for_won >= min(8, 3 + len(won))
    rest = height - for_boxes - for_tasks - for_won
    no_boxes = hint("No boxes. On each, run: ", "fleet agent --box NAME")
    no_tasks = hint("No tasks. Add one: ", "fleet submit gemm")
    lines = board.listing(
        "boxes",
        "Boxes",
        _boxes(frame, width),
        boxes,
        [b.box for b in boxes],
        (width, for_boxes),
        no_boxes,
    )
    names = [task.submission.name for task in tasks]
    lines += board.listing(
        "tasks", "Tasks", _tasks(frame, width), tasks, names, (width, for_tasks), no_tasks
    )
    if for_won:
        lines += board.listing(
            "won",
            "Winners",
            winners.table_of(board, won),
            won,
            [v.record.subject.key for v in won],
            (width, for_won),
            [],
        )
    chosen: Presence | None = board.cursors["boxes"].item
    side = 2 * width // 5 if width >= WIDE and chosen else 0
    feed = board.listing(
        "events",
        "Events",
        _EVENTS,
        events,
        events,
        (width - side, rest),
        hint("Nothing has happened yet."),
        follows=True,
    )
    if chosen and side:
        return lines + beside(feed, panel(chosen.box, about(chosen, frame, side - 4), side, rest))
    return lines + feed


def about(box: Presence, frame: Frame, width: int) -> list[Line]:
    """All that is known of a box."""
    facts = {
        "Why": box.detail,
        "Device": f"{box.device} ({box.selector})",
        "Agent": f"pid {box.pid} on {box.host}" + f", Fleet {box.fleet}" * bool(box.fleet),
        "Load": _load_text(box),
        "Memory": "" if box.memory is None else f"{box.memory:.0%} in use",
        "Heat": "" if box.temperature_c is None else f"{box.temperature_c:.0f} °C",
        "Power": "" if box.power_w is None else f"{box.power_w:.0f} W",
        "Clock": ", ".join(
            [f"{box.clock_mhz or 0:.0f} MHz"] * bool(box.clock_mhz)
            + ["throttled"] * bool(box.throttled)
        ),
        "Skips": "; ".join(f"{task}: {why}" for task, why in box.skips.items()),
        "Task": box.task and f"{box.task} {label_of(box.shape or {})}",
        "Strategy": box.strategy,
        "Progress": box.task
        and f"{box.tried:,} of {box.total:,}" + f", {_left(box)} left" * bool(_left(box)),
        "Basin": label_of(box.basin or {}),
        "Trying": label_of(box.config or {}),
    }
    lines = [line_of(Span("State".ljust(10), "muted"), marks.state(box.state))]
    for name, text in facts.items():
        for at, line in enumerate(wrapped(text, width - 10) if text else []):
            lines.append([Span((name * (at == 0)).ljust(10), "muted"), *line])
    if loads := frame.loads.get(box.box):
        legend = line_of(
            Span("▁▄█", "good"),
            Span(" ours   ", "muted"),
            Span("░▒▓", "warn"),
            Span(" other programs'", "muted"),
        )
        lines += [[], marks.sparkline(loads, width), fitted(legend, width, right=True)]
    return lines


def _load_text(box: Presence) -> str:
    if box.occupancy is None:
        return ""
    return f"{box.occupancy:.0%}" + f", of which {box.foreign or 0:.0%} foreign" * bool(box.foreign)


def _left(box: Presence) -> str:
    return "" if box.left_s is None else duration_text(box.left_s)


def _boxes(frame: Frame, width: int) -> Table[Presence]:
    spark, bar = max(6, min(40, (width - 90) // 5)), max(0, min(30, (width - 100) // 5))

    def load(box: Presence) -> Text:
        if not (readings := frame.loads.get(box.box)):
            return ""
        busy = "   -" if box.occupancy is None else f"{box.occupancy:4.0%}"
        return [*marks.sparkline(readings, spark), Span(f" {busy}")]

    def heat(box: Presence) -> Text:
        degrees = box.temperature_c
        hot = bool(box.throttled) or (degrees or 0) >= HOT_C
        return "" if degrees is None else Span(f"{degrees:.0f}°", "bad" * hot)

    def why(box: Presence) -> Text:
        if box.skips and not box.detail and not box.task:
            task, reason = next(iter(box.skips.items()))
            return Span(f"skips {task}: {reason}", "warn")
        return Span(box.detail, "muted" if box.state == "idle" else marks.state(box.state).style)

    columns: list[Column[Presence]] = [
        Column("Box", lambda b: Span(b.box, "bold"), least=12),
        Column(
            "Device",
            lambda b: Span(b.device if width >= WIDE else marks.model(b.device), "muted"),
            rank=4,
            least=14,
        ),
        Column("State", lambda b: marks.state(b.state)),
        Column("Load", load, rank=1),
        Column("Mem", lambda b: "" if b.memory is None else f"{b.memory:.0%}", 5, right=True),
        Column("Temp", heat, rank=5, right=True),
        Column("Task", lambda b: b.task or "", least=8),
        Column("Basin", lambda b: marks.knobs(b.basin or {}, (width - 50) // 4), rank=3, least=14),
        Column("Strategy", lambda b: Span(b.strategy or "", "muted"), rank=6),
        Column("Progress", lambda b: marks.progress(b.tried, b.total, bar) if b.task else ""),
        Column("Left", _left, rank=2, right=True),
    ]
    return Table(columns, why, "Task")


def _tasks(frame: Frame, width: int) -> Table[TaskView]:
    def progress(task: TaskView) -> Text:
        tried, total = sum(s.tried for s in task.searches), sum(s.total for s in task.searches)
        return marks.progress(tried, total, max(0, min(40, (width - 55) // 3))) if total else ""

    def best(task: TaskView) -> Text:
        name = task.submission.name
        gains = [
            v.record.winner.speedup for v in frame.snapshot.winners if v.record.subject.task == name
        ]
        span = (
            " to ".join(dict.fromkeys(gain_text(each) for each in (min(gains), max(gains))))
            if gains
            else ""
        )
        return Span(span, "good")

    def failure(task: TaskView) -> Text:
        details = (s.failure.detail for s in task.searches if s.failure and task.state == "failed")
        if task.skipped and not task.searches:
            box, reason = next(iter(task.skipped.items()))
            who = box if len(task.skipped) == 1 else counted(len(task.skipped), "box")
            return Span(f"skipped by {who}: {reason}", "warn")
        return Span(next(details, ""), "bad")

    def shapes(task: TaskView) -> Text:
        first, *rest = task.submission.shapes or [{}]
        return Span(counted(1 + len(rest), "shape") if rest else label_of(first), "muted")

    columns: list[Column[TaskView]] = [
        Column("Task", lambda t: Span(t.submission.name, "bold"), least=18),
        Column("Shape", shapes, rank=4, least=12),
        Column("State", lambda t: marks.state(t.state)),
        Column("Priority", lambda t: str(t.submission.priority or ""), rank=2, right=True),
        Column("Progress", progress),
        Column(
            "Devices", lambda t: str(len({s.subject.device for s in t.searches}) or ""), 3, True
        ),
        Column(
            "Failed", lambda t: str(sum(s.failed for s in t.searches) or ""), rank=3, right=True
        ),
        Column("Skipped by", lambda t: Span(", ".join(t.skipped), "warn"), rank=2, least=10),
        Column("Won", best, rank=1),
    ]
    return Table(columns, failure, "Progress")


_EVENTS = Table[Event](
    [
        Column(
            "",
            lambda e: Span(
                time.strftime(
                    "%H:%M:%S" if time.time() - e.at < 86400 else "%b %d", time.localtime(e.at)
                ),
                "muted",
            ),
        ),
        Column("", lambda e: Span(e.kind, _KINDS.get(e.kind, "muted"))),
        Column("", lambda e: e.text, least=10),
    ]
)
