"""The HTML page of `fleet report`: one self-contained file with no scripts."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from fleet.control.releases import view_of
from fleet.core.text import counted, figure_text, gain_text, interval_text, value_text
from fleet.core.version import VERSION
from fleet.field.base import Field
from fleet.field.records import ReleasedWinner
from fleet.results.exports.plain import date_of
from fleet.results.exports.plots import escape, knob_plot, progress_plot, thinned
from fleet.results.exports.selection import Selection, caveats_of, config_of, winner_title
from fleet.results.workload import WorkloadSummary, shape_key
from fleet.results.workload_text import HEADERS, facts_of, shape_rows, title_of
from tuner.core.activity import doing
from tuner.core.config import Value, key_of, label_of, macro_of
from tuner.core.failures import group_failures
from tuner.core.trial import Trial

MAX_SECTIONS = 100
MAX_SHARES = 20

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --paper: #fff; --faint: #667085; --rule: #e1e5ec;
  --dot: #4a78c2; --good: #16794c; --bad: #c23b3b; --note: #8a5a00 }
@media (prefers-color-scheme: dark) { :root { --ink: #e3e8f0; --paper: #14181f; --faint: #98a2b3;
  --rule: #2b323d; --dot: #7aa7f0; --good: #4cd08d; --bad: #f07b7b; --note: #f0bf5e } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 3rem; border-top: 1px solid var(--rule); padding-top: 1rem; font-size: 1.2rem }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.2rem .25rem 0;
  border-bottom: 1px solid var(--rule); overflow-wrap: break-word }
th, .faint, figcaption { color: var(--faint); font-weight: normal }
table.shares { width: 100% } .shares :is(th, td):not(:first-child) { text-align: right;
  white-space: nowrap } meter { width: 5rem; margin-right: .5rem } summary { cursor: pointer }
.shares span { display: inline-block; min-width: 2.6em }
.note { color: var(--note) } a { color: inherit } figure { margin: 1rem 0 }
svg { max-width: 100%; font-size: 11px } text { fill: var(--faint) } path { fill: none }
circle { fill: var(--dot); opacity: .5 } circle.winner { fill: var(--good); opacity: 1 }
.grid { stroke: var(--rule) } .best { stroke: var(--good); stroke-width: 1.5 }
.failed { stroke: var(--bad); stroke-width: 1.5 }
"""


@doing("Writing the report")
def as_page(field: Field, selection: Selection) -> str:
    release = selection.release
    about = f"Fleet {VERSION}, {date_of(time.time())}. {release.note if release else ''}"
    head = "Search", "Result", "Speed-up", "Verdict", "GFLOP/s", "Roofline"
    detailed = _detailed(selection)

    def link(at: int, released: ReleasedWinner) -> str:
        title = escape(winner_title(released))
        return f'<a href="#search-{at}">{title}</a>' if at in detailed else title

    rows = (
        [link(at, each), *map(escape, _summary(each))] for at, each in enumerate(selection.winners)
    )
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Fleet: {selection.origin}</title>\n<style>{_STYLE}</style>",
        f'<h1>Fleet: {selection.origin}</h1>\n<p class="faint">{escape(about)}</p>',
        *(part for workload in selection.workloads for part in _workload(workload)),
        "<h2>Winners</h2>" if selection.workloads else "",
        *(f'<p class="note">{escape(missing.text)}.</p>' for missing in selection.missing),
        _table(head, rows) if selection.winners else "",
    ]
    if len(detailed) < len(selection.winners):
        parts.append(
            f'<p class="faint">The {MAX_SECTIONS} winners with the largest shares are shown in '
            "detail. For another, add --shape.</p>"
        )
    for at in sorted(detailed):
        each = selection.winners[at]
        trials = (record.trial for record in selection.trials_of(field, each))
        latest = {key_of(trial.config): trial.in_brief() for trial in trials}
        parts += [f'<h2 id="search-{at}">{escape(winner_title(each))}</h2>']
        parts += _section(each, list(latest.values()))
    return "\n".join([*filter(None, parts), "</html>\n"])


def _detailed(selection: Selection) -> set[int]:
    """The places of the winners that get a section: the largest shares, if there are too many."""
    shares = {
        (workload.where, shape_key(each.task, each.shape)): workload.share_of(each.time_ms) or 0
        for workload in selection.workloads
        for each in workload.won
    }
    subjects = (each.subject for each in selection.winners)
    ranks = [-shares.get((s.where, shape_key(s.task, s.shape)), 1) for s in subjects]
    return set(sorted(range(len(ranks)), key=ranks.__getitem__)[:MAX_SECTIONS])


