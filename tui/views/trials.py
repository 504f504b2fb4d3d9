"""What was tried, where it fell off the ladder and why, and which knobs matter."""

import shlex
import time
from collections.abc import Callable
from functools import partial

from fleet.core.text import date_text, measure_text, time_text, value_text
from fleet.results.tables import SHORT_ID
from tui.board import Board
from tui.data.logs import LogRow
from tui.data.monitor import Frame
from tui.data.trials import SORTS, TrialSummary
from tui.draw import marks
from tui.draw.lines import Line, Span, Text, beside, fitted, hint, line_of, panel, wrapped
from tui.draw.table import Column, Table
from tui.views.heat_map import word
from tui.views.scope import NO_TASKS, reading, scope_title
from tuner.backends import RECORDED
from tuner.core.config import label_of


def draw(board: Board, frame: Frame, width: int, height: int) -> list[Line]:
    scope, study = board.scope, board.study
    if scope is None or study is None or (trials := study.trials) is None:
        board.cursors["trials"].item = None
        return panel(
            "Trials",
            reading(board) if scope else NO_TASKS,
            width,
            height,
            focused=True,
        )
    title = scope_title(board, scope)
    if study.left_out:
        title.append(Span(f"  {study.left_out:,} older ones left out", "muted"))
    if trials.problem:
        title = line_of(Span(trials.problem, "bad"))
    below = 7 if height < 36 else 12
    empty = hint("Nothing has been tried yet. On each box, run: ", "fleet agent --box NAME")
    table = _table(
        board, trials, several=len(scope.searches) > 1 and board.device is None, width=width
    )
    lines = board.listing(
        "trials",
        title,
        table,
        trials.rows,
        trials.ids,
        (width, height - below),
        empty,
        follows=True,
    )
    left, right = max(26, width // 4), max(27, width * 3 // 10)
    middle = width - left - right
    return lines + beside(
        panel("Ladder", _funnel(trials, left - 4, below - 2), left, below),
        panel("Rejections", _census(trials), middle, below),
        panel("Knobs that matter", _knobs(trials, right - 4), right, below, "of speed's variance"),
    )


def about(row: LogRow, width: int) -> list[Line]:
    subject, record, trial = row.subject, row.record, row.record.trial
    rejection = trial.rejection
    again = f"fleet check {shlex.quote(subject.task)} --trial {record.id[:SHORT_ID]}"
    facts = {
        "Detail": rejection.detail if rejection else measure_text(trial),
        "Config": label_of(trial.config),
        "Where": f"{subject.task} {label_of(subject.shape)} on {subject.where}, box {record.box}",
        "From": f"{trial.strategy}, at {date_text(record.at)}",
        "Compiler": label_of(trial.statistics),
        "Cost": ", ".join(
            f"{rung} {time_text(1e3 * abs(s))}" for rung, s in trial.rung_costs_s.items()
        ),
        "Again": again * (subject.backend != RECORDED),
    }
    lines = [line_of(Span("Status".ljust(10), "muted"), marks.state(trial.status))]
    for name, text in facts.items():
        for at, line in enumerate(wrapped(text, width - 10) if text else []):
            lines.append([Span((name * (at == 0)).ljust(10), "muted"), *line])
    return [*lines, [], *wrapped(rejection.diagnostic if rejection else "", width)]


def _table(board: Board, trials: TrialSummary, several: bool, width: int) -> Table[LogRow]:
    def sortable(
        name: str,
        cell: Callable[[LogRow], Text],
        rank: int = 0,
        right: bool = False,
        least: int = 1000,
    ) -> Column[LogRow]:
        title = name + (" ▴" if board.reverse else " ▾") * (board.sort == name)
        return Column(
            title, cell, rank, right, least, partial(board.sort_by, name) if name in SORTS else None
        )

    def speed(row: LogRow) -> Text:
        return (
            ""
            if row.speed is None
            else Span(f"{row.speed:.0%}", "good" if row.speed >= 0.97 else "")
        )

    def knob(name: str, title: str) -> Column[LogRow]:
        return Column(title, lambda r: word(r.record.trial.config.get(name, "")), 1, True, 12)

    roomy = sum(len(name) + 2 for name in trials.varied) < width - 75
    titles = trials.varied if roomy else marks.initials(trials.varied)
    return Table(
        [
            sortable(
                "When",
                lambda r: Span(time.strftime("%H:%M:%S", time.localtime(r.record.at)), "muted"),
                0 if board.sort == "When" else 3,
            ),
            sortable("Device", lambda r: marks.model(r.subject.where) * several, least=10),
            sortable("Status", lambda r: marks.state(r.record.trial.status)),
            sortable("Time", lambda r: value_text(r.record.trial), right=True),
            sortable("Speed", speed, right=True),
            sortable(
                "From",
                lambda r: Span(r.record.trial.strategy, "muted"),
                0 if board.sort == "From" else 2,
                least=9,
            ),
            *map(knob, trials.varied, titles),
            Column(
                "Detail",
                lambda r: Span(getattr(r.record.trial.rejection, "detail", ""), "muted"),
                4,
                least=20,
            ),
        ]
    )


def _funnel(trials: TrialSummary, width: int, height: int) -> list[Line]:
    most, digits, lines = max(1, trials.funnel[0][1]), len(f"{trials.funnel[0][1]:,}"), []
    room = width - 11 - digits
    for rung, count in trials.funnel:
        shape = ("█" * (round(room * count / most) or int(count > 0))).center(room)
        lines.append(
            line_of(Span(rung.ljust(10), "muted"), Span(shape, "accent"), f" {count:>{digits},}")
        )
        lines += [[]] * (height >= 2 * len(trials.funnel))
    return lines


def _census(trials: TrialSummary) -> list[Line]:
    digits = max((len(str(cause.count)) for cause in trials.census), default=0)
    return [
        line_of(
            f"{cause.count:>{digits}} ", Span(cause.status, "bad"), Span(f" {cause.cause}", "muted")
        )
        for cause in trials.census[:20]
    ] or hint("None.")


def _knobs(trials: TrialSummary, width: int) -> list[Line]:
    names = min(width - 10, max((len(each.knob) for each in trials.influences), default=0))
    best = 12 * (width - names > 30)
    return [
        line_of(
            fitted(line_of(each.knob), names),
            " ",
            marks.bar(
                each.share / (trials.influences[0].share or 1), width - names - 6 - best, "good"
            ),
            f"{each.share:5.0%}",
            Span(f"  best {word(each.best)}" * bool(best), "muted"),
        )
        for each in trials.influences
    ] or hint("Too few trials.")
