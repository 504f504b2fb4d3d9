"""The whole screen: the tabs, any banners, the view or an overlay, and the footer."""

import time
from collections import Counter
from functools import partial

from fleet.core.text import duration_text
from tui.data.events import PROBLEM_STATES
from tui.data.frames import Frame
from tui.data.totals import Totals
from tui.draw import glyphs
from tui.draw.lines import (
    Line,
    Span,
    filled,
    fitted,
    hint,
    joined,
    line_of,
    panel,
    width_of,
)
from tui.draw.table import Cursor
from tui.state import Overlay, ScreenState
from tui.views import advisors, bans, field, fleet, picker, trials, winners, workload

MIN_SIZE = 60, 18
VIEWS = {
    "workload": workload.draw,
    "fleet": fleet.draw,
    "field": field.draw,
    "winners": winners.draw,
    "trials": trials.draw,
    "bans": bans.draw,
    "advisors": advisors.draw,
}


def draw(state: ScreenState, width: int, height: int, footer: Line | None) -> list[Line]:
    state.too_small = width < MIN_SIZE[0] or height < MIN_SIZE[1]
    if state.too_small:
        return filled(hint("The dashboard needs {}x{}.".format(*MIN_SIZE)), width, height)
    top = [_on_bar(_tabs(state, width), width), *_banners(state, width)]
    bottom = [] if footer is None else [_on_bar(footer, width)]
    room = height - len(top) - len(bottom)
    frame = state.frame
    if frame and not frame.ready and (state.view != "fleet" or state.picking is not None):
        body = panel("", hint("Reading the results…"), width, room)
    elif frame and state.picking is not None:
        body = picker.draw(state, frame, width, room)
    elif state.overlay:
        body = _overlay(state.overlay, state.cursors["overlay"], width, room)
    elif state.frame:
        body = VIEWS[state.view](state, state.frame, width, room)
    else:
        body = panel("", hint("Reading the field…"), width, room)
    return top + filled(body, width, room) + bottom


def _on_bar(line: Line, width: int) -> Line:
    return [span._replace(style=f"bar {span.style}") for span in fitted(line, width)]


def _tabs(state: ScreenState, width: int) -> Line:
    tabs, totals = [], state.frame.totals if state.frame else Totals()
    unused = {"workload": not totals.workloads, "advisors": not totals.advisors.statuses}
    for number, view in enumerate(VIEWS):
        here, click = view == state.view, partial(state.switch, view)
        if unused.get(view) and not here:
            continue
        # Brackets, so that the current tab shows in plain text too.
        tabs += [Span(f"{'[' if here else ' '}{number}", "tab" if here else "muted", click)]
        tabs += [Span(f" {view.capitalize()}{']' if here else ' '}", "tab" if here else "", click)]
    parts = _summary(state.frame) if state.frame else []
    parts[1:1] = [Span("read-only", "warn")] if state.readonly else []
    parts.append(Span(state.field_title, "muted"))
    while len(parts) > 1 and width_of(joined(parts, " · ")) + 2 > width - width_of(tabs):
        parts.pop()
    status = line_of(joined(parts, Span(" · ", "muted")), " ")
    return tabs + fitted(status, max(0, width - width_of(tabs)), right=True)


def _summary(frame: Frame) -> list[Span]:
    """The status items for the top bar, the most important first."""
    states, count = Counter(box.state for box in frame.boxes), len(frame.boxes)
    working = states["searching"] + states["gating"]
    parts = [Span(f"{working}/{count} working", "bold good" if 0 < working == count else "bold")]
    problems = ((word, states[word]) for word in PROBLEM_STATES)
    parts += [Span(f"{n} {word}", glyphs.state(word).style) for word, n in problems if n]
    if frame.backlog:
        return [Span(f"{frame.backlog:,} to read", "warn"), *parts]
    count = len(frame.totals.winners.views)
    winners = f"{count:,} winner{'' if count == 1 else 's'}"
    return [*parts, Span(winners), Span(f"{frame.totals.tried:,} tried")]


def _banners(state: ScreenState, width: int) -> list[Line]:
    lines = []
    if state.error:
        age = state.frame and duration_text(time.monotonic() - state.frame.read_at)
        stale = f"What you see is {age} old. " if age else ""
        text = line_of(f" ✗ {stale}Reconnecting: {state.error}")
        lines.append([span._replace(style="alarm") for span in fitted(text, width)])
    if (text := line_of(state.filters[state.view].strip())) and width_of(text):
        text = line_of(Span(" Filter: ", "warn"), text, Span("   Esc clears it", "muted"))
        lines.append(fitted(text, width))
    return lines


def _overlay(overlay: Overlay, cursor: Cursor, width: int, height: int) -> list[Line]:
    lines, page = overlay.lines(width - 4), height - 2
    cursor.update(range(max(1, len(lines) - page + 1)), 1)
    cursor.page = page
    more = f"line {cursor.index + 1} of {len(lines)} · " if len(lines) > page else ""
    return panel(overlay.title, lines[cursor.index :], width, height, f"{more}Esc closes", True)