def _workload(workload: WorkloadSummary) -> Iterator[str]:
    def shares(rows: list[list[str]], most: int) -> str:
        cells = [list(map(escape, row)) for row in rows]
        for row, shape in zip(cells, workload.timed[:most], strict=False):
            share = workload.share_of(shape.time_ms) or 0
            row[2] = f'<meter value="{share:.4f}"></meter><span>{row[2]}</span>'
        return _table(HEADERS, cells, ' class="shares"')

    yield f"<h2>Workload {escape(title_of(workload))}: {workload.progress.state}</h2>"
    yield _table([], ([name, escape(text)] for name, text in facts_of(workload).items()))
    rows, notes = shape_rows(workload, MAX_SHARES)
    yield shares(rows, MAX_SHARES)
    yield from (f'<p class="faint">{escape(note)}</p>' for note in notes)
    if (count := len(workload.shapes)) > MAX_SHARES:
        every = shares(shape_rows(workload, count)[0], count)
        yield f"<details><summary>All {count:,} shapes</summary>{every}</details>"


def _table(head: Sequence[str], rows: Iterable[Iterable[str]], attributes: str = "") -> str:
    """A table whose cells are already escaped."""
    lines = ["".join(f"<th>{each}</th>" for each in head)] if head else []
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return f"<table{attributes}>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def _summary(released: ReleasedWinner) -> list[str]:
    winner, gflops, roof = released.winner, view_of(released).gflops, released.roof
    interval = interval_text(winner.interval)
    return [
        value_text(winner),
        gain_text(winner.speedup) + (f" ({interval})" if interval else ""),
        winner.verdict + (", unchecked" if winner.oracle.caveat else ""),
        f"{gflops:.1f}" if gflops else "-",
        f"{roof.share:.0%}" + (", suspect" if roof.suspect else "") if roof else "-",
    ]


def _section(released: ReleasedWinner, trials: list[Trial]) -> Iterator[str]:
    record, winner = released.record, released.winner
    baseline = f"{label_of(winner.baseline)}: {figure_text(winner.figure, winner.baseline_value)}"
    gate = f"{counted(len(winner.considered), 'config')} in {winner.rounds} interleaved rounds"
    facts = {
        "Winner": f"{label_of(config_of(released))}: {value_text(winner)}",
        "Baseline": baseline,
        "Gate": f"{gate}, on box {record.box} at {date_of(record.at)}. A time is the least of "
        "the rounds, and the speed-up the median of their ratios.",
        "Compiler": "; ".join(filter(None, [released.toolchain, label_of(winner.statistics)])),
        "Version": released.version,
    }
    yield _table([], ([name, escape(text)] for name, text in facts.items() if text))
    for note in filter(None, [winner.note, *caveats_of(released)]):
        yield f'<p class="note">Note: {escape(note)}.</p>'
    if any(trial.value is not None for trial in trials):
        yield from _plots(released, trials)
    if causes := group_failures([trial for trial in trials if trial.rejection]):
        examples = ((cause, cause.samples[0]) for cause in causes)
        rows = (
            [str(c.count), c.status, c.cause, f"{label_of(example.config)}: {example.detail}"]
            for c, example in examples
        )
        yield _table(["Rejected", "Status", "Cause", "Such as"], (map(escape, row) for row in rows))


def _plots(released: ReleasedWinner, trials: list[Trial]) -> Iterator[str]:
    winner = released.winner
    label = partial(figure_text, winner.figure)
    values = [trial.value if trial.objective else trial.cost for trial in trials]
    tips = [f"{label_of(t.config)}: {label(v)}" for t, v in zip(trials, values, strict=True)]
    place = next((at for at, trial in enumerate(trials) if trial.config == winner.config), None)
    better = max if winner.objective and winner.objective.maximised else min
    yield (
        f"<figure>{progress_plot(values, tips, place, better, label)}<figcaption>Each trial, with "
        "the device's drift taken out. The line is the best so far, the large dot the winner, and "
        "a red tick a failure.</figcaption></figure>"
    )
    own, plots = (None if place is None else values[place]) or winner.value or 0, []
    for name in released.knobs or winner.config:
        groups: dict[tuple[bool, Value], list[float]] = {}
        texts = {}
        for at in thinned(len(trials)):
            if (value := values[at]) is not None and name in (config := trials[at].config):
                key = isinstance(config[name], str), config[name]
                groups.setdefault(key, []).append(value)
                texts[key] = macro_of(config[name])
        if len(groups) > 1:
            columns = [(texts[key], groups[key]) for key in sorted(groups)]
            marked = macro_of(winner.config.get(name, "")), own
            plots.append(knob_plot(name, columns, marked, label))
    if plots:
        yield f"<figure>{''.join(plots)}<figcaption>The same trials, by knob.</figcaption></figure>"
