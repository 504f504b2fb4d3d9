"""Falling curves, drawn in braille dots. A cell has 2 by 4 of them."""

from collections.abc import Sequence
from itertools import groupby

from tui.draw.lines import Line, Span

_BRAILLE = 0x2800
_DOTS = (0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80)


def plot(
    curves: Sequence[tuple[Sequence[float], str]],
    low: float,
    high: float,
    width: int,
    height: int,
) -> list[Line]:
    """Each curve comes with its style, and spans the width. Later ones are drawn on top."""
    cells: dict[tuple[int, int], tuple[int, str]] = {}
    last_x, last_y = 2 * width - 1, 4 * height - 1
    for values, style in curves:
        before = None
        for x in range(last_x + 1):
            drop = (high - values[x * (len(values) - 1) // last_x]) / (high - low or 1)
            y = max(0, min(last_y, round(drop * last_y)))
            for dot in range(y if before is None else min(y, before + 1), y + 1):
                dots, _ = cells.get(at := (dot // 4, x // 2), (0, ""))
                cells[at] = dots | _DOTS[dot % 4][x % 2], style
            before = y
    rows = ([cells.get((y, x), (0, "")) for x in range(width)] for y in range(height))
    return [
        [
            Span("".join([chr(_BRAILLE + dots) if dots else " " for dots, _ in run]), style)
            for style, run in groupby(row, lambda cell: cell[1])
        ]
        for row in rows
    ]
