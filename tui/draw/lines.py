"""Lines of styled text. Text and style stay separate, so that no name is ever parsed as markup."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from fleet.core.text import printable

LABEL_WIDTH = 10
_cells = lru_cache(maxsize=4096)(cell_len)

Click = Callable[[], None]


class Span(NamedTuple):
    """A piece of text. `style` holds style names from the palette."""

    text: str
    style: str = ""
    click: Click | None = None


Line = list[Span]
Text = str | Span | Line


def line_of(*parts: Text) -> Line:
    spans: Line = []
    for part in parts:
        spans += part if isinstance(part, list) else [Span(part) if isinstance(part, str) else part]
    return [s if s.text.isprintable() else s._replace(text=printable(s.text)) for s in spans]


def styled(text: Text, style: str) -> Line:
    """Gives a string this style. Spans keep their own."""
    if isinstance(text, str):
        return [Span(text if text.isprintable() else printable(text), style)]
    return line_of(text)


def width_of(line: Line) -> int:
    width = 0
    for text, _, _ in line:
        width += len(text) if text.isascii() else _cells(text)
    return width


def fitted(line: Line, width: int, right: bool = False) -> Line:
    """The line, padded or truncated to exactly this width."""
    if (spare := width - width_of(line)) >= 0:
        padding = [Span(" " * spare)] if spare else []
        return padding + line if right else line + padding
    kept: Line = []
    room = width - 1
    for span in line if width > 0 else ():
        if cell_len(span.text) > room:
            return [*kept, span._replace(text=set_cell_size(span.text, room) + "…")]
        kept.append(span)
        room -= cell_len(span.text)
    return kept


def joined(parts: Iterable[Text], gap: Text) -> Line:
    return line_of(*[each for part in parts for each in (gap, part)][1:])


def wrapped(text: str, width: int, style: str = "") -> list[Line]:
    paragraphs = printable(text.expandtabs(4), keep="\n").split("\n")
    # Wide characters take two cells each, and textwrap counts them as one.
    narrow = [max(1, width * len(each) // max(1, cell_len(each))) for each in paragraphs]
    lines = (textwrap.wrap(p, n) or [""] for p, n in zip(paragraphs, narrow, strict=True))
    return [[Span(line, style)] for each in lines for line in each]


def labelled(facts: Iterable[tuple[str, str | Span | None]], width: int) -> list[Line]:
    """Each fact's text, wrapped, with its label to the left. Empty facts are left out."""
    lines = []
    for label, fact in facts:
        text, style, _ = fact if isinstance(fact, Span) else Span(fact or "")
        for at, line in enumerate(wrapped(text, width - LABEL_WIDTH, style) if text else []):
            lines.append([Span(("" if at else label).ljust(LABEL_WIDTH), "muted"), *line])
    return lines


def filled(lines: Sequence[Line], width: int, height: int) -> list[Line]:
    """The lines, padded or truncated to exactly this size."""
    return [fitted(lines[at] if at < len(lines) else [], width) for at in range(height)]


def beside(*blocks: Sequence[Line]) -> list[Line]:
    return [[span for line in row for span in line] for row in zip_longest(*blocks, fillvalue=[])]


def panel(
    title: Text,
    body: Sequence[Line],
    width: int,
    height: int,
    footer: Text = "",
    focused: bool = False,
) -> list[Line]:
    """A box with a title. The body gets `width - 4` columns and `height - 2` rows."""
    edge = "accent" if focused else "edge"
    head = styled(title, "title accent" if focused else "title")

    def rule(corners: str, label: Line, right: bool) -> Line:
        length = width_of(label)
        label = line_of(" ", fitted(label, min(length, width - 6)), " ") if length else []
        rest = "─" * max(0, width - 3 - width_of(label))
        before, after = (rest, "─") if right else ("─", rest)
        return [Span(corners[0] + before, edge), *label, Span(after + corners[1], edge)]

    left, right = Span("│ ", edge), Span(" │", edge)
    inside = ([left, *row, right] for row in filled(body, width - 4, height - 2))
    return [rule("╭╮", head, False), *inside, rule("╰╯", styled(footer, "muted"), True)][:height]


def hint(text: str, command: str = "") -> list[Line]:
    """The text for an empty panel."""
    return [line_of(Span(text, "muted"), Span(command, "bold accent"))]
