"""Lines of styled text. Text and style stay separate, so that no name is ever parsed as markup."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from fleet.core.text import printable

LABEL_WIDTH = 10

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
        spans += (
            [Span(part)] if isinstance(part, str) else [part] if isinstance(part, Span) else part
        )
    return [s if s.text.isprintable() else s._replace(text=printable(s.text)) for s in spans]


def width_of(line: Line) -> int:
    return sum(cell_len(span.text) for span in line)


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


def justified(left: Line, right: Line, width: int) -> Line:
    """Aligns two lines left and right. The right one is truncated if both do not fit."""
    return left + fitted(right, max(0, width - width_of(left)), right=True)


def joined(parts: Iterable[Text], gap: Text) -> Line:
    return line_of(*[each for part in parts for each in (gap, part)][1:])


def wrapped(text: str, width: int, style: str = "") -> list[Line]:
    paragraphs = printable(text.expandtabs(4), keep="\n").split("\n")
    # Wide characters take two cells each, and textwrap counts them as one.
    narrow = [max(1, width * len(each) // max(1, cell_len(each))) for each in paragraphs]
    lines = (textwrap.wrap(p, n) or [""] for p, n in zip(paragraphs, narrow, strict=True))
    return [[Span(line, style)] for each in lines for line in each]


def labelled(label: str, text: str, width: int, style: str = "") -> list[Line]:
    """Wrapped text with a label to its left. Empty text gives no lines."""
    lines = wrapped(text, width - LABEL_WIDTH, style) if text else []
    labels = [label, *[""] * len(lines)]
    return [
        [Span(name.ljust(LABEL_WIDTH), "muted"), *line]
        for name, line in zip(labels, lines, strict=False)
    ]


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
    head = (
        [Span(title, "title accent" if focused else "title")] if isinstance(title, str) else title
    )

    def rule(corners: str, label: Line, right: bool) -> Line:
        label = (
            line_of(" ", fitted(label, min(width_of(label), width - 6)), " ")
            if width_of(label)
            else []
        )
        rest = "─" * max(0, width - 3 - width_of(label))
        before, after = (rest, "─") if right else ("─", rest)
        return [Span(corners[0] + before, edge), *label, Span(after + corners[1], edge)]

    left, right = Span("│ ", edge), Span(" │", edge)
    rows = [*body, *[[] for _ in range(height - 2 - len(body))]][: max(0, height - 2)]
    note = line_of(Span(footer, "muted") if isinstance(footer, str) else footer)
    inside = ([left, *fitted(row, width - 4), right] for row in rows)
    return [rule("╭╮", line_of(head), False), *inside, rule("╰╯", note, True)][:height]


def hint(text: str, command: str = "") -> list[Line]:
    """The text for an empty panel."""
    return [line_of(Span(text, "muted"), Span(command, "bold accent"))]
