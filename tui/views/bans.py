"""The bans with their history, and those that agents suggest."""

from fleet.control.bans.scope import scope_text
from fleet.core.text import date_text
from fleet.field.records import Ban, BanText
from tui.board import Board
from tui.data.monitor import BanRow, Frame
from tui.draw import marks
from tui.draw.lines import Line, Span, hint, line_of, panel, wrapped
from tui.draw.table import Column, Table

_BANS = Table[BanRow](
    [
        Column("Id", lambda r: Span(r.ban.id, "muted"), rank=3),
        Column("State", lambda r: marks.state(r.state)),
        Column(
            "Where", lambda r: Span(r.ban.text.where, "muted" if r.ban.lifted else "bold"), least=24
        ),
        Column("Scope", lambda r: scope_text(r.ban.text), rank=1, least=16),
        Column("Reason", lambda r: r.ban.text.reason, rank=1, least=16),
        Column("By", lambda r: Span(r.ban.changes[-1].author, "muted"), rank=2, least=10),
        Column("When", lambda r: Span(date_text(r.ban.changes[-1].at), "muted"), rank=4),
    ]
)
_SUGGESTED = Table[BanText](
    [
        Column("Where", lambda t: Span(t.where, "bold"), least=24),
        Column("Scope", scope_text, least=16),
        Column("Evidence", lambda t: t.reason, least=24),
    ]
)


def draw(board: Board, frame: Frame, width: int, height: int) -> list[Line]:
    def words(text: BanText) -> list[object]:
        return [text.where, scope_text(text), text.reason]

    bans = board.matching(
        frame.bans, lambda r: [r.ban.id, r.state, r.ban.changes[-1].author, *words(r.ban.text)]
    )
    suggestions = board.matching(frame.suggestions, words)
    for_suggested = 3 + max(1, min(len(suggestions), height // 5))
    for_bans = min(3 + max(height // 5, len(bans)), height - for_suggested - max(6, height // 4))
    how = (
        ("No bans. Add one: ", "fleet bans add")
        if board.readonly
        else ("No bans. On a basin or a trial, or here, press ", "b")
    )
    lines = board.listing(
        "bans", "Bans", _BANS, bans, [r.ban.id for r in bans], (width, for_bans), hint(*how)
    )
    nothing = hint("No agent has found a region that only fails.")
    lines += board.listing(
        "suggested",
        "Suggested by agents",
        _SUGGESTED,
        suggestions,
        list(map(scope_and_rule, suggestions)),
        (width, for_suggested),
        nothing,
    )
    chosen, rest = board.cursor.item, height - for_bans - for_suggested
    if isinstance(chosen, BanText):
        return lines + panel("Evidence", _text(chosen, width - 4), width, rest)
    return lines + panel(
        "History",
        _history(chosen.ban, width - 4) if chosen else hint("Every change to the chosen ban."),
        width,
        rest,
    )


def scope_and_rule(text: BanText) -> str:
    return f"{text.where}, for {scope_text(text)}"


def _text(text: BanText, width: int) -> list[Line]:
    return wrapped(scope_and_rule(text), width) + wrapped(text.reason, width, "muted")


def _history(ban: Ban, width: int) -> list[Line]:
    lines = []
    for at, change in reversed(list(enumerate(ban.changes))):
        what = (
            "lifted"
            if change.lifted
            else "added"
            if at == 0 or ban.changes[at - 1].lifted
            else "changed"
        )
        lines.append(
            line_of(
                Span(date_text(change.at), "muted"),
                Span(f"  {what}", "bold"),
                f" by {change.author}",
            )
        )
        lines += [[Span("  "), *line] for line in _text(change.text, width - 2)] * (
            not change.lifted
        )
    return lines
