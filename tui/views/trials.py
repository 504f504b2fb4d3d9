"""The Trials view: the trials, where and why they failed, and which knobs matter."""

import shlex
import time
from dataclasses import replace
from functools import partial

from fleet.core.text import date_text, measure_text, time_text, value_text
from fleet.field.records import IMPORTED
from fleet.results.tables import SHORT_ID
from fleet.results.trials import costs_text
from tui.data.frames import Frame
from tui.data.trials import SORTS, LogRow, TrialSummary
from tui.draw import glyphs
from tui.draw.lines import Line, Span, Text, beside, fitted, hint, labelled, line_of, panel, wrapped
from tui.draw.table import Column, Table
from tui.state import NO_TASKS, ScreenState, loading_hint, scope_title
from tui.views.heat_map import value_label
from tuner.core.backends import RECORDED
from tuner.core.config import label_of


def draw(state: ScreenState, frame: Frame, width: int, height: int) -> list[Line]:
    scope, data = state.scope, state.data
    if scope is None or data is None or (trials := data.trials) is None:
        state.cursors["trials"].item = None
        waiting = loading_hint(state) if scope else NO_TASKS
        return panel("Trials", waiting, width, height, focused=True)
    title = scope_title(state, scope)
    if data.left_out:
        title.append(Span(f"  {data.left_out:,} older ones left out", "muted"))
    if trials.problem:
        title = line_of(Span(trials.problem, "bad"))
    below = 7 if height < 36 else 12
    empty = hint("Nothing has been tried yet. On each box, run: ", "fleet agent --box NAME")
    if frame.boxes:
        empty = hint("Nothing has been tried at this shape yet.")
    several = len(scope.devices) > 1 and state.device is None
    table, size = (
        _table(state, trials, several, bool(scope.imports), width),
        (width, height - below),
    )
    rows, keys = trials.rows, trials.ids
    note = [[Span(_speed_note(trials, several, bool(scope.imports)), "muted")]] if rows else []
    lines = state.table_panel("trials", title, table, rows, keys, size, empty, True, note)
    left, right = max(26, width // 4), max(27, width * 3 // 10)
    middle = width - left - right
    return lines + beside(
        panel("Ladder", _funnel(trials, left - 4, below - 2), left, below),
        panel("Rejections", _rejections(trials), middle, below),
        panel("Knobs that matter", _knobs(trials, right - 4), right, below, "of speed's variance"),
    )


def details(row: LogRow, width: int) -> list[Line]:
    subject, record, trial = row.subject, row.record, row.trial
    rejection = trial.rejection
    again = f"fleet check {shlex.quote(subject.task)} --trial {record.id[:SHORT_ID]}"
    source = f"{'from' if subject.backend == IMPORTED else 'box'} {record.box}"
    facts: dict[str, str | Span] = {
        "Status": glyphs.state(trial.status),
        "Detail": rejection.detail if rejection else measure_text(trial),
        "Speed": "" if row.speed is None else _speed_text(row),
        "Config": glyphs.knobs(trial.config),
        "Where": f"{subject.task} {label_of(subject.shape)} on {subject.where}, {source}",
        "From": f"{trial.strategy}, at {date_text(record.at)}",
        "Compiler": label_of(trial.statistics),
        "Cost": costs_text(trial),
        "Again": "" if subject.backend in (RECORDED, IMPORTED) else again,
    }
    return [
        *labelled(facts.items(), width),
        [],
        *wrapped(rejection.diagnostic if rejection else "", width),
    ]


def _speed_note(trials: TrialSummary, several: bool, has_imports: bool) -> str:
    """Why a trial with a shorter Time may have a lower Speed."""
    best = "its source's" if has_imports else "its device's" if several else "the"
    if trials.drifted:
        return f" Speed is by Time ÷ Drift (how slow the device was), against {best} best"
    return f" Speed is against {best} best"


def _speed_text(row: LogRow) -> str:
    trial, whose = row.trial, "import" if row.subject.backend == IMPORTED else "device"
    text = f"{row.speed:.0%} of this {whose}'s best"
    if row.drifted:
        text += (
            f". The device's sentinel then took {trial.drift:.2f} times as long as at the start "
            f"of the search, so this time counts as {time_text(row.cost)}"
        )
    return text


def _table(
    state: ScreenState, trials: TrialSummary, several: bool, imports: bool, width: int
) -> Table[LogRow]:
    def sortable(column: Column[LogRow]) -> Column[LogRow]:
        """The column that is sorted by gets an arrow, and is the last to be dropped."""
        if (name := column.title) not in SORTS:
            return column
        if state.sort == name:
            column = replace(column, title=name + (" ▴" if state.reverse else " ▾"), drop_order=0)
        return replace(column, click=partial(state.sort_by, name))

    def when(row: LogRow) -> Text:
        return Span(time.strftime("%H:%M:%S", time.localtime(row.record.at)), "muted")

    def device(row: LogRow) -> Text:
        return glyphs.short_device(row.subject.where) if several else ""

    def speed(row: LogRow) -> Text:
        share = row.speed
        return "" if share is None else Span(f"{share:.0%}", "good" if share >= 0.97 else "")

    def drift(row: LogRow) -> Text:
        shown = trials.drifted and row.cost
        return Span(f"{row.trial.drift:.2f}", "warn" if row.drifted else "muted") if shown else ""

    def detail(row: LogRow) -> Text:
        return Span(getattr(row.trial.rejection, "detail", ""), "muted")

    def knob(name: str, row: LogRow) -> Text:
        value = row.trial.config.get(name, "")
        return Span("-", "muted") if value == "" else value_label(value)

    fixed: list[Column[LogRow]] = [
        Column("When", when, drop_order=3),
        Column("Device", device, min_width=10),
        Column("Status", lambda r: glyphs.state(r.trial.status)),
        Column("Time", lambda r: value_text(r.trial), right=True),
        Column("Drift", drift, right=True),
        Column("Speed", speed, right=True),
        Column(
            "From", lambda r: r.trial.strategy, "muted", drop_order=0 if imports else 2, min_width=9
        ),
    ]
    roomy = sum(len(name) + 2 for name in trials.varied) < width - 75
    titles = trials.varied if roomy else glyphs.initials(tuple(trials.varied))
    knobs: list[Column[LogRow]] = [
        Column(title, partial(knob, name), drop_order=1, right=True, min_width=12)
        for name, title in zip(trials.varied, titles, strict=True)
    ]
    last = Column("Detail", detail, drop_order=4, min_width=20)
    return Table([*map(sortable, fixed), *knobs, last])


def _funnel(trials: TrialSummary, width: int, height: int) -> list[Line]:
    most, digits, lines = max(1, trials.funnel[0][1]), len(f"{trials.funnel[0][1]:,}"), []
    room = width - 11 - digits
    for rung, count in trials.funnel:
        shape = ("█" * max(round(room * count / most), 1 if count else 0)).center(room)
        total = f" {count:>{digits},}"
        lines.append(line_of(Span(rung.ljust(10), "muted"), Span(shape, "accent"), total))
        if height >= 2 * len(trials.funnel):
            lines.append([])
    return lines


def _rejections(trials: TrialSummary) -> list[Line]:
    digits = max((len(str(cause.count)) for cause in trials.rejections), default=0)
    return [
        line_of(f"{c.count:>{digits}} ", Span(c.status, "bad"), Span(f" {c.cause}", "muted"))
        for c in trials.rejections[:20]
    ] or hint("None.")


def _knobs(trials: TrialSummary, width: int) -> list[Line]:
    names = min(width - 10, max((len(each.knob) for each in trials.influences), default=0))
    best = 12 if width - names > 30 else 0
    lines = []
    for each in trials.influences:
        share = each.share / (trials.influences[0].share or 1)
        name = fitted(line_of(each.knob), names)
        bar = glyphs.bar(share, width - names - 6 - best, "good")
        value = Span(f"  best {value_label(each.best)}" if best else "", "muted")
        lines.append(line_of(name, " ", bar, f"{each.share:5.0%}", value))
    return lines or hint("Too few trials.")
