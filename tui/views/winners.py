"""The Winners view: the winners, their searches' convergence, and their speed on other devices."""

import math
import shlex
from bisect import bisect_right
from functools import lru_cache, partial
from itertools import count

from rich.text import Text as RichText

from fleet.control.reader import WinnerView
from fleet.core.text import (
    date_text,
    figure_text,
    gain_text,
    heading,
    interval_text,
    sentence,
    suspect_text,
    value_text,
)
from fleet.field.records import Progress
from fleet.results.curves import chart, mark
from fleet.results.matrix import MatrixRow, Run
from tui.data.frames import Frame
from tui.draw import glyphs
from tui.draw.lines import Line, Span, Text, beside, fitted, hint, joined, line_of, panel, wrapped
from tui.draw.palette import SERIES
from tui.draw.table import Column, Table
from tui.state import ScreenState, shape_column, task_column
from tuner.core.backends import gpu_backends
from tuner.core.config import flags_of, label_of

POINTS = 240
_COLOURS = [f"series{at}" for at in range(SERIES)]


def draw(state: ScreenState, frame: Frame, width: int, height: int) -> list[Line]:
    def matching() -> tuple[list[WinnerView], list[str]]:
        found = list(zip(every.views, every.keys, every.words, strict=True))
        for word in wanted:
            found = [each for each in found if word in each[2]]
        return [view for view, _, _ in found], [key for _, key, _ in found]

    every, wanted = frame.totals.winners, state.filters["winners"].lower().split()
    winners, keys = every.views, every.keys
    if wanted:
        winners, keys = state.cached("winners", [every, wanted], matching)
    empty = hint("No config has been through the gate yet.")
    if not frame.scopes:
        empty = hint("No winners. Start with: ", "fleet tune gemm")
    list_height = min(3 + len(winners), max(5, 2 * height // 5 + 1)) if winners else height
    table, size = table_of(state, frame), (width, list_height)
    lines = state.table_panel("winners", "Winners", table, winners, keys, size, empty)
    if (chosen := state.cursors["winners"].item) is None:
        return lines
    subject = chosen.subject
    scope = frame.scope_of(subject)
    searches = [search for search in (scope.searches if scope else ()) if search.curve]
    searches.sort(key=lambda search: search.subject.key != subject.key and len(searches) > SERIES)
    config = wrapped(glyphs.knobs(chosen.winner.config), width - 4)
    config_height = 2 + min(len(config), 3) if height >= 28 else 0
    rest, side = height - list_height - config_height, max(33, min(72, 2 * width // 5))
    letters = {search.subject.device: at for at, search in enumerate(searches[:SERIES])}
    plot = _curves(searches[:SERIES], width - side - 4, rest - 2)
    curves = panel("Convergence", plot, width - side, rest, "share of each device's best")
    loaded, place = state.data.matrix if state.data else [], (subject.task, subject.shape)
    rows = [row for row in loaded if (row.winner.subject.task, row.winner.subject.shape) == place]
    runs = next((row.runs for row in rows if row.winner.subject.key == subject.key), [])
    fits = 1 < len(rows) <= (side - 11) // 8 and rest >= 2 * len(rows) + 5
    below = max(len(rows) + 3, rest - 2 * len(rows) - 2) if fits else 0
    body = _runs(runs, letters, side - 4, rest - below - 2)
    elsewhere = panel("This winner on each device", body, side, rest - below, "against its own")
    if fits:
        matrix = _matrix(rows, letters, chosen)
        elsewhere += panel("Every winner on every device", matrix, side, below)
    return lines + beside(curves, elsewhere) + panel("Config", config, width, config_height)


def details(view: WinnerView, width: int) -> list[Line]:
    record, winner = view.record, view.winner
    gate = f"{winner.rounds} rounds among {len(winner.considered)} configs"
    gate += f", on box {record.box}, at {date_text(record.at)}"
    interval = interval_text(winner.interval)
    baseline = figure_text(winner.figure, winner.baseline_value)
    facts = {
        "Config": glyphs.knobs(winner.config),
        "Flags": shlex.join(flags_of(winner.config)),
        heading([winner]): f"{value_text(winner)}; the baseline's is {baseline}",
        "Compiler": label_of(winner.statistics) if record.subject.backend in gpu_backends() else "",
        "Checked": winner.oracle.caveat and f"{sentence(winner.oracle.caveat)}.",
        "Roofline": suspect_text(view.roof)
        or (f"{view.roof.share:.0%}, bound by {view.roof.by}" if view.roof else ""),
        "Verdict": f"{winner.verdict}, {gain_text(winner.speedup)} {interval}",
        "Baseline": glyphs.knobs(winner.baseline),
        "Gate": gate + ("; it was contended" if winner.under_load else ""),
        "Note": winner.note,
    }
    lines: list[Line] = []
    for name, text in facts.items():
        lines += [[Span(name, "muted")], *wrapped(text, width), []] if text else []
    return lines


def table_of(state: ScreenState, frame: Frame) -> Table[WinnerView]:
    origins, winners = state.data.origins if state.data else {}, frame.totals.winners
    figure = winners.figure

    def origin(view: WinnerView, box: bool) -> Text:
        if (record := origins.get(view.subject.key)) is None:
            return ""
        return Span(record.box, "muted") if box else record.trial.strategy

    def roof(view: WinnerView) -> Text:
        if view.roof is None:
            return ""
        share = f"{view.roof.share:.0%}"
        return Span(f"{share} suspect", "warn") if view.roof.suspect else share

    def verdict(view: WinnerView) -> Text:
        note = " (contended)" if view.winner.under_load else ""
        return line_of(glyphs.state(view.winner.verdict), Span(note, "warn"))

    def gflops(view: WinnerView) -> Text:
        return f"{view.gflops:,.1f}" if view.gflops else ""

    def config(view: WinnerView, brief: bool = False) -> Text:
        return glyphs.knobs(view.winner.config, 0 if brief else math.inf)

    # Winners are in the order of their scopes, so the first and the last tell what differs.
    scopes = (frame.scope_of(each.subject) for each in winners.views[:1] + winners.views[-1:])
    ends = list(filter(None, scopes))
    several_tasks, several = len({s.task for s in ends}) > 1, len({s.key for s in ends}) > 1
    task_order, shape_order = 0 if several_tasks else 1, 0 if several else 7
    gain = "Speed-up" if figure == "Time" else "Gain"
    columns: list[Column[WinnerView]] = [
        task_column(frame, lambda v: v.subject.task, "bold", task_order),
        shape_column(lambda v: frame.scope_of(v.subject), ends, shape_order),
        Column(
            "Device",
            lambda v: glyphs.short_device(v.subject.where),
            min_width=12 if several else 16,
        ),
        Column(figure, lambda v: value_text(v.winner), right=True),
        Column("GFLOP/s", gflops, drop_order=3, right=True),
        Column(gain, lambda v: gain_text(v.winner.speedup), "bold", right=True),
        Column("Roofline", roof, drop_order=2, right=True),
        Column("Interval", lambda v: interval_text(v.winner.interval), "muted", drop_order=3),
        Column("Verdict", verdict, min_width=8),
        Column("Config", config, drop_order=2, min_width=28, brief=partial(config, brief=True)),
        Column("From", lambda v: origin(v, box=False), drop_order=4, min_width=8),
        Column("Found on", lambda v: origin(v, box=True), drop_order=5, min_width=10),
    ]
    return Table(columns)


def _curves(searches: list[Progress], width: int, height: int) -> list[Line]:
    if not searches or height < 4:
        return []
    longest = max(max(search.tried, search.curve[-1][0]) for search in searches)
    curves = tuple((tuple(search.curve), search.tried) for search in searches)
    # The scale moves in steps, so that the chart is not redrawn for every trial.
    scale = next(n for n in (m * 10**power for power in count() for m in (1, 2, 5)) if n >= longest)
    points = [round(scale ** (at / (POINTS - 1))) for at in range(POINTS)]
    ends = tuple((curve, bisect_right(points, max(1, tried))) for curve, tried in curves)
    return _drawn(ends, tuple(points), width, height)


@lru_cache(maxsize=2)
def _drawn(
    curves: tuple[tuple[tuple[tuple[int, float], ...], int], ...],
    points: tuple[int, ...],
    width: int,
    height: int,
) -> list[Line]:
    def shares(curve: tuple[tuple[int, float], ...], length: int) -> list[float]:
        found = (bisect_right(curve, (tried, math.inf)) for tried in points[:length])
        return [min(1, curve[-1][1] / curve[at - 1][1]) if at else 0 for at in found]

    drawn = [shares(*each) for each in curves]
    last = points[max(map(len, drawn)) - 1]
    return list(map(_line, chart(drawn, width, height - 2, _COLOURS, last).split("\n")))


def _matrix(rows: list[MatrixRow], letters: dict[str, int], chosen: WinnerView) -> list[Line]:
    def cell(run: Run) -> Span:
        if run.slowdown is None:
            return Span(("✗" if run.status else "·").center(8), "bad" if run.status else "muted")
        return Span(gain_text(run.slowdown).center(8), _style(run.slowdown))

    marks = (span for run in rows[0].runs for span in _letter(run.device, letters))
    head = [span._replace(text=span.text.center(8)) for span in marks]
    lines = [line_of(Span("of \\ on", "muted"), head)]
    for row in rows:
        mine = " chosen" if row.winner.subject.key == chosen.subject.key else ""
        line = line_of(fitted(_letter(row.winner.subject.device, letters), 7), *map(cell, row.runs))
        lines.append([span._replace(style=span.style + mine) for span in line])
    return lines


def _letter(device: str, letters: dict[str, int]) -> Line:
    if device not in letters:
        return [Span(" ")]
    return _line(RichText.assemble(mark(letters[device], _COLOURS)))


def _style(slowdown: float) -> str:
    return "good" if slowdown < 1.05 else "warn" if slowdown < 1.5 else "bad"


def _line(text: RichText) -> Line:
    line, at = [], 0
    for start, end, style in text.spans:
        line += [Span(text.plain[at:start]), Span(text.plain[start:end], str(style))]
        at = end
    return [span for span in [*line, Span(text.plain[at:])] if span.text]


def _runs(runs: list[Run], letters: dict[str, int], width: int, height: int) -> list[Line]:
    lines, bar = [], max(0, min(20, width - 46))
    for run in runs:
        letter = _letter(run.device, letters)
        if run.time_ms is None:
            result = line_of(glyphs.state(run.status) if run.status else Span("not tried", "muted"))
        else:
            ratio = run.slowdown or 1
            style = _style(ratio)
            result = line_of(
                glyphs.bar(1 / ratio, bar, style) if bar else "",
                f" {run.value_text:>8}" if width > 40 else "",
                Span(f"{ratio:6.2f}x", style),
            )
        room = bar + (16 if width > 40 else 9)
        name = fitted(line_of(glyphs.short_device(run.device)), width - room - 3)
        lines += [joined([letter, name, fitted(result, room, right=True)], " ")]
        if height >= 2 * len(runs):
            lines.append([])
    return lines
