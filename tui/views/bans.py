"""The Bans view: bans with their history, and the bans that agents suggest."""

from collections.abc import Sequence

from fleet.control.bans.scope import scope_text
from fleet.core.text import date_text
from fleet.field.records import Ban, BanText
from fleet.results.tables import change_word
from tui.data.frames import BanRow, Frame
from tui.draw import glyphs
from tui.draw.lines import Line, Span, hint, line_of, panel, wrapped
from tui.draw.table import Column, Table
from tui.state import ScreenState

_BANS = Table[BanRow](
    [
        Column("Id", lambda r: r.ban.id, "muted", drop_order=3),
        Column("State", lambda r: glyphs.state(r.state)),
        Column("Where", lambda r: _where(r.ban), min_width=24),
        Column("Scope", lambda r: scope_text(r.ban.text), drop_order=1, min_width=16),
        Column("Reason", lambda r: r.ban.text.reason, drop_order=1, min_width=16),
        Column("By", lambda r: r.ban.changes[-1].author, "muted", drop_order=2, min_width=10),
        Column("When", lambda r: date_text(r.ban.changes[-1].at), "muted", drop_order=4),
    ]
)
_SUGGESTED = Table[BanText](
    [
        Column("Where", lambda t: t.where, "bold", min_width=24),
        Column("Scope", scope_text, min_width=16),
        Column("Evidence", lambda t: t.reason, min_width=24),
    ]
)


def draw(state: ScreenState, frame: Frame, width: int, height: int) -> list[Line]:
    def words(text: BanText) -> list[object]:
        return [text.where, scope_text(text), text.reason]

    bans = state.matching(
        frame.bans, lambda r: [r.ban.id, r.state, r.ban.changes[-1].author, *words(r.ban.text)]
    )

    def suggested() -> tuple[Sequence[BanText], list[str]]:
        found = state.matching(frame.totals.suggestions, words)
        return found, list(map(_rule_and_scope, found))

    inputs = [frame.totals.suggestions, state.filters["bans"]]
    suggestions, their_keys = state.cached("suggested", inputs, suggested)
    suggested_height = 3 + max(1, min(len(suggestions), height // 5))
    room = height - suggested_height - max(6, height // 4)
    bans_height = min(3 + max(height // 5, len(bans)), room)
    empty = hint("No bans. On a basin or a trial, or here, press ", "b")
    if state.readonly:
        empty = hint("No bans. Add one: ", "fleet bans add")
    keys = [row.ban.id for row in bans]
    lines = state.table_panel("bans", "Bans", _BANS, bans, keys, (width, bans_height), empty)
    nothing = hint("No agent has found a region that only fails.")
    title, keys = "Suggested by agents", their_keys
    size = width, suggested_height
    lines += state.table_panel("suggested", title, _SUGGESTED, suggestions, keys, size, nothing)
    chosen, rest = state.cursor.item, height - bans_height - suggested_height
    if isinstance(chosen, BanText):
        return lines + panel("Evidence", _text(chosen, width - 4), width, rest)
    empty = hint("Every change to the chosen ban.")
    history = _history(chosen.ban, width - 4) if chosen else empty
    return lines + panel("History", history, width, rest)


def _where(ban: Ban) -> Span:
    return Span(ban.text.where, "muted" if ban.lifted else "bold")


def _rule_and_scope(text: BanText) -> str:
    return f"{text.where}, for {scope_text(text)}"


def _text(text: BanText, width: int) -> list[Line]:
    return wrapped(_rule_and_scope(text), width) + wrapped(text.reason, width, "muted")


def _history(ban: Ban, width: int) -> list[Line]:
    lines = []
    for at, change in reversed(list(enumerate(ban.changes))):
        when, what = Span(date_text(change.at), "muted"), Span(change_word(ban, at), "bold")
        lines.append(line_of(when, "  ", what, f" by {change.author}"))
        if not change.lifted:
            lines += [[Span("  "), *line] for line in _text(change.text, width - 2)]
    return lines
