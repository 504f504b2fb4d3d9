"""Convergence curves, drawn in Braille dots."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from fleet.results.tables import plain

ROWS = 13
COLOURS = "green", "cyan", "magenta", "yellow", "blue", "red", "bright_white", "dark_orange"
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
LABEL_COLUMNS = 6
_BLANK = 0x2800
_DOTS = (0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80)
_FLOORS = 0.96, 0.88, 0.8, 0.6, 0.4, 0.2, 0.0


def mark(index: int, colours: Sequence[str] = COLOURS) -> Text:
    """A curve's letter, so that it can be told from the others without colour too."""
    return plain(LETTERS[index % len(LETTERS)], f"bold {colours[index % len(colours)]}")


def chart(
    curves: Sequence[Sequence[float]],
    columns: int,
    rows: int = ROWS,
    colours: Sequence[str] = COLOURS,
    configs: int = 0,
) -> Text:
    """A curve has a share from 0 to 1 for each config. The first tenth may lie off the scale.

    With `configs`, the points of the longest curve are spread evenly over their logarithm.
    """
    width, longest = max(10, columns - LABEL_COLUMNS), max(len(curve) for curve in curves)
    lowest = min(curve[len(curve) // 10] for curve in curves)
    floor = next(floor for floor in _FLOORS if floor <= lowest)
    dots = [[0] * width for _ in range(rows)]
    cells: dict[tuple[int, int], Text] = {}
    paths = []
    for index, curve in enumerate(curves):
        before, path = None, []
        for x in range(2 * width * len(curve) // longest):
            share = curve[x * longest // (2 * width)]
            y = round((1 - share) / (1 - floor) * 4 * (rows - 1)) + 1
            for dot in range(y, min(4 * rows, max(y + 1, before or 0))):
                row, column = dot // 4, x // 2
                dots[row][column] |= _DOTS[dot % 4][x % 2]
                colour = colours[index % len(colours)]
                cells[row, column] = Text(chr(_BLANK + dots[row][column]), colour)
                path.append((row, column))
            before = y
        paths.append(list(dict.fromkeys(path)))
    shared = Counter(place for each in paths for place in each)
    for index, path in enumerate(paths):
        if own := [place for place in path if shared[place] == 1] or path:
            cells[own[len(own) * (index + 1) // (len(curves) + 1)]] = mark(index, colours)

    lines, step = [], next((step for step in (3, 4, 2) if (rows - 1) % step == 0), rows - 1)
    for row in range(rows):
        label = f"{1 - row * (1 - floor) / (rows - 1):4.0%} ┤" if row % step == 0 else "     │"
        line = Text.assemble((label, "dim"), *(cells.get((row, c), " ") for c in range(width)))
        lines.append(line)
    title = ("configs tried" + ", log scale" * bool(configs)).center(
        width - len(str(configs or longest)) - 1
    )
    lines += [
        Text("     └" + "─" * width, "dim"),
        Text(f"      {int(bool(configs))}{title}{configs or longest}", "dim"),
    ]
    return Text("\n").join(lines)
