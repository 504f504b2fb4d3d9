"""The Field view: the heat map, each agent's choices, holds and releases."""

import math
from collections import Counter
from typing import NamedTuple

from fleet.core.text import counted, date_text, value_text
from fleet.field.records import Decision, Presence
from tui.data.frames import Frame
from tui.data.heat import Cell, CellKey, HeatMap, cell_key_of
from tui.data.scopes import Scope, scope_key
from tui.draw import glyphs
from tui.draw.lines import Line, Span, Text, beside, fitted, hint, joined, line_of, panel, wrapped
from tui.draw.table import Column, Table
from tui.state import NO_TASKS, ScreenState, loading_hint, scope_title, shape_column, task_column
from tui.views import heat_map
from tuner.core.config import Config, label_of, literal_of

WIDE = 140
SIDE = 46


class ChoiceRow(NamedTuple):
    """One of a box's choices. It took the one of rank 0, and passed over the others."""

    box: Presence
    rank: int
    choice: Decision


def _rows_of(box: Presence) -> list[ChoiceRow]:
    return [ChoiceRow(box, rank, choice) for rank, choice in enumerate(box.choices)]


def draw(state: ScreenState, frame: Frame, width: int, height: int) -> list[Line]:
    boxes = [box for box in frame.boxes if box.choices]
    most = max(4, height // 3 - 3)
    roomy = 2 * len(boxes) <= most
    rows = [row for box in boxes for row in _rows_of(box)[: 2 if roomy else 1]]
    shown = state.matching(
        rows,
        lambda r: (
            r.box.box,
            r.box.device,
            r.choice.task,
            label_of(r.choice.shape | (r.choice.basin or {})),
        ),
    )
    holds, releases = _holds(frame), _releases(frame)
    bottom_height = 2 + min(max(len(holds), len(releases)), max(1, height // 12))
    choices_height = 3 + max(1, min(len(shown), most))
    map_height = height - choices_height - bottom_height
    keys = [(box.box, at) for box, at, _ in shown]
    title = "Choices: value - congestion - switching"
    size, empty = (width, choices_height), hint("No agent is searching.")
    choices = state.table_panel("choices", title, _choices(frame, width), shown, keys, size, empty)
    half = width // 2
    rest = beside(
        panel("Holds", holds, half, bottom_height),
        panel("Releases", releases, width - half, bottom_height),
    )
    return _map(state, frame, width, map_height) + choices + rest


def cell_config(state: ScreenState, heat: HeatMap) -> Config:
    """The knobs' values in the chosen cell."""
    pairs = zip(heat.axes, heat_map.chosen_values(state, heat), strict=True)
    return {knob: value for knob, value in pairs if knob}


def rule_of_cell(state: ScreenState, heat: HeatMap) -> str:
    return " and ".join(
        f"not ({heat.when[knob]})"
        if value == "" and knob in heat.when
        else f"{knob} == {literal_of(value)}"
        for knob, value in cell_config(state, heat).items()
    )


def _name_of_cell(state: ScreenState, heat: HeatMap) -> str:
    values = cell_config(state, heat).items()
    return " ".join(f"{knob}={heat_map.value_label(value)}" for knob, value in values)


def chosen_cell(state: ScreenState, heat: HeatMap) -> Cell:
    return heat.cells.get(cell_key_of(cell_config(state, heat), heat.axes)) or Cell()


def _map(state: ScreenState, frame: Frame, width: int, height: int) -> list[Line]:
    scope, data, focused = state.scope, state.data, state.pane == "map"
    if scope is None or data is None or (heat := data.heat) is None:
        waiting = hint("This task cannot be read here.") if data else loading_hint(state)
        if scope and scope.submission is None:
            waiting = hint("It has only imported trials, and so no map. To list them, press ", "4")
        return panel("Map", waiting if scope else NO_TASKS, width, height, focused=focused)
    side = SIDE if width >= WIDE else 0
    explorers = _explorers(state, frame, scope, heat)
    lines, legend = heat_map.draw(state, heat, explorers, width - side - 4, height - 3 - (not side))
    axes = line_of(Span("across ", "muted"), Span(heat.axes[0], "bold"))
    if heat.axes[1]:
        axes += line_of(Span("   down ", "muted"), Span(heat.axes[1], "bold"))
    cursors = {"column": state.column, "row": state.cursors["map"]}
    parts = [f"{name} {cursor.place}" for name, cursor in cursors.items() if cursor.place]
    if data.left_out:
        parts.append(f"{data.left_out:,} older trials left out")
    axes += [Span(f"   {part}", "muted") for part in parts]
    cell, name = chosen_cell(state, heat), _name_of_cell(state, heat)
    if state.device is None and len(scope.searches) > 1:
        room = width - side - 4, height - 4 - len(lines)
        lines += heat_map.thumbnails(state, heat, [s.subject.device for s in scope.searches], *room)
    if not side:
        lines += [[] for _ in range(height - 4 - len(lines))]
        lines.append(joined([Span(name, "bold"), *_facts(cell)], Span(" · ", "muted")))
    whole = panel(scope_title(state, scope), [axes, *lines], width - side, height, legend, focused)
    if not side:
        return whole
    return beside(whole, panel(name or "Cell", _cell_details(cell, side - 4), side, height))


def _explorers(state: ScreenState, frame: Frame, scope: Scope, heat: HeatMap) -> Counter[CellKey]:
    return Counter(
        cell_key_of(box.config, heat.axes)
        for box in frame.boxes
        if box.config and (box.task, box.shape) == (scope.task, scope.shape)
        if state.device in (None, box.device)
    )


def _facts(cell: Cell) -> list[str]:
    coverage = f" ({min(1, cell.tried / cell.size):.1%})" if cell.size and cell.tried else ""
    facts = [f"{cell.tried:,} tried{coverage}" if cell.size or cell.tried else "no config is here"]
    if cell.failed:
        facts.append(f"{cell.failed:,} failed")
    return facts + ([f"{cell.banned:.0%} banned"] if cell.banned else [])


def _cell_details(cell: Cell, width: int) -> list[Line]:
    lines = wrapped(", ".join(_facts(cell)), width)
    if not (bests := sorted(cell.bests.values(), key=lambda row: -(row.speed or 0))):
        return lines
    lines += [[], [Span("Each device's best here", "muted")]]
    for row in bests[:12]:
        name = fitted(line_of(glyphs.short_device(row.subject.device)), min(30, width - 24))
        figures = f" {row.speed:4.0%} {value_text(row.trial):>8}"
        lines.append([*name, Span(" "), glyphs.bar(row.speed or 0, 9, "good"), Span(figures)])
    lines += [[], [Span("The best config here", "muted")]]
    return lines + wrapped(glyphs.knobs(bests[0].trial.config), width)


def all_choices(box: Presence, frame: Frame, width: int) -> list[Line]:
    return _choices(frame, width).draw_all(_rows_of(box), width)


def _choices(frame: Frame, width: int) -> Table[ChoiceRow]:
    def scope(row: ChoiceRow) -> Scope | None:
        found = frame.scopes.get(scope_key(row.choice.task, row.choice.shape))
        return found if found and (found.label.differs or width >= WIDE) else None

    def faint(row: ChoiceRow, text: str) -> Span:
        return Span(text, "muted" if row.rank else "")

    def term(row: ChoiceRow, share: float) -> Text:
        if not math.isfinite(share):
            return Span("∞ banned", "bad")
        return faint(row, f"{share:.2%}" if share < 10 else "999%+")

    def picture(row: ChoiceRow) -> Text:
        """A bar of the value, split into the net payoff, switching and congestion."""
        choice, room = row.choice, min(36, width // 5)
        scale = room / (max(each.value for each in row.box.choices[:2]) or 1)
        terms = choice.value, choice.value - choice.congestion, choice.payoff
        value, uncrowded, payoff = (round(scale * min(choice.value, max(0, t))) for t in terms)
        return [
            Span("━" * payoff, "muted" if row.rank else "good"),
            Span("═" * (uncrowded - payoff), "accent"),
            Span("╌" * (value - uncrowded), "warn"),
        ]

    def urgency(row: ChoiceRow) -> Text:
        factor = row.choice.urgency
        return faint(row, f"{factor:.2g}x" if abs(factor - 1) > 0.05 else "")

    def basin(row: ChoiceRow) -> Text:
        return faint(row, glyphs.knobs(row.choice.basin or {}, 0) or "-")

    def box(row: ChoiceRow) -> Text:
        return Span("  passed over", "muted") if row.rank else Span(row.box.box, "bold")

    def brief_box(row: ChoiceRow) -> Text:
        return Span("  passed", "muted") if row.rank else box(row)

    among = filter(None, (scope(row) for each in frame.boxes for row in _rows_of(each)))
    columns: list[Column[ChoiceRow]] = [
        Column("Box", box, min_width=10, brief=brief_box, is_minor=True),
        task_column(frame, lambda r: r.choice.task, drop_order=2),
        shape_column(scope, sorted(among, key=lambda s: s.task)),
        Column(
            "Basin",
            lambda r: faint(r, label_of(r.choice.basin or {}) or "-"),
            min_width=12,
            brief=basin,
        ),
        Column("Value", lambda r: term(r, r.choice.value), right=True),
        Column("Congestion", lambda r: term(r, r.choice.congestion), right=True),
        Column("Switching", lambda r: term(r, r.choice.switching), right=True),
        Column("Urgency", urgency, drop_order=1, right=True),
        Column("━ net  ═ switching  ╌ congestion", picture, drop_order=3),
    ]
    return Table(columns)


def _holds(frame: Frame) -> list[Line]:
    return [
        line_of(
            Span(each.holder.resource, "bold warn"),
            f"  {each.holder.owner}",
            Span(f", {len(each.waiting)} waiting" if each.waiting else "", "muted"),
        )
        for each in frame.holds
    ] or hint("Nothing is held.")


def _releases(frame: Frame) -> list[Line]:
    return [
        line_of(
            Span(str(each.version), "bold accent"),
            f"  {counted(len(each.winners), 'winner')}  ",
            Span(date_text(each.at), "muted"),
            f"  {each.note}",
        )
        for each in frame.releases[:10]
    ] or hint("None yet: ", "fleet release")
