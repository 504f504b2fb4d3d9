"""Where the search is: the map, why each agent is where it is, and who holds what."""

import math
from collections import Counter

from fleet.core.text import counted, date_text, value_text
from fleet.field.records import Decision, Presence
from tui.board import Board
from tui.data.heat import Cell, Heat, Spot, spot_of
from tui.data.monitor import Frame, Scope
from tui.draw import marks
from tui.draw.lines import Line, Span, Text, beside, fitted, hint, joined, line_of, panel, wrapped
from tui.draw.table import Column, Cursor, Table
from tui.views import heat_map
from tui.views.scope import NO_TASKS, reading, scope_title
from tuner.core.config import Config, label_of, literal_of

WIDE = 140
SIDE = 46

Reason = tuple[Presence, int, Decision]


def draw(board: Board, frame: Frame, width: int, height: int) -> list[Line]:
    boxes = [box for box in frame.snapshot.boxes if box.choices]
    most = max(4, height // 3 - 3)
    roomy = 2 * len(boxes) <= most
    reasons = [
        (box, at, c) for box in boxes for at, c in enumerate(box.choices[: 2 if roomy else 1])
    ]
    shown = board.matching(
        reasons, lambda r: (r[0].box, r[0].device, r[2].task, label_of(r[2].basin or {}))
    )
    holds, releases = _holds(frame), _releases(frame)
    for_rest = 2 + min(max(len(holds), len(releases)), max(1, height // 12))
    for_choices = 3 + max(1, min(len(shown), most))
    for_map = height - for_choices - for_rest
    keys = [(box.box, at) for box, at, _ in shown]
    title = "Choices: value - congestion - switching"
    choices = board.listing(
        "choices",
        title,
        _choices(width),
        shown,
        keys,
        (width, for_choices),
        hint("No agent is searching."),
    )
    half = width // 2
    rest = beside(
        panel("Holds", holds, half, for_rest), panel("Releases", releases, width - half, for_rest)
    )
    return _map(board, frame, width, for_map) + choices + rest


def fixed_by(board: Board, heat: Heat) -> Config:
    """The knobs' values in the chosen cell."""
    pairs = zip(heat.axes, heat_map.chosen_spot(board, heat), strict=True)
    return {knob: value for knob, value in pairs if knob}


def rule_of_cell(board: Board, heat: Heat) -> str:
    return " and ".join(
        f"not ({heat.when[knob]})"
        if value == "" and knob in heat.when
        else f"{knob} == {literal_of(value)}"
        for knob, value in fixed_by(board, heat).items()
    )


def _name_of_cell(board: Board, heat: Heat) -> str:
    return " ".join(
        f"{knob}={heat_map.word(value)}" for knob, value in fixed_by(board, heat).items()
    )


def chosen_cell(board: Board, heat: Heat) -> Cell:
    return heat.cells.get(spot_of(fixed_by(board, heat), heat.axes)) or Cell()


def _map(board: Board, frame: Frame, width: int, height: int) -> list[Line]:
    scope, study, focused = board.scope, board.study, board.pane == "map"
    if scope is None or study is None or (heat := study.heat) is None:
        waiting = hint("This task cannot be read here.") if study else reading(board)
        return panel("Map", waiting if scope else NO_TASKS, width, height, focused=focused)
    side = SIDE if width >= WIDE else 0
    explorers = _explorers(board, frame, scope, heat)
    lines, legend = heat_map.draw(board, heat, explorers, width - side - 4, height - 3 - (not side))
    axes = line_of(Span("across ", "muted"), Span(heat.axes[0], "bold"))
    axes += line_of(Span("   down ", "muted"), Span(heat.axes[1], "bold")) * bool(heat.axes[1])
    parts = [
        f"{name} {c.place}"
        for name, c in (("column", board.column), ("row", board.cursors["map"]))
        if c.place
    ]
    parts += [f"{study.left_out:,} older trials left out"] * bool(study.left_out)
    axes += [Span(f"   {part}", "muted") for part in parts]
    cell = chosen_cell(board, heat)
    if board.device is None and len(scope.searches) > 1:
        devices = [search.subject.device for search in scope.searches]
        lines += heat_map.miniatures(
            board, heat, devices, width - side - 4, height - 4 - len(lines)
        )
    if not side:
        lines += [[] for _ in range(height - 4 - len(lines))]
        lines.append(
            joined([Span(_name_of_cell(board, heat), "bold"), *_facts(cell)], Span(" · ", "muted"))
        )
    whole = panel(
        scope_title(board, scope),
        [axes, *lines],
        width - side,
        height,
        legend,
        focused,
    )
    if not side:
        return whole
    return beside(
        whole, panel(_name_of_cell(board, heat) or "Cell", about(cell, side - 4), side, height)
    )


def _explorers(board: Board, frame: Frame, scope: Scope, heat: Heat) -> Counter[Spot]:
    return Counter(
        spot_of(box.config, heat.axes)
        for box in frame.boxes
        if box.config and (box.task, box.shape) == (scope.submission.name, scope.shape)
        if board.device in (None, box.device)
    )


def _facts(cell: Cell) -> list[str]:
    coverage = f" ({min(1, cell.tried / cell.size):.1%})" if cell.size and cell.tried else ""
    facts = [f"{cell.tried:,} tried{coverage}" if cell.size or cell.tried else "no config is here"]
    facts += [f"{cell.failed:,} failed"] * bool(cell.failed)
    return facts + [f"{cell.banned:.0%} banned"] * bool(cell.banned)


def about(cell: Cell, width: int) -> list[Line]:
    lines = wrapped(", ".join(_facts(cell)), width)
    if not (bests := sorted(cell.bests.values(), key=lambda row: -(row.speed or 0))):
        return lines
    lines += [[], [Span("Each device's best here", "muted")]]
    for row in bests[:12]:
        name = fitted(line_of(marks.model(row.subject.device)), min(30, width - 24))
        figures = f" {row.speed:4.0%} {value_text(row.record.trial):>8}"
        lines.append([*name, Span(" "), marks.bar(row.speed or 0, 9, "good"), Span(figures)])
    lines += [[], [Span("The best config here", "muted")]]
    return lines + wrapped(label_of(bests[0].record.trial.config), width)


def all_choices(box: Presence, width: int) -> list[Line]:
    reasons, cursor = [(box, at, choice) for at, choice in enumerate(box.choices)], Cursor()
    cursor.settle(range(len(reasons)), len(reasons))
    return _choices(width).draw(reasons, cursor, width)


def _choices(width: int) -> Table[Reason]:
    def faint(reason: Reason, text: str) -> Span:
        return Span(text, "muted" * bool(reason[1]))

    def term(reason: Reason, share: float) -> Text:
        if not math.isfinite(share):
            return Span("∞ banned", "bad")
        return faint(reason, f"{share:.2%}" if share < 10 else "999%+")

    def picture(reason: Reason) -> Text:
        """What is left of the value comes first, and then what the other two terms take."""
        choice, room = reason[2], min(36, width // 5)
        scale = room / (max(each.value for each in reason[0].choices[:2]) or 1)
        terms = choice.value, choice.value - choice.congestion, choice.payoff
        value, uncrowded, payoff = (
            round(scale * min(choice.value, max(0, each))) for each in terms
        )
        return [
            Span("━" * payoff, "muted" if reason[1] else "good"),
            Span("═" * (uncrowded - payoff), "accent"),
            Span("╌" * (value - uncrowded), "warn"),
        ]

    def urgency(reason: Reason) -> Text:
        return faint(reason, f"{reason[2].urgency:.2g}x" * (abs(reason[2].urgency - 1) > 0.05))

    return Table(
        [
            Column(
                "Box",
                lambda r: Span("  passed over", "muted") if r[1] else Span(r[0].box, "bold"),
                least=10,
            ),
            Column("Task", lambda r: faint(r, r[2].task), rank=2, least=10),
            Column("Shape", lambda r: faint(r, label_of(r[2].shape)), rank=4, least=12),
            Column("Basin", lambda r: faint(r, label_of(r[2].basin or {}) or "-"), least=28),
            Column("Value", lambda r: term(r, r[2].value), right=True),
            Column("Congestion", lambda r: term(r, r[2].congestion), right=True),
            Column("Switching", lambda r: term(r, r[2].switching), right=True),
            Column("Urgency", urgency, rank=1, right=True),
            Column("━ net  ═ switching  ╌ congestion", picture, rank=3),
        ]
    )


def _holds(frame: Frame) -> list[Line]:
    return [
        line_of(
            Span(each.holder.resource, "bold warn"),
            f"  {each.holder.owner}",
            Span(f", {len(each.waiting)} waiting" * bool(each.waiting), "muted"),
        )
        for each in frame.snapshot.holds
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
