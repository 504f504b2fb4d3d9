"""The one widget: it shows lines, repaints only those that changed, and knows what was clicked."""

from rich.cells import cell_len
from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from tui.draw.lines import Line, Span
from tui.draw.palette import DARK, Palette, style_of

Plain = list[tuple[str, str]]


class Canvas(Widget):
    """Textual's own tables take a quarter of a core at a thousand rows."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self._shown: list[Plain] = []
        self._palette = DARK

    def show(self, lines: list[Line], palette: Palette) -> None:
        before, self.lines = self._shown if palette is self._palette else [], lines
        self._shown, self._palette = list(map(_merged, lines)), palette
        changed = [y for y, line in enumerate(self._shown) if before[y : y + 1] != [line]]
        if changed:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        line = self._shown[y] if y < len(self._shown) else [(" " * self.size.width, "")]
        return Strip([Segment(text, style_of(self._palette, style)) for text, style in line])

    def span_at(self, x: int, y: int) -> Span | None:
        for span in self.lines[y] if 0 <= y < len(self.lines) else ():
            if (x := x - cell_len(span.text)) < 0:
                return span
        return None


def _merged(line: Line) -> Plain:
    merged: Plain = []
    for text, style, _ in line:
        if merged and merged[-1][1] == style:
            merged[-1] = merged[-1][0] + text, style
        elif text:
            merged.append((text, style))
    return merged
