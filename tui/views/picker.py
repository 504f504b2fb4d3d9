"""The list from which a task or a shape is picked by typing."""

from fleet.core.text import counted
from tui.data.frames import Frame
from tui.data.scopes import Scope, find
from tui.data.totals import TaskRow
from tui.draw.glyphs import gain_range
from tui.draw.lines import Line, Span, Text, hint, line_of
from tui.draw.table import Column, Table
from tui.state import NO_TASKS, ScreenState

Target = TaskRow | Scope


def targets(frame: Frame, text: str) -> list[Target]:
    """The tasks of several shapes that match, and then the shapes."""
    words = text.lower().split()
    tasks = (row for row in frame.totals.tasks if row.submission.shapes[1:])
    named = [row for row in tasks if all(word in row.submission.name.lower() for word in words)]
    return [*named, *find(list(frame.scopes.values()), text)]


def name_of(target: Target) -> tuple[str, str]:
    """Its task, and its shape or its count of shapes."""
    if isinstance(target, Scope):
        return target.task, target.label.text
    return target.submission.name, f"all {counted(len(target.submission.shapes), 'shape')}"


def draw(state: ScreenState, frame: Frame, width: int, height: int) -> list[Line]:
    def listed() -> tuple[list[Target], list[str]]:
        found = targets(frame, text)
        return found, [t.key if isinstance(t, Scope) else t.submission.name for t in found]

    text = state.picking or ""
    found, keys = state.cached("picker", [frame.totals, frame.scopes, text], listed)
    example = Span("" if text else " type a task or sizes, such as gemm M=64 4096", "muted")
    above = [line_of(Span(" > ", "bold accent"), text[-(width - 12) :], Span(" ", "here"), example)]
    size = width, height
    empty = hint("   No task or shape has all those words.") if frame.scopes else NO_TASKS
    title = "Go to a task or a shape"
    return state.table_panel("picker", title, _TABLE, found, keys, size, empty, above=above)


def _tried(target: Target) -> Text:
    if isinstance(target, TaskRow):
        return f"{target.tried:,}"
    if target.imports and not target.searches:
        return Span("imported", "muted")
    return f"{sum(search.tried for search in target.searches):,}"


def _won(target: Target) -> Text:
    if isinstance(target, TaskRow):
        return gain_range(target.gains)
    return gain_range([view.winner.speedup for view in target.winners])


def _brief(target: Target) -> Text:
    return target.label.brief if isinstance(target, Scope) else name_of(target)[1]


def _imported(target: Target) -> Text:
    return "imported" if isinstance(target, Scope) and target.imports and target.searches else ""


_TABLE = Table[Target](
    [
        Column("Task", lambda t: name_of(t)[0], "bold", min_width=32),
        Column("Shape", lambda t: name_of(t)[1], brief=_brief),
        Column("Tried", _tried, drop_order=1, right=True),
        Column("Won", _won, "good", drop_order=2),
        Column("", _imported, "muted", drop_order=3),
    ]
)
