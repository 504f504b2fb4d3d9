"""The advisors' weights, what their proposals won, and their replicas."""

import time

from fleet.advisors.records import ALL, Member
from fleet.advisors.status import AdvisorOverview, AdvisorStatus
from fleet.core.text import count_text, counted, date_text, gain_text, share_text, time_text
from tui.board import Board
from tui.data.monitor import Frame
from tui.draw import marks
from tui.draw.lines import Line, Span, Text, beside, hint, line_of, panel, wrapped
from tui.draw.table import Column, Cursor, Table
from tuner.core.config import label_of

WIDE = 120
WEIGHTS_WIDTH = 62
_OUTCOMES = {"adopted": "good", "halted": "bad", "failed": "bad"}


def draw(board: Board, frame: Frame, width: int, height: int) -> list[Line]:
    overview = frame.advisors
    shown = board.matching(
        overview.statuses, lambda each: (each.account.name, each.account.family, each.account.model)
    )
    for_list = min(3 + max(1, len(shown)), height // 3)
    title = "Advisors" + (f", weighed by flock {overview.flock.version}" if overview.flock else "")
    lines = board.listing(
        "advisors",
        title,
        _table(overview, width),
        shown,
        [each.account.name for each in shown],
        (width, for_list),
        hint("No advisor has been asked. To name one: ", "fleet advisors"),
    )
    chosen: AdvisorStatus | None = board.cursors["advisors"].item
    rest = height - for_list
    if chosen is None:
        return lines + panel("", hint("The chosen advisor's weights and wins."), width, rest)
    name, side = chosen.account.name, WEIGHTS_WIDTH * (width >= WIDE)
    weights = _weights(chosen.measured, (side or width) - 4)
    more = _more(chosen, overview, width - side - 4)
    if side:
        left = panel(f"{name} as a judge", weights, side, rest)
        return lines + beside(left, panel(f"{name} at work", more, width - side, rest))
    upper = min(2 + len(weights), rest - 4)
    lines += panel(f"{name} as a judge", weights, width, upper)
    cut = "Enter shows all" * (len(more) > rest - upper - 2)
    return lines + panel(f"{name} at work", more, width, rest - upper, cut)


def about(chosen: AdvisorStatus, overview: AdvisorOverview, width: int) -> list[Line]:
    return [*_weights(chosen.measured, width), [], *_more(chosen, overview, width)]


def _table(overview: AdvisorOverview, width: int) -> Table[AdvisorStatus]:
    most = max((s.measured.weight(ALL) for s in overview.statuses if s.measured), default=0)
    bar = max(0, min(20, (width - 70) // 4))

    def weight(each: AdvisorStatus) -> Text:
        if each.measured is None:
            return Span("   -", "muted")
        own = each.measured.weight(ALL)
        return line_of(f"{own:.2f}", " " * bool(bar), marks.bar(own / (most or 1), bar, "accent"))

    def tokens(each: AdvisorStatus) -> Text:
        cap, used = each.account.tokens_per_day, each.account.tokens_today(time.time())
        return (
            f"{used:,}" if cap is None else Span(f"{used:,}/{cap:,}", "warn" * (used >= 0.8 * cap))
        )

    def name(each: AdvisorStatus) -> Text:
        troubled = any(replica.trouble for replica in each.account.replicas.values())
        return line_of(Span(each.account.name, "bold"), Span(" ✗" * troubled, "bad"))

    return Table(
        [
            Column("Advisor", name, least=12),
            Column("Family", lambda s: Span(s.account.family, "muted"), rank=4, least=8),
            Column("Model", lambda s: Span(s.account.model, "muted"), rank=5, least=12),
            Column("Weight", weight),
            Column("Proposed", lambda s: f"{s.account.proposed:,}", rank=3, right=True),
            Column("Tried", lambda s: f"{s.total.tried:,}", right=True),
            Column("Bests", lambda s: f"{s.total.bests:,}", right=True),
            Column(
                "Winners", lambda s: Span(str(len(s.winners)), "good" * bool(s.winners)), 0, True
            ),
            Column("Tokens today", tokens, rank=2, right=True),
        ]
    )


def _weights(member: Member | None, width: int) -> list[Line]:
    if member is None:
        return hint("It has no weight until it is measured: ", "fleet advisors score")
    scores, cursor = member.scores, Cursor()
    columns: list[Column[str]] = [
        Column("Category", lambda name: Span(name, "bold" * (name == ALL))),
        Column("Weight", lambda name: f"{member.weight(name):.2f}", right=True),
        Column("Cases", lambda name: str(scores[name].cases), rank=2, right=True),
        Column("Right", lambda name: share_text(scores[name].accuracy), right=True),
        Column("Traps", lambda name: share_text(scores[name].trap_resistance), 1, True),
        Column("Overthink", lambda name: count_text(scores[name].overthink), 3, True),
        Column("Reward", lambda name: f"{scores[name].reward:.2f}", rank=2, right=True),
    ]
    cursor.settle(names := list(scores), len(names))
    crowded = f"It errs as others do, which divides its weights by {1 + member.congestion:.2f}."
    note = wrapped(crowded, width, "warn") * (member.congestion >= 0.05)
    return Table(columns).draw(names, cursor, width) + note


def _more(chosen: AdvisorStatus, overview: AdvisorOverview, width: int) -> list[Line]:
    account, now, facts = chosen.account, time.time(), list[tuple[str, str, str]]()
    for record in chosen.winners:
        subject, winner = record.subject, record.winner
        what = f"{subject.task} on {subject.where}, {gain_text(winner.speedup)}"
        facts.append(("Winner", f"{what}: {label_of(winner.config)}", "good"))
    for subject, each in chosen.yields:
        what = f"{subject.task} {label_of(subject.shape)}".strip()
        gain = f" for {gain_text(each.gain)}" * bool(each.bests)
        result = (
            f"{each.tried} tried, {counted(each.bests, 'new best')}{gain}, {each.failed} failed"
        )
        facts.append(("Search", f"{what} on {subject.where}: {result}", ""))
    if account.proposed:
        facts.append(("Refused", f"{account.refused:,} of {account.proposed:,} proposals", ""))
    spent = f"{account.tokens:,} in {counted(account.requests, 'request')}"
    facts.append(
        ("Tokens", spent + f", of which {account.errors:,} failed" * bool(account.errors), "")
    )
    for name, replica in account.replicas.items():
        load = f"{account.load(name, now)} in hand, {time_text(1e3 * replica.latency_s)} a reply"
        facts.append(
            ("Replica", f"{name}: {replica.trouble or load}", "bad" * bool(replica.trouble))
        )
    for cycle in (each for each in reversed(overview.cycles) if each.advisor == account.name):
        text = f"{date_text(cycle.at)} {cycle.outcome}: {cycle.detail or cycle.new}"
        facts.append((f"Cycle {cycle.number}", text, _OUTCOMES.get(cycle.outcome, "")))
    return [
        [Span((label * (at == 0)).ljust(10), "muted"), *line]
        for label, text, style in facts
        for at, line in enumerate(wrapped(text, width - 10, style))
    ]
