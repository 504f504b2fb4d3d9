"""The state that a screen is drawn from: the field's data, and the user's selections."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from tui.data.frames import Frame
from tui.data.heat import Axes
from tui.data.loader import ViewData, ViewQuery
from tui.data.scopes import Scope
from tui.data.workloads import Workload
from tui.draw.lines import Line, Span, Text, hint, line_of, panel
from tui.draw.table import Column, Cursor, Table

T = TypeVar("T")

PANES = {
    "workload": ("shapes", "devices", "agents"),
    "fleet": ("boxes", "tasks", "events"),
    "field": ("map", "choices"),
    "winners": ("winners",),
    "trials": ("trials",),
    "bans": ("bans", "suggested"),
    "advisors": ("advisors",),
}
"""The panels of each view that can take the keyboard focus. A view's place is its number."""
NO_TASKS = hint("No tasks. Add one: ", "fleet submit gemm")


@dataclass
class Overlay:
    """A scrollable text that covers the view."""

    title: str
    lines: Callable[[int], list[Line]]


@dataclass
class ScreenState:
    """Everything that the views draw.

    `column` is the map's horizontal cursor. Its vertical cursor is `cursors["map"]`. `picking`
    is the text typed in the picker, while that is open. Esc goes back along `trail`.
    """

    field_title: str
    view: str = "fleet"
    readonly: bool = False
    frame: Frame | None = None
    latest_data: ViewData | None = None
    error: str = ""
    typing: bool = False
    picking: str | None = None
    too_small: bool = False
    toast: tuple[str, str] | None = None
    overlay: Overlay | None = None
    trail: list[str] = field(default_factory=list)
    workload_task: str = ""
    shape_sort: str = "Share"
    scope_key: str = ""
    device: str | None = None
    axes: Axes | None = None
    sort: str = "When"
    reverse: bool = False
    column: Cursor = field(default_factory=Cursor)
    cursors: defaultdict[str, Cursor] = field(default_factory=lambda: defaultdict(Cursor))
    filters: defaultdict[str, str] = field(default_factory=lambda: defaultdict(str))
    panes: dict[str, str] = field(default_factory=lambda: {v: each[0] for v, each in PANES.items()})
    _cache: dict[str, tuple[Sequence[object], Any]] = field(default_factory=dict)

    @property
    def pane(self) -> str:
        if self.picking is not None:
            return "picker"
        return "overlay" if self.overlay else self.panes[self.view]

    @property
    def cursor(self) -> Cursor:
        return self.cursors[self.pane]

    @property
    def scope(self) -> Scope | None:
        """The selected task and shape. By default, one that is being searched."""
        if self.frame is None:
            return None
        if chosen := self.frame.scopes.get(self.scope_key):
            return chosen
        scopes = self.frame.scopes.values()
        busy = (each for each in scopes if any(not search.stopped for search in each.searches))
        first = next(chain(busy, (each for each in scopes if each.searches), scopes), None)
        if first and self.view in ("field", "trials"):
            self.select_scope(first.key, None)
        return first

    @property
    def workload(self) -> Workload | None:
        """The selected workload. By default, one that is being searched, or else the latest."""
        workloads = self.frame.totals.workloads if self.frame else []
        chosen = (each for each in workloads if self.workload_task in each.tasks)
        busy = (w for w in workloads for d in w.devices if d.summary.progress.state == "searching")
        latest = sorted(workloads, key=lambda each: -each.span[1])
        if first := next(chain(chosen, busy, latest), None):
            self.workload_task = first.tasks[0]
        return first

    @property
    def query(self) -> ViewQuery:
        if self.view == "winners":
            cursor = self.cursors["winners"]
            return ViewQuery(self.view, winner=cursor.item, shown=tuple(cursor.shown))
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
        """From a workload, the other views open on its selected shape."""
        scope, device = self.cursors["shapes"].item, self.cursors["devices"].item
        if self.view == "workload" and scope and device:
            self.cursors["shapes"].pinned = True
            name = device.summary.device
            self.select_scope(scope.key, name if name in scope.devices else None)
        self.view, self.overlay, self.picking, self.trail = view, None, None, []

    def switch(self, view: str) -> None:
        """Shows a tab. If the user came from a workload, Esc still leads back to it."""
        returns = view != "workload" and "workload" in (*self.trail, self.view)
        self.show(view)
        self.trail = ["workload"] if returns else []

    def descend(self, view: str) -> None:
        """Shows a view from which Esc comes back to this one."""
        trail = [*self.trail, self.view] if view != self.view else self.trail
        self.show(view)
        self.trail = trail

    def sort_shapes(self, name: str) -> None:
        self.shape_sort, self.cursors["shapes"] = name, Cursor()

    def cached(self, name: str, inputs: Sequence[object], make: Callable[[], T]) -> T:
        """`make()`, which is called again only when the inputs have changed."""
        if name not in self._cache or self._cache[name][0] != inputs:
            self._cache[name] = inputs, make()
        made: T = self._cache[name][1]
        return made

    def open(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        self.overlay, self.cursors["overlay"] = Overlay(title, lines), Cursor()

    def select(self, pane: str, index: int) -> None:
        if pane in PANES[self.view]:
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
        above: Sequence[Line] = (),
    ) -> list[Line]:
        """A panel with a table. If `follows`, the top row stays selected until the user moves."""
        (width, height), cursor, focused = size, self.cursors[pane], self.pane == pane
        headed = any(column.title for column in table.columns)
        cursor.update(keys, height - 2 - headed - len(above))
        cursor.pinned |= bool(items) and not follows and pane in PANES[self.view]
        on_click = partial(self.select, pane) if pane in (*PANES[self.view], "picker") else None
        body = table.draw(items, cursor, width - 4, focused, on_click)
        if not items and self.filters[self.view] and not above:
            empty = hint("Nothing matches. Esc clears the filter.")
        rows = (body if headed else body[1:]) if items else empty
        return panel(title, [*above, *rows], width, height, cursor.place, focused)


def loading_hint(state: ScreenState) -> list[Line]:
    later = "Its trials will be read once the field is back."
    return hint(later if state.error else "Reading its trials…")


def task_column(
    frame: Frame, name_of: Callable[[T], str | None], style: str = "", drop_order: int = 0
) -> Column[T]:
    def brief(item: T) -> Text:
        return frame.short_names.get(name := name_of(item) or "", name)

    return Column(
        "Task",
        lambda item: name_of(item) or "",
        style,
        drop_order=drop_order,
        min_width=20,
        brief=brief,
        is_minor=True,
    )


def shape_column(
    scope_of: Callable[[T], Scope | None], among: Sequence[Scope] = (), drop_order: int = 0
) -> Column[T]:
    """A column of the variables that differ, or of their values alone where it is narrow."""

    def label(item: T, brief: bool) -> Text:
        scope = scope_of(item)
        return "" if scope is None else scope.label.brief if brief else scope.label.text

    one_task = bool(among) and among[0].task == among[-1].task
    return Column(
        "Shape",
        partial(label, brief=False),
        drop_order=drop_order,
        brief=partial(label, brief=True),
        brief_title=among[0].label.heading if one_task else "",
    )


def scope_title(state: ScreenState, scope: Scope) -> Line:
    devices = scope.devices
    where = state.device or (devices[0] if len(devices) == 1 else f"all {len(devices)} devices")
    shape = f" {scope.label.text}".rstrip()
    title = line_of(Span(scope.task, "title accent"), shape)
    return line_of(title, Span(" on ", "muted"), Span(where, "title")) if devices else title
