"""All that a frame is drawn from: what is known of the field, and where the person is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from fleet.control.reader import WinnerView
from tui.data.heat import Axes
from tui.data.monitor import Frame, Scope
from tui.data.study import Focus, Study
from tui.draw.lines import Line, Text, hint, panel
from tui.draw.table import Cursor, Table

T = TypeVar("T")

PANES = {
    "fleet": ("boxes", "tasks", "events"),
    "field": ("map", "choices"),
    "winners": ("winners",),
    "trials": ("trials",),
    "bans": ("bans", "suggested"),
    "advisors": ("advisors",),
}
"""By view, the panels that can have the keys."""


@dataclass
class Sheet:
    """A text over the whole view."""

    title: str
    lines: Callable[[int], list[Line]]


@dataclass
class Board:
    """`column` is the map's cursor across; its cursor down is that of the pane."""

    place: str
    view: str = "fleet"
    readonly: bool = False
    frame: Frame | None = None
    latest_study: Study | None = None
    trouble: str = ""
    typing: bool = False
    too_small: bool = False
    toast: tuple[str, str] | None = None
    sheet: Sheet | None = None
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
        return "sheet" if self.sheet else self.panes[self.view]

    @property
    def cursor(self) -> Cursor:
        return self.cursors[self.pane]

    @property
    def scope(self) -> Scope | None:
        """At first, one that is being searched."""
        scopes = self.frame.scopes if self.frame else []
        if chosen := next((each for each in scopes if each.key == self.scope_key), None):
            return chosen
        busy = [each for each in scopes if any(not search.stopped for search in each.searches)]
        first = next(iter(busy or [each for each in scopes if each.searches] or scopes), None)
        if first and self.view in ("field", "trials"):
            self.look_at(first.key, None)
        return first

    @property
    def focus(self) -> Focus:
        if self.view == "winners":
            chosen: WinnerView | None = self.cursors["winners"].item
            return Focus(self.view, winner=chosen.record.subject.key if chosen else "")
        if self.view not in ("field", "trials") or (scope := self.scope) is None:
            return Focus("")
        order = self.filters["trials"], self.sort, self.reverse
        return Focus(self.view, scope.key, self.device, self.axes, *order)

    @property
    def study(self) -> Study | None:
        """The latest, unless it is about something else."""
        mine, study = self.focus, self.latest_study
        fits = study and (study.focus.view, study.focus.scope) == (mine.view, mine.scope)
        return study if fits else None

    def look_at(self, scope_key: str, device: str | None) -> None:
        if scope_key != self.scope_key:
            self.axes, self.column = None, Cursor()
            self.cursors.pop("map", None)
        self.scope_key, self.device = scope_key, device
        self.cursors.pop("trials", None)

    def show(self, view: str) -> None:
        self.view, self.sheet = view, None

    def open(self, sheet: Sheet) -> None:
        self.sheet, self.cursors["sheet"] = sheet, Cursor()

    def select(self, pane: str, index: int) -> None:
        self.panes[self.view] = pane
        self.cursors[pane].move_to(index)

    def sort_by(self, name: str) -> None:
        self.reverse, self.sort = self.sort == name and not self.reverse, name
        self.cursors["trials"].index, self.cursors["trials"].pinned = 0, False

    def matching(
        self, items: Sequence[T], words_of: Callable[[T], Iterable[object]]
    ) -> Sequence[T]:
        """Those that have every word of the view's filter."""
        if not (wanted := self.filters[self.view].lower().split()):
            return items
        texts = (" ".join(map(str, filter(None, words_of(item)))).lower() for item in items)
        return [
            item for item, text in zip(items, texts, strict=True) if all(w in text for w in wanted)
        ]

    def listing(
        self,
        pane: str,
        title: Text,
        table: Table[T],
        items: Sequence[T],
        keys: Sequence[Hashable],
        size: tuple[int, int],
        empty: list[Line],
        follows: bool = False,
    ) -> list[Line]:
        """A panel with a table. One that `follows` keeps to its top row until the person moves."""
        (width, height), cursor, focused = size, self.cursors[pane], self.pane == pane
        headed = any(column.title for column in table.columns)
        cursor.settle(keys, height - 2 - headed)
        cursor.pinned |= bool(items) and not follows and pane in PANES[self.view]
        body = table.draw(
            items,
            cursor,
            width - 4,
            focused,
            partial(self.select, pane) if pane in PANES[self.view] else None,
        )
        if not items and self.filters[self.view]:
            empty = hint("Nothing matches. Esc clears the filter.")
        return panel(
            title, body[not headed :] if items else empty, width, height, cursor.place, focused
        )
