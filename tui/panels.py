"""What each panel shows of a snapshot, on a given number of columns."""

from collections.abc import Callable

from rich.console import Group, RenderableType
from rich.text import Text

from fleet.survey import Snapshot
from fleet.tables import boxes_table, choices_table, tasks_table, winners_table
from fleet.text import counted
from tui.basins import basin_map

MAX_MAPS = 4


def _hint(text: str, command: str = "") -> Text:
    return Text.assemble((text, "dim"), (command, "bold"))


def _bar_width(columns: int) -> int:
    return max(0, min(30, (columns - 80) // 2))


def boxes(snapshot: Snapshot, columns: int) -> RenderableType:
    if not snapshot.boxes:
        return _hint("No boxes. On each, run: ", "fleet agent --box NAME")
    return boxes_table(snapshot.boxes, _bar_width(columns) // 2)


def choices(snapshot: Snapshot, columns: int) -> RenderableType:
    if not any(box.choices for box in snapshot.boxes):
        return _hint("No agent is searching.")
    return choices_table(snapshot.boxes, most=2)


def progress(snapshot: Snapshot, columns: int) -> RenderableType:
    if not snapshot.tasks:
        return _hint("No tasks. Add one: ", "fleet submit gemm")
    return tasks_table(snapshot.tasks, _bar_width(columns))


def basins(snapshot: Snapshot, columns: int) -> RenderableType:
    begun = [
        (t.submission, search) for t in snapshot.tasks for search in t.searches if search.tried
    ]
    begun.sort(key=lambda pair: pair[1].stopped)
    if not begun:
        return _hint("Nothing has been tried yet.")
    maps = [basin_map(*pair, snapshot.basins, columns) for pair in begun[:MAX_MAPS]]
    if len(begun) > MAX_MAPS:
        maps.append(_hint(f"and {len(begun) - MAX_MAPS} more"))
    return Group(*maps)


def winners(snapshot: Snapshot, columns: int) -> RenderableType:
    if not snapshot.winners:
        return _hint("No config has been through the gate yet.")
    return winners_table(snapshot.winners, columns)


def headline(snapshot: Snapshot) -> str:
    working = sum(box.task is not None and box.state != "lost" for box in snapshot.boxes)
    tried = sum(search.tried for task in snapshot.tasks for search in task.searches)
    return (
        f"{working} of {counted(len(snapshot.boxes), 'box')} working · "
        f"{counted(len(snapshot.tasks), 'task')} · {counted(tried, 'config')}"
    )


PANELS: dict[str, Callable[[Snapshot, int], RenderableType]] = {
    "boxes": boxes,
    "progress": progress,
    "winners": winners,
    "basins": basins,
    "choices": choices,
}
