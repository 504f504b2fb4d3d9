"""The Bans view: bans with their history, and the bans that agents suggest."""

from fleet.control.bans.scope import scope_text
from fleet.core.text import date_text
from fleet.field.records import Ban, BanText
from tui.data.frames import BanRow, Frame
from tui.draw import glyphs
from tui.draw.lines import Line, Span, hint, line_of, panel, wrapped
from tui.draw.table import Column, Table
from tui.state import ScreenState

_BANS = Table[BanRow](
    [
        Column("Id", lambda r: Span(r.ban.id, "muted"), drop_order=3),
        Column("State", lambda r: glyphs.state(r.state)),
        Column(
            "Where",
            lambda r: Span(r.ban.text.where, "muted" if r.ban.lifted else "bold"),
            min_width=24,
        ),
        Column("Scope", lambda r: scope_text(r.ban.text), drop_order=1, min_width=16),
        Column("Reason", lambda r: r.ban.text.reason, drop_order=1, min_width=16),
        Column("By", lambda r: Span(r.ban.changes[-1].author, "muted"), drop_order=2, min_width=10),
        Column("When", lambda r: Span(date_text(r.ban.changes[-1].at), "muted"), drop_order=4),
    ]
)
_SUGGESTED = Table[BanText](
    [
        Column("Where", lambda t: Span(t.where, "bold"), min_width=24),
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
    suggestions = state.matching(frame.suggestions, words)
    suggested_height = 3 + max(1, min(len(suggestions), height // 5))
    bans_height = min(
        3 + max(height // 5, len(bans)), height - suggested_height - max(6, height // 4)
    )
    how = (
        ("No bans. Add one: ", "fleet bans add")
        if state.readonly
        else ("No bans. On a basin or a trial, or here, press ", "b")
    )
    lines = state.table_panel(
        "bans", "Bans", _BANS, bans, [r.ban.id for r in bans], (width, bans_height), hint(*how)
    )
    nothing = hint("No agent has found a region that only fails.")
    title, keys = "Suggested by agents", list(map(scope_and_rule, suggestions))
    size = width, suggested_height
    lines += state.table_panel("suggested", title, _SUGGESTED, suggestions, keys, size, nothing)
    chosen, rest = state.cursor.item, height - bans_height - suggested_height
    if isinstance(chosen, BanText):
        return lines + panel("Evidence", _text(chosen, width - 4), width, rest)
    empty = hint("Every change to the chosen ban.")
    history = _history(chosen.ban, width - 4) if chosen else empty
    return lines + panel("History", history, width, rest)


def scope_and_rule(text: BanText) -> str:
    return f"{text.where}, for {scope_text(text)}"


def _text(text: BanText, width: int) -> list[Line]:
    return wrapped(scope_and_rule(text), width) + wrapped(text.reason, width, "muted")


def _history(ban: Ban, width: int) -> list[Line]:
    lines = []
    for at, change in reversed(list(enumerate(ban.changes))):
        is_new = at == 0 or ban.changes[at - 1].lifted
        what = "lifted" if change.lifted else "added" if is_new else "changed"
        lines.append(
            line_of(
                Span(date_text(change.at), "muted"),
                Span(f"  {what}", "bold"),
                f" by {change.author}",
            )
        )
        if not change.lifted:
            lines += [[Span("  "), *line] for line in _text(change.text, width - 2)]
    return lines
