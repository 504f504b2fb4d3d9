"""The map of a space over two knobs."""

import math
from collections import Counter
from functools import partial

from tui.data.heat import Cell, CellKey, HeatMap
from tui.draw import glyphs
from tui.draw.lines import Line, Span, beside, fitted, line_of, width_of
from tui.state import ScreenState
from tuner.core.config import Value, label_of

MIN_CELL, MAX_CELL = 4, 16
_STEPS = 0.4, 0.6, 0.75, 0.88, 0.97


def value_label(value: Value) -> str:
    return "off" if value == "" else label_of({"": value})[1:]


def _legend(tried: str) -> Line:
    heats = [Span(" ", f"heat{at}") for at in range(len(_STEPS) + 1)]
    speed, rest = " % of best speed  ", f" explorer  ╳ banned  * partly{tried}"
    return line_of(heats, Span(speed, "muted"), Span("●", "explorer"), Span(rest, "muted"))


def chosen_values(state: ScreenState, heat: HeatMap) -> tuple[Value, Value]:
    across, down = state.column.index, state.cursors["map"].index
    return heat.across[min(across, len(heat.across) - 1)], heat.down[min(down, len(heat.down) - 1)]


def draw(
    state: ScreenState, heat: HeatMap, explorers: Counter[CellKey], width: int, height: int
) -> tuple[list[Line], Line]:
    """Returns the map's lines and its legend."""
    margin = 1 + min(10, max(len(value_label(value)) for value in heat.down)) if heat.axes[1] else 0
    step = max(MIN_CELL, min(MAX_CELL, (width - margin) // len(heat.across)))
    rows = max(1, min(3, (height - 1) // len(heat.down)))
    whole = all(len(_coverage(c, heat.exact)) < step for c in heat.cells.values() if c.tried)
    across, down = state.column, state.cursors["map"]
    if not across.pinned and (timed := [s for s, cell in heat.cells.items() if cell.speed]):
        _start_at(state, heat, max(timed, key=lambda key: heat.cells[key].speed or 0))
    across.update(list(map(repr, heat.across)), (width - margin) // step)
    down.update(list(map(repr, heat.down)), (height - 1) // rows)
    columns = list(enumerate(heat.across))[across.top : across.top + across.page]

    def label(value: Value, chosen: bool, room: int) -> Line:
        text = value_label(value).center(room - 1 if room > MIN_CELL + 1 else room)
        return fitted(line_of(Span(text, "bold accent" if chosen else "muted")), room)

    def cell_at(x: int, y: int) -> list[Line]:
        key = repr(heat.across[x]), repr(heat.down[y])
        chosen = state.pane == "map" and (x, y) == (across.index, down.index)
        return _cell(heat, key, explorers[key], step, rows, whole, chosen)

    head = (span for x, value in columns for span in label(value, x == across.index, step))
    lines = [[Span(" " * margin), *head]]
    for y, value in list(enumerate(heat.down))[down.top : down.top + down.page]:
        cells = [cell_at(x, y) for x, _ in columns]
        for row in range(rows):
            line = label(value if row == 0 else " ", y == down.index, margin)
            for (x, _), cell in zip(columns, cells, strict=True):
                line += [span._replace(click=partial(_pick, state, x, y)) for span in cell[row]]
            lines.append(line)
    return lines, _legend("" if rows == 1 else "  n/m tried" if whole else "  (tried)")


def thumbnails(
    state: ScreenState, heat: HeatMap, devices: list[str], width: int, height: int
) -> list[Line]:
    """A small map for each device, side by side, if all of them fit."""
    tall = len(heat.down) + 2
    per_row = math.ceil(len(devices) / max(1, min(height // tall, math.ceil(len(devices) / 3))))
    step = min(4, (width // per_row - 2) // len(heat.across))
    wide = max(min(20, width // per_row - 2), step * len(heat.across)) + 2
    if height < tall or step < 1:
        return []

    def mark(device: str, key: CellKey) -> Span:
        best = (heat.cells.get(key) or Cell()).bests.get(device)
        if best is None:
            return Span("·".center(step), "edge")
        level = _level(best.speed or 0)
        return Span(glyphs.RISING[level] * step, f"ink{level}")

    def thumbnail(device: str) -> list[Line]:
        rows = [[mark(device, (repr(x), repr(y))) for x in heat.across] for y in heat.down]
        click = partial(state.select_scope, state.scope_key, device)
        lines = [[], line_of(Span(glyphs.short_device(device), "muted")), *rows]
        return [[span._replace(click=click) for span in fitted(line, wide)] for line in lines]

    bands = (devices[at : at + per_row] for at in range(0, len(devices), per_row))
    return [line for band in bands for line in beside(*map(thumbnail, band))]


def _level(speed: float) -> int:
    return sum(speed >= each for each in _STEPS)


def _start_at(state: ScreenState, heat: HeatMap, key: CellKey) -> None:
    cursors = state.column, state.cursors["map"]
    for cursor, values, wanted in zip(cursors, (heat.across, heat.down), key, strict=True):
        cursor.keys = keys = list(map(repr, values))
        cursor.move_to(keys.index(wanted) if wanted in keys else 0)


def _pick(state: ScreenState, x: int, y: int) -> None:
    state.column.move_to(x)
    state.select("map", y)


def _cell(
    heat: HeatMap, key: CellKey, explorers: int, step: int, rows: int, whole: bool, chosen: bool
) -> list[Line]:
    cell, gap = heat.cells.get(key) or Cell(), 1 if step > MIN_CELL + 1 else 0
    room = step - gap
    if cell.banned == 1:
        text, style = "╳", "banned"
    elif (speed := cell.speed) is not None:
        text = f"{min(100, int(100 * speed))}" + ("%" if room > 6 else "")
        style = f"heat{_level(speed)}"
    elif cell.tried:
        text, style = "fail" if room > 6 else "✗", "failed"
    else:
        text, style = "·" if cell.size else "", "muted"
    style = "here" if chosen else style
    dots = "●" * explorers if explorers <= (room - 5) // 2 or explorers <= 1 else f"●{explorers}"
    dots = dots if len(text) + len(dots) < room else dots[:1]
    head = [
        Span(text + ("*" if 0 < cell.banned < 1 else ""), style),
        Span(dots, style + (" explorer" if not chosen else "")),
    ]
    below = _coverage(cell, heat.exact) if whole else f"({_brief(cell.tried)})"
    below = below if cell.tried and len(below) <= room else ""
    lines = []
    for line in [head, [Span(below, style)], []][:rows]:
        spare, fill = max(0, room - width_of(line)), "" if rows == 3 and not line else style
        padded = [Span(" " * (spare // 2), fill), *line, Span(" " * (spare - spare // 2), fill)]
        lines.append([*fitted(padded, room), Span(" " * gap)])
    return lines


def _coverage(cell: Cell, exact: bool) -> str:
    return f"{_brief(cell.tried)}/{'' if exact else '~'}{_brief(cell.size)}"


def _brief(count: float) -> str:
    units = (1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")
    return next((f"{count / size:.0f}{unit}" for size, unit in units if count >= size), "1")
