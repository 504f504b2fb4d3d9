"""The Advisors view: weights, the results of proposals, and replicas."""

import time

from fleet.advisors.records import ALL, Member
from fleet.advisors.status import AdvisorOverview, AdvisorStatus
from fleet.core.text import count_text, counted, date_text, gain_text, share_text, time_text
from fleet.results.tables import subject_title
from tui.data.frames import Frame
from tui.draw import glyphs
from tui.draw.lines import Line, Span, Text, beside, hint, labelled, line_of, panel, wrapped
from tui.draw.table import Column, Table
from tui.state import ScreenState
from tuner.core.config import label_of

WIDE = 120
WEIGHTS_WIDTH = 62
_OUTCOMES = {"adopted": "good", "halted": "bad", "failed": "bad"}


def draw(state: ScreenState, frame: Frame, width: int, height: int) -> list[Line]:
    overview = frame.totals.advisors
    shown = state.matching(
        overview.statuses, lambda each: (each.account.name, each.account.family, each.account.model)
    )
    list_height = min(3 + max(1, len(shown)), height // 3)
    title = "Advisors" + (f", weighed by flock {overview.flock.version}" if overview.flock else "")
    table, keys = _table(overview, width), [each.account.name for each in shown]
    empty = hint("No advisor has been asked. To name one: ", "fleet advisors")
    lines = state.table_panel("advisors", title, table, shown, keys, (width, list_height), empty)
    chosen: AdvisorStatus | None = state.cursors["advisors"].item
    rest = height - list_height
    if chosen is None:
        return lines + panel("", hint("The chosen advisor's weights and wins."), width, rest)
    name, side = chosen.account.name, WEIGHTS_WIDTH if width >= WIDE else 0
    weights = _weights(chosen.measured, (side or width) - 4)
    more = _activity(chosen, overview, width - side - 4)
    if side:
        left = panel(f"{name} as a judge", weights, side, rest)
        return lines + beside(left, panel(f"{name} at work", more, width - side, rest))
    upper = min(2 + len(weights), rest - 4)
    lines += panel(f"{name} as a judge", weights, width, upper)
    cut = "Enter shows all" if len(more) > rest - upper - 2 else ""
    return lines + panel(f"{name} at work", more, width, rest - upper, cut)


def details(chosen: AdvisorStatus, overview: AdvisorOverview, width: int) -> list[Line]:
    return [*_weights(chosen.measured, width), [], *_activity(chosen, overview, width)]


def _table(overview: AdvisorOverview, width: int) -> Table[AdvisorStatus]:
    most = max((s.measured.weight(ALL) for s in overview.statuses if s.measured), default=0)
    bar = max(0, min(20, (width - 70) // 4))

    def weight(each: AdvisorStatus) -> Text:
        if each.measured is None:
            return Span("   -", "muted")
        own = each.measured.weight(ALL)
        drawn = glyphs.bar(own / (most or 1), bar, "accent")
        return line_of(f"{own:.2f}", " " if bar else "", drawn)

    def tokens(each: AdvisorStatus) -> Text:
        cap, used = each.account.tokens_per_day, each.account.tokens_today(time.time())
        if cap is None:
            return f"{used:,}"
        return Span(f"{used:,}/{cap:,}", "warn" if used >= 0.8 * cap else "")

    def name(each: AdvisorStatus) -> Text:
        has_error = any(replica.trouble for replica in each.account.replicas.values())
        return line_of(Span(each.account.name, "bold"), Span(" ✗" if has_error else "", "bad"))

    columns: list[Column[AdvisorStatus]] = [
        Column("Advisor", name, min_width=12),
        Column("Family", lambda s: s.account.family, "muted", drop_order=4, min_width=8),
        Column("Model", lambda s: s.account.model, "muted", drop_order=5, min_width=12),
        Column("Weight", weight),
        Column("Proposed", lambda s: f"{s.account.proposed:,}", drop_order=3, right=True),
        Column("Tried", lambda s: f"{s.total.tried:,}", right=True),
        Column("Bests", lambda s: f"{s.total.bests:,}", right=True),
        Column(
            "Winners", lambda s: Span(str(len(s.winners)), "good" if s.winners else ""), right=True
        ),
        Column("Tokens today", tokens, drop_order=2, right=True),
    ]
    return Table(columns)


def _weights(member: Member | None, width: int) -> list[Line]:
    if member is None:
        return hint("It has no weight until it is measured: ", "fleet advisors score")
    scores = member.scores
    columns: list[Column[str]] = [
        Column("Category", lambda name: Span(name, "bold" if name == ALL else "")),
        Column("Weight", lambda name: f"{member.weight(name):.2f}", right=True),
        Column("Cases", lambda name: str(scores[name].cases), drop_order=2, right=True),
        Column("Right", lambda name: share_text(scores[name].accuracy), right=True),
        Column("Traps", lambda c: share_text(scores[c].trap_resistance), drop_order=1, right=True),
        Column("Overthink", lambda c: count_text(scores[c].overthink), drop_order=3, right=True),
        Column("Reward", lambda name: f"{scores[name].reward:.2f}", drop_order=2, right=True),
    ]
    divisor = 1 + member.congestion
    warning = f"It shares errors with others, which divides its weights by {divisor:.2f}."
    note = wrapped(warning, width, "warn") if member.congestion >= 0.05 else []
    return Table(columns).draw_all(list(scores), width) + note


def _activity(chosen: AdvisorStatus, overview: AdvisorOverview, width: int) -> list[Line]:
    account, now = chosen.account, time.time()
    facts: list[tuple[str, str | Span]] = []
    for record in chosen.winners:
        subject, winner = record.subject, record.winner
        what = f"{subject.task} on {subject.where}, {gain_text(winner.speedup)}"
        facts.append(("Winner", Span(f"{what}: {label_of(winner.config)}", "good")))
    for subject, each in chosen.yields:
        gain = f" for {gain_text(each.gain)}" if each.bests else ""
        result = f"{each.tried} tried, {counted(each.bests, 'new best')}{gain}"
        facts.append(("Search", f"{subject_title(subject)}: {result}, {each.failed} failed"))
    if account.proposed:
        facts.append(("Refused", f"{account.refused:,} of {account.proposed:,} proposals"))
    failed = f", of which {account.errors:,} failed" if account.errors else ""
    facts.append(
        ("Tokens", f"{account.tokens:,} in {counted(account.requests, 'request')}{failed}")
    )
    for name, replica in account.replicas.items():
        load = f"{account.load(name, now)} in flight, {time_text(1e3 * replica.latency_s)} a reply"
        style = "bad" if replica.trouble else ""
        facts.append(("Replica", Span(f"{name}: {replica.trouble or load}", style)))
    for cycle in (each for each in reversed(overview.cycles) if each.advisor == account.name):
        text = f"{date_text(cycle.at)} {cycle.outcome}: {cycle.detail or cycle.new}"
        facts.append((f"Cycle {cycle.number}", Span(text, _OUTCOMES.get(cycle.outcome, ""))))
    return labelled(facts, width)
