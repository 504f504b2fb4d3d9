"""What the views of one task and shape have in common."""

from tui.board import Board
from tui.data.monitor import Scope
from tui.draw.lines import Line, Span, hint, line_of
from tuner.core.config import label_of

NO_TASKS = hint("No tasks. Add one: ", "fleet submit gemm")


def reading(board: Board) -> list[Line]:
    return hint(
        "Its trials will be read once the field is back."
        if board.trouble
        else "Reading its trials…"
    )


def scope_title(board: Board, scope: Scope) -> Line:
    devices = [search.subject.device for search in scope.searches]
    where = board.device or (devices[0] if len(devices) == 1 else f"all {len(devices)} devices")
    title = line_of(
        Span(scope.submission.name, "title accent"), f" {label_of(scope.shape)}".rstrip()
    )
    return title + line_of(Span(" on ", "muted"), Span(where, "title")) * bool(devices)
