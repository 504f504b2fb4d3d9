"""A table that stays quick with many rows. Rich takes half a millisecond to lay out each."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import COLOR_SYSTEMS, Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from fleet.core.text import printable

GAP = "  "


class LongTable(Table):
    """Each row is one line, which the terminal wraps if it must. Each cell has one style."""

    lines: Sequence[Sequence[str | Text]] = ()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        headers = [Text(str(column.header), "bold") for column in self.columns]
        rows = [headers, *self.lines] if self.show_header else self.lines
        columns = [
            _padded(cells, column.justify == "right", console)
            for column, cells in zip(self.columns, zip_longest(*rows, fillvalue=""), strict=True)
        ]
        if self.title:
            yield self.title
        yield Segment("".join(GAP.join(row) + "\n" for row in zip(*columns, strict=True)))


def _padded(cells: Sequence[str | Text], to_right: bool, console: Console) -> list[str]:
    texts = [printable(cell) if isinstance(cell, str) else cell.plain for cell in cells]
    widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
    if console.color_system:
        colours = None if console.no_color else COLOR_SYSTEMS[console.color_system]
        for at, cell in enumerate(cells):
            if isinstance(cell, Text):
                style = console.get_style(cell.style or "none")
                texts[at] = style.render(cell.plain, color_system=colours)
    most, pairs = max(widths), zip(texts, widths, strict=True)
    if to_right:
        return [" " * (most - width) + text for text, width in pairs]
    return [text + " " * (most - width) for text, width in pairs]
