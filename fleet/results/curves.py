"""Convergence curves for a terminal. plotille draws the lines, and rich colours them."""

from collections import Counter
from collections.abc import Sequence

from plotille import Canvas
from rich.text import Text

from fleet.results.tables import plain

ROWS = 13
COLOURS = "green", "cyan", "magenta", "yellow", "blue", "red", "bright_white", "dark_orange"
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
LABEL_COLUMNS = 6
_FLOORS = 0.96, 0.88, 0.8, 0.6, 0.4, 0.2, 0.0


def mark(index: int, colours: Sequence[str] = COLOURS) -> Text:
    """A curve's letter, which tells it from the others where there is no colour."""
    return plain(LETTERS[index % len(LETTERS)], f"bold {colours[index % len(colours)]}")


def chart(
    curves: Sequence[Sequence[float]],
    columns: int,
    rows: int = ROWS,
    colours: Sequence[str] = COLOURS,
    configs: int = 0,
) -> Text:
    """Draws rising curves of shares from 0 to 1. The first tenth of one may lie below the axis.

    A curve has one point for each config tried. With `configs`, the x axis is instead logarithmic
    from 1 to that number, and the points of the longest curve are spread evenly along it.
    """
    width, longest = max(10, columns - LABEL_COLUMNS), max(len(curve) for curve in curves)
    lowest = min(curve[len(curve) // 10] for curve in curves)
    floor = next(floor for floor in _FLOORS if floor <= lowest)
    canvas = Canvas(width, rows, xmax=2 * width, ymax=4 * rows)  # A cell has 2 by 4 dots.
    paths = []
    for curve in curves:
        path, before = [], None
        for x in range(2 * width * len(curve) // longest):
            drop = (1 - curve[x * longest // (2 * width)]) / (1 - floor)
            y = 4 * rows - 2 - round(drop * 4 * (rows - 1))
            start = max(0, y if before is None else min(y, before + 1))
            if y >= 0:
                canvas.line(x, start, x, y)
                path += [(rows - 1 - row, x // 2) for row in range(y // 4, start // 4 - 1, -1)]
            before = y
        paths.append(list(dict.fromkeys(path)))

    dots = canvas.plot().splitlines()
    cells = {
        (row, column): Text(dots[row][column], colours[index % len(colours)])
        for index, path in enumerate(paths)
        for row, column in path
    }
    shared = Counter(place for path in paths for place in path)
    for index, path in enumerate(paths):
        if own := [place for place in path if shared[place] == 1] or path:
            cells[own[len(own) * (index + 1) // (len(curves) + 1)]] = mark(index, colours)

    lines, step = [], next((step for step in (3, 4, 2) if (rows - 1) % step == 0), rows - 1)
    for row in range(rows):
        label = f"{1 - row * (1 - floor) / (rows - 1):4.0%} ┤" if row % step == 0 else "     │"
        line = Text.assemble((label, "dim"), *(cells.get((row, c), " ") for c in range(width)))
        lines.append(line)
    first, last = (1, configs) if configs else (0, longest)
    title = "configs tried, log scale" if configs else "configs tried"
    lines.append(Text("     └" + "─" * width, "dim"))
    lines.append(Text(f"      {first}{title.center(width - len(str(last)) - 1)}{last}", "dim"))
    return Text("\n").join(lines)
