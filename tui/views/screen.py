"""A whole frame: the tabs, any banner, the view or a sheet over it, and the foot."""

import time
from collections import Counter
from functools import partial

from fleet.core.text import counted, duration_text
from tui.board import Board
from tui.data.monitor import Frame
from tui.draw import marks
from tui.draw.lines import Line, Span, apart, fitted, hint, joined, line_of, panel, width_of
from tui.views import advisors, bans, field, fleet, trials, winners

MIN_SIZE = 60, 18
VIEWS = {
    "fleet": fleet.draw,
    "field": field.draw,
    "winners": winners.draw,
    "trials": trials.draw,
    "bans": bans.draw,
    "advisors": advisors.draw,
}


def draw(board: Board, width: int, height: int, foot: Line | None) -> list[Line]:
    board.too_small = width < MIN_SIZE[0] or height < MIN_SIZE[1]
    if board.too_small:
        lines = hint("The dashboard needs {}x{}.".format(*MIN_SIZE))
        return [fitted(line, width) for line in [*lines, *[[] for _ in range(height - 1)]]]
    top = [_on_bar(_tabs(board, width), width), *_banners(board, width)]
    bottom = [] if foot is None else [_on_bar(foot, width)]
    room = height - len(top) - len(bottom)
    if board.sheet:
        body = _sheet(board, width, room)
    elif board.frame:
        body = VIEWS[board.view](board, board.frame, width, room)
    else:
        body = panel("", hint("Reading the field…"), width, room)
    return (
        top + [fitted(line, width) for line in [*body, *[[] for _ in range(room)]][:room]] + bottom
    )


def _on_bar(line: Line, width: int) -> Line:
    return [span._replace(style=f"bar {span.style}") for span in fitted(line, width)]


def _tabs(board: Board, width: int) -> Line:
    tabs = []
    for number, view in enumerate(VIEWS, 1):
        here, click = view == board.view, partial(board.show, view)
        if view == "advisors" and not (here or (board.frame and board.frame.advisors.statuses)):
            continue
        # Brackets, so that the one in front shows in plain text too.
        tabs += [Span(f"{'[' if here else ' '}{number}", "tab" if here else "muted", click)]
        tabs += [Span(f" {view.capitalize()}{']' if here else ' '}", "tab" * here, click)]
    parts = _summary(board.frame) if board.frame else []
    parts[1:1] = [Span("read-only", "warn")] * board.readonly
    parts.append(Span(board.place, "muted"))
    while len(parts) > 1 and width_of(joined(parts, " · ")) + 2 > width - width_of(tabs):
        parts.pop()
    return apart(tabs, line_of(joined(parts, Span(" · ", "muted")), " "), width)


def _summary(frame: Frame) -> list[Span]:
    """What matters most comes first."""
    states, count = Counter(box.state for box in frame.boxes), len(frame.boxes)
    working = states["searching"] + states["gating"]
    parts = [Span(f"{working}/{count} working", "bold good" if 0 < working == count else "bold")]
    troubles = ((word, states[word]) for word in ("lost", "standing down", "paused"))
    parts += [Span(f"{n} {word}", marks.state(word).style) for word, n in troubles if n]
    tried = sum(search.tried for scope in frame.scopes for search in scope.searches)
    return [*parts, Span(counted(len(frame.snapshot.winners), "winner")), Span(f"{tried:,} tried")]


def _banners(board: Board, width: int) -> list[Line]:
    lines = []
    if board.trouble:
        age = (
            f"What you see is {duration_text(time.monotonic() - board.frame.read_at)} old. "
            if board.frame
            else ""
        )
        text = line_of(f" ✗ {age}Reconnecting: {board.trouble}")
        lines.append([span._replace(style="alarm") for span in fitted(text, width)])
    if (text := line_of(board.filters[board.view].strip())) and width_of(text):
        lines.append(
            fitted(
                line_of(Span(" Filter: ", "warn"), text, Span("   Esc clears it", "muted")), width
            )
        )
    return lines


def _sheet(board: Board, width: int, height: int) -> list[Line]:
    assert board.sheet is not None
    lines, cursor, page = board.sheet.lines(width - 4), board.cursors["sheet"], height - 2
    cursor.settle(range(max(1, len(lines) - page + 1)), 1)
    cursor.page = page
    more = f"line {cursor.index + 1} of {len(lines)} · " * (len(lines) > page)
    return panel(board.sheet.title, lines[cursor.index :], width, height, f"{more}Esc closes", True)
