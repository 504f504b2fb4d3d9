"""A table that draws only its visible rows, and keeps its selection when the rows change."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from tui.draw.lines import Click, Line, Span, Text, fitted, line_of, styled, width_of

T = TypeVar("T")
GAP = 2
_GAP = Span(" " * GAP)


@dataclass(frozen=True)
class Column(Generic[T]):
    """A table column. It is hidden if all its cells are empty. `style` is for plain strings.

    When space is short, columns shrink to `min_width`, and then the column with the highest
    `drop_order` is dropped. A column with a `brief` form shows that, under `brief_title`, unless
    its full cells fit. One that `is_minor` gets them only if every other column fits too.
    """

    title: str
    cell: Callable[[T], Text]
    style: str = ""
    _: KW_ONLY
    drop_order: int = 0
    right: bool = False
    min_width: int = 1000
    click: Click | None = None
    brief: Callable[[T], Text] | None = None
    brief_title: str = ""
    is_minor: bool = False


@dataclass
class Cursor:
    """A table's selection and scroll position.

    It keeps its index until it is `pinned`, and then follows its row. `item` is that row as last
    drawn, and `shown` the rows on screen.
    """

    index: int = 0
    top: int = 0
    pinned: bool = False
    item: Any = None
    shown: Sequence[Any] = ()
    page: int = 1
    keys: Sequence[Hashable] = ()
    widths: dict[int, int] = field(default_factory=dict)

    def move_to(self, index: int) -> None:
        self.index, self.pinned = max(0, min(index, len(self.keys) - 1)), True

    def aim_at(self, key: Hashable) -> None:
        """Selects the row with this key at the next update."""
        self.keys, self.index, self.top, self.pinned = [key], 0, 0, True

    def update(self, keys: Sequence[Hashable], page: int) -> None:
        key = self.keys[self.index] if self.pinned and self.keys else None
        stayed = self.index < len(keys) and keys[self.index] == key
        if key is not None and not stayed and key in keys:
            moved = keys.index(key) - self.index
            self.index, self.top = self.index + moved, self.top and self.top + moved
        self.keys, self.page = keys, max(1, page)
        self.index = max(0, min(self.index, len(keys) - 1))
        self.top = min(max(self.top, self.index - self.page + 1), self.index)
        self.top = max(0, min(self.top, len(keys) - self.page))

    @property
    def place(self) -> str:
        return f"{self.index + 1:,} of {len(self.keys):,}" if len(self.keys) > self.page else ""


@dataclass(frozen=True)
class Table(Generic[T]):
    """A list of columns. A row's `note`, if any, replaces its columns from `note_from` on."""

    columns: Sequence[Column[T]]
    note: Callable[[T], Text] = lambda item: ""
    note_from: str = ""

    def draw(
        self,
        items: Sequence[T],
        cursor: Cursor,
        width: int,
        focused: bool = False,
        on_click: Callable[[int], None] | None = None,
    ) -> list[Line]:
        """Draws the header and the visible rows. Call `cursor.update` for these items first."""
        shown = cursor.shown = items[cursor.top : cursor.top + cursor.page]
        cursor.item = items[cursor.index] if items else None
        cells = [[styled(each.cell(item), each.style) for each in self.columns] for item in shown]
        briefs = {
            at: [styled(each.brief(item), each.style) for item in shown]
            for at, each in enumerate(self.columns)
            if each.brief
        }
        widths = self._widths(cells, briefs, cursor, width - 1)
        titles = [[Span(column.title, "muted", column.click)] for column in self.columns]
        for at in briefs.keys() & widths.keys():
            if widths[at] < cursor.widths[at]:
                if 0 < len(title := self.columns[at].brief_title) <= widths[at]:
                    titles[at] = line_of(titles[at][0]._replace(text=title))
                for row, brief in zip(cells, briefs[at], strict=True):
                    row[at] = brief
        lines = [[Span(" "), *self._row(titles, widths, [])]]
        for index, (item, row) in enumerate(zip(shown, cells, strict=True), cursor.top):
            chosen = focused and index == cursor.index
            marker = Span("▌" if chosen else " ", "accent")
            line = [marker, *self._row(row, widths, line_of(self.note(item)))]
            click, more = on_click and partial(on_click, index), " chosen" if chosen else ""
            lines.append([Span(s.text, s.style + more, click) for s in fitted(line, width)])
        return lines

    def draw_all(self, items: Sequence[T], width: int) -> list[Line]:
        return self.draw(items, Cursor(page=len(items)), width)

    def _row(self, cells: list[Line], widths: dict[int, int], note: Line) -> Line:
        line: Line = []
        titles = [column.title for column in self.columns]
        note_at = titles.index(self.note_from) if width_of(note) else len(titles)
        for at, width in widths.items():
            if line:
                line.append(_GAP)
            if at >= note_at:
                return line + note
            line += fitted(cells[at], width, self.columns[at].right)
        return [*line, _GAP, *note] if width_of(note) else line

    def _widths(
        self, cells: list[list[Line]], briefs: dict[int, list[Line]], cursor: Cursor, room: int
    ) -> dict[int, int]:
        """The width of each shown column. Widths only grow, so that columns do not jump."""
        for at in range(len(self.columns)):
            widest = max((width_of(row[at]) for row in cells), default=0)
            cursor.widths[at] = max(cursor.widths.get(at, 0), widest)
        wanted = {
            at: max(cursor.widths[at], len(column.title))
            for at, column in enumerate(self.columns)
            if cursor.widths[at]
        }

        narrow = {}
        for at, lines in briefs.items():
            cursor.widths[~at] = max(cursor.widths.get(~at, 0), *map(width_of, lines), 0)
            narrow[at] = max(cursor.widths[~at], len(self.columns[at].title))

        def min_width(at: int) -> int:
            return min(wanted[at], self.columns[at].min_width, narrow.get(at, room))

        while len(wanted) > 1 and sum(min_width(at) + GAP for at in wanted) - GAP > room:
            del wanted[max(wanted, key=lambda at: (self.columns[at].drop_order, at))]
        widths = {at: min_width(at) for at in wanted}
        spare = room + GAP - sum(width + GAP for width in widths.values())
        for at in sorted(
            narrow.keys() & widths.keys(), key=lambda at: (self.columns[at].is_minor, at)
        ):
            others = (wanted[other] - widths[other] for other in widths if other != at)
            if wanted[at] - widths[at] <= spare - (sum(others) if self.columns[at].is_minor else 0):
                widths[at], spare = wanted[at], spare - wanted[at] + widths[at]
            else:
                wanted[at] = narrow[at]
        while spare > 0 and (short := [at for at in widths if widths[at] < wanted[at]]):
            for at in short[:spare]:
                widths[at], spare = widths[at] + 1, spare - 1
        return widths
