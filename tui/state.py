"""The state that a screen is drawn from: the field's data, and the user's selections."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from fleet.control.reader import WinnerView
from tui.data.frames import Frame, Scope
from tui.data.heat import Axes
from tui.data.loader import ViewData, ViewQuery
from tui.draw.lines import Line, Span, Text, hint, line_of, panel
from tui.draw.table import Cursor, Table
from tuner.core.config import label_of

T = TypeVar("T")

PANES = {
    "fleet": ("boxes", "tasks", "events"),
    "field": ("map", "choices"),
    "winners": ("winners",),
    "trials": ("trials",),
    "bans": ("bans", "suggested"),
    "advisors": ("advisors",),
}
"""The panels of each view that can take the keyboard focus."""
NO_TASKS = hint("No tasks. Add one: ", "fleet submit gemm")


@dataclass
class Overlay:
    """A scrollable text that covers the view."""

    title: str
    lines: Callable[[int], list[Line]]


@dataclass
class ScreenState:
    """Everything that the views draw.

    `column` is the map's horizontal cursor. Its vertical cursor is `cursors["map"]`.
    """

    field_title: str
    view: str = "fleet"
    readonly: bool = False
    frame: Frame | None = None
    latest_data: ViewData | None = None
    error: str = ""
    typing: bool = False
    too_small: bool = False
    toast: tuple[str, str] | None = None
    overlay: Overlay | None = None
    scope_key: str = ""
    device: str | None = None
    axes: Axes | None = None
    sort: str = "When"
    reverse: bool = False
    column: Cursor = field(default_factory=Cursor)
    cursors: defaultdict[str, Cursor] = field(default_factory=lambda: defaultdict(Cursor))
    filters: defaultdict[str, str] = field(default_factory=lambda: defaultdict(str))
    panes: dict[str, str] = field(default_factory=lambda: {v: each[0] for v, each in PANES.items()})

    @property
    def pane(self) -> str:
        return "overlay" if self.overlay else self.panes[self.view]

    @property
    def cursor(self) -> Cursor:
        return self.cursors[self.pane]

    @property
    def scope(self) -> Scope | None:
        """The selected task and shape. By default, one that is being searched."""
        scopes = self.frame.scopes if self.frame else []
        if chosen := next((each for each in scopes if each.key == self.scope_key), None):
            return chosen
        busy = [each for each in scopes if any(not search.stopped for search in each.searches)]
        first = next(iter(busy or [each for each in scopes if each.searches] or scopes), None)
        if first and self.view in ("field", "trials"):
            self.select_scope(first.key, None)
        return first

    @property
    def query(self) -> ViewQuery:
        if self.view == "winners":
            chosen: WinnerView | None = self.cursors["winners"].item
            return ViewQuery(self.view, winner=chosen.subject.key if chosen else "")
        if self.view not in ("field", "trials") or (scope := self.scope) is None:
            return ViewQuery("")
        order = self.filters["trials"], self.sort, self.reverse
        return ViewQuery(self.view, scope.key, self.device, self.axes, *order)

    @property
    def data(self) -> ViewData | None:
        """The latest loaded data, or None if it belongs to another view or scope."""
        mine, data = self.query, self.latest_data
        fits = data and (data.query.view, data.query.scope) == (mine.view, mine.scope)
        return data if fits else None

    def select_scope(self, scope_key: str, device: str | None) -> None:
        if scope_key != self.scope_key:
            self.axes, self.column = None, Cursor()
            self.cursors.pop("map", None)
        self.scope_key, self.device = scope_key, device
        self.cursors.pop("trials", None)

    def show(self, view: str) -> None:
        self.view, self.overlay = view, None

    def open(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        self.overlay, self.cursors["overlay"] = Overlay(title, lines), Cursor()

    def select(self, pane: str, index: int) -> None:
        self.panes[self.view] = pane
        self.cursors[pane].move_to(index)

    def sort_by(self, name: str) -> None:
        self.reverse, self.sort = self.sort == name and not self.reverse, name
        self.cursors["trials"].index, self.cursors["trials"].pinned = 0, False

    def matching(
        self, items: Sequence[T], words_of: Callable[[T], Iterable[object]]
    ) -> Sequence[T]:
        """The items that contain every word of the view's filter."""
        if not (wanted := self.filters[self.view].lower().split()):
            return items

        def matches(item: T) -> bool:
            text = " ".join(map(str, filter(None, words_of(item)))).lower()
            return all(word in text for word in wanted)

        return list(filter(matches, items))

    def table_panel(
        self,
        pane: str,
        title: Text,
        table: Table[T],
        items: Sequence[T],
        keys: Sequence[Hashable],
        size: tuple[int, int],
        empty: Sequence[Line] = (),
        follows: bool = False,
    ) -> list[Line]:
        """A panel with a table. If `follows`, the top row stays selected until the user moves."""
        (width, height), cursor, focused = size, self.cursors[pane], self.pane == pane
        headed = any(column.title for column in table.columns)
        cursor.update(keys, height - 2 - headed)
        cursor.pinned |= bool(items) and not follows and pane in PANES[self.view]
        on_click = partial(self.select, pane) if pane in PANES[self.view] else None
        body = table.draw(items, cursor, width - 4, focused, on_click)
        if not items and self.filters[self.view]:
            empty = hint("Nothing matches. Esc clears the filter.")
        rows = body if headed else body[1:]
        return panel(title, rows if items else empty, width, height, cursor.place, focused)


def loading_hint(state: ScreenState) -> list[Line]:
    later = "Its trials will be read once the field is back."
    return hint(later if state.error else "Reading its trials…")


def scope_title(state: ScreenState, scope: Scope) -> Line:
    devices = scope.devices
    where = state.device or (devices[0] if len(devices) == 1 else f"all {len(devices)} devices")
    shape = f" {label_of(scope.shape)}".rstrip()
    title = line_of(Span(scope.submission.name, "title accent"), shape)
    return line_of(title, Span(" on ", "muted"), Span(where, "title")) if devices else title
