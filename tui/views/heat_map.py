"""The map of a space over two knobs."""

import math
from collections import Counter
from functools import partial

from tui.board import Board
from tui.data.heat import Cell, Heat, Spot
from tui.draw import marks
from tui.draw.lines import Line, Span, beside, fitted, line_of, width_of
from tuner.core.config import Value, label_of

MIN_CELL, MAX_CELL = 4, 16
_STEPS = 0.4, 0.6, 0.75, 0.88, 0.97
_RISING = "▁▂▃▅▆▇"


def word(value: Value) -> str:
    return label_of({"": value})[1:] or "off"


def _legend(tried: str) -> Line:
    heats = [Span(" ", f"heat{at}") for at in range(len(_STEPS) + 1)]
    return line_of(
        heats,
        Span(" % of best speed  ", "muted"),
        Span("●", "explorer"),
        Span(f" explorer  ╳ banned  * partly{tried}", "muted"),
    )


def chosen_spot(board: Board, heat: Heat) -> tuple[Value, Value]:
    across, down = board.column.index, board.cursors["map"].index
    return heat.across[min(across, len(heat.across) - 1)], heat.down[min(down, len(heat.down) - 1)]


def draw(
    board: Board, heat: Heat, explorers: Counter[Spot], width: int, height: int
) -> tuple[list[Line], Line]:
    """Also gives its legend."""
    margin = 1 + min(10, max(len(word(value)) for value in heat.down)) if heat.axes[1] else 0
    step = max(MIN_CELL, min(MAX_CELL, (width - margin) // len(heat.across)))
    rows = max(1, min(3, (height - 1) // len(heat.down)))
    whole = all(len(_coverage(c, heat.exact)) < step for c in heat.cells.values() if c.tried)
    across, down = board.column, board.cursors["map"]
    if not across.pinned and (timed := [s for s, cell in heat.cells.items() if cell.speed]):
        _start_at(board, heat, max(timed, key=lambda spot: heat.cells[spot].speed or 0))
    across.settle(list(map(repr, heat.across)), (width - margin) // step)
    down.settle(list(map(repr, heat.down)), (height - 1) // rows)
    columns = list(enumerate(heat.across))[across.top : across.top + across.page]

    def label(value: Value, chosen: bool, room: int) -> Line:
        return fitted(
            line_of(
                Span(
                    word(value).center(room - (room > MIN_CELL + 1)),
                    "bold accent" if chosen else "muted",
                )
            ),
            room,
        )

    lines = [
        [Span(" " * margin), *(s for x, v in columns for s in label(v, x == across.index, step))]
    ]
    for y, value in list(enumerate(heat.down))[down.top : down.top + down.page]:
        cells = [
            _cell(
                heat,
                spot := (repr(other), repr(value)),
                explorers[spot],
                step,
                rows,
                whole,
                board.pane == "map" and (x, y) == (across.index, down.index),
            )
            for x, other in columns
        ]
        for row in range(rows):
            line = label(value if row == 0 else " ", y == down.index, margin)
            for (x, _), cell in zip(columns, cells, strict=True):
                line += [span._replace(click=partial(_pick, board, x, y)) for span in cell[row]]
            lines.append(line)
    return lines, _legend("" if rows == 1 else "  n/m tried" if whole else "  (tried)")


def miniatures(board: Board, heat: Heat, devices: list[str], width: int, height: int) -> list[Line]:
    """Each device's own map, side by side, if there is room for them all."""
    tall = len(heat.down) + 2
    abreast = math.ceil(len(devices) / max(1, min(height // tall, math.ceil(len(devices) / 3))))
    step = min(4, (width // abreast - 2) // len(heat.across))
    wide = max(min(20, width // abreast - 2), step * len(heat.across)) + 2
    if height < tall or step < 1:
        return []

    def mark(device: str, spot: Spot) -> Span:
        best = (heat.cells.get(spot) or Cell()).bests.get(device)
        level = _level(best.speed or 0) if best else 0
        return (
            Span(_RISING[level] * step, f"ink{level}") if best else Span("·".center(step), "edge")
        )

    def miniature(device: str) -> list[Line]:
        rows = [[mark(device, (repr(x), repr(y))) for x in heat.across] for y in heat.down]
        click = partial(board.look_at, board.scope_key, device)
        lines = [[], line_of(Span(marks.model(device), "muted")), *rows]
        return [[span._replace(click=click) for span in fitted(line, wide)] for line in lines]

    bands = (devices[at : at + abreast] for at in range(0, len(devices), abreast))
    return [line for band in bands for line in beside(*map(miniature, band))]


def _level(speed: float) -> int:
    return sum(speed >= each for each in _STEPS)


def _start_at(board: Board, heat: Heat, spot: Spot) -> None:
    for cursor, values, key in (
        (board.column, heat.across, spot[0]),
        (board.cursors["map"], heat.down, spot[1]),
    ):
        cursor.keys = keys = list(map(repr, values))
        cursor.move_to(keys.index(key) if key in keys else 0)


def _pick(board: Board, x: int, y: int) -> None:
    board.column.move_to(x)
    board.select("map", y)


def _cell(
    heat: Heat, spot: Spot, explorers: int, step: int, rows: int, whole: bool, chosen: bool
) -> list[Line]:
    cell, gap = heat.cells.get(spot) or Cell(), step > MIN_CELL + 1
    room = step - gap
    if cell.banned == 1:
        text, style = "╳", "banned"
    elif (speed := cell.speed) is not None:
        text, style = (
            f"{min(100, int(100 * speed))}" + "%" * (room > 6),
            f"heat{_level(speed)}",
        )
    else:
        text, style = (
            ("fail" if room > 6 else "✗", "failed")
            if cell.tried
            else ("·" * bool(cell.size), "muted")
        )
    style = "here" if chosen else style
    dots = "●" * explorers if explorers <= (room - 5) // 2 or explorers <= 1 else f"●{explorers}"
    dots = dots if len(text) + len(dots) < room else dots[:1]
    head = [
        Span(text + "*" * (0 < cell.banned < 1), style),
        Span(dots, style + " explorer" * (not chosen)),
    ]
    below = _coverage(cell, heat.exact) if whole else f"({_brief(cell.tried)})"
    below = below * (cell.tried > 0 and len(below) <= room)
    lines = []
    for line in [head, [Span(below, style)], []][:rows]:
        spare, fill = max(0, room - width_of(line)), "" if rows == 3 and not line else style
        padded = [Span(" " * (spare // 2), fill), *line, Span(" " * (spare - spare // 2), fill)]
        lines.append([*fitted(padded, room), Span(" " * gap)])
    return lines


def _coverage(cell: Cell, exact: bool) -> str:
    return f"{_brief(cell.tried)}/{'~' * (not exact)}{_brief(cell.size)}"


def _brief(count: float) -> str:
    units = (1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")
    return next((f"{count / size:.0f}{unit}" for size, unit in units if count >= size), "1")
