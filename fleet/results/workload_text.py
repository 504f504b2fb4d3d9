"""A workload's summary in words and tables, for the terminal and the HTML report."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType

from fleet.core.text import counted, duration_text, gain_text, names_text, time_text
from fleet.field.records import Subject
from fleet.results.tables import (
    MAX_NOTES,
    MAX_ROWS,
    Cell,
    abridged,
    details_table,
    plain,
    state,
    subject_title,
    table,
)
from fleet.results.workload import ShapeSummary, WorkloadSummary, known_sum
from tuner.core.config import label_of
from tuner.core.objective import TIME, WALL
from tuner.core.trial import Verdict

HEADERS = "Shape", "Calls", "Share", "Before", "After", "Speed-up", "To gain", "Tried"
TRIED_COLUMNS = 100
FIGURES_WIDTH = 70
MAX_DISAGREEMENT = 0.05

_STYLES = {"tied": "yellow", "failed": "red", "no winner": "red", "so far": "dim", "-": ""}


def title_of(workload: WorkloadSummary) -> str:
    return names_text(workload.tasks) + (f" on {workload.where}" if workload.where else "")


def percent_text(workload: WorkloadSummary) -> str:
    """Rounded down, so that only a finished workload reads 100%."""
    return f"{math.floor(100 * workload.progress.fraction)}%"


def left_text(workload: WorkloadSummary) -> str:
    left_s = workload.progress.left_s
    return f"about {duration_text(max(1, left_s))} left" if left_s else ""


def progress_text(workload: WorkloadSummary) -> str:
    progress, shapes = workload.progress, len(workload.shapes)
    parts = [
        percent_text(workload),
        f"{progress.tried:,}/{progress.total:,} trials",
        f"{progress.ended:,}/{shapes:,} shapes done",
        left_text(workload),
    ]
    return ", ".join(filter(None, parts))


def facts_of(workload: WorkloadSummary) -> dict[str, str]:
    """The summary's figures by name. Each says which shapes it covers."""
    shapes, won, timed = len(workload.shapes), len(workload.won), len(workload.timed)

    def over(count: int) -> str:
        return f"all {shapes:,} shapes" if count == shapes else f"{count:,} of {shapes:,} shapes"

    facts = {"Progress": progress_text(workload)}
    if speedup := workload.speedup:
        share = small_share_text(workload.share_of(workload.after_ms))
        facts["Time"] = (
            f"{time_text(workload.before_ms)} before, {time_text(workload.after_ms)} after: "
            f"{gain_text(speedup)}, for {over(won)}"
        ) + (f" ({share} of the time)" if timed == shapes > won else "")
    if timed > won:
        facts["So far"] = (
            f"{time_text(workload.time_ms)} for {over(timed)}, of which {timed - won:,} "
            "not confirmed by the gate"
        )
    if (gain_ms := workload.expected_gain_ms) is not None:
        known = [each for each in workload.shapes if each.expected_gain_ms is not None]
        share = small_share_text(gain_ms / (known_sum(each.time_ms for each in known) or 1))
        facts["To gain"] = (
            f"{saving_text(gain_ms)} ({share}) expected from more trials, for {over(len(known))}"
        )
    if won < shapes:
        causes = Counter(_cause_of(each) for each in workload.shapes if not each.winner)
        listed = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
        facts["No winner"] = f"{over(shapes - won)}: {listed}"
    figures = Counter(each.figure for each in workload.timed if each.figure not in (TIME, WALL))
    notes = [f"{counted(n, 'shape')} tuned for {name}, not for time" for name, n in figures.items()]
    if contended := sum(each.winner.under_load for each in workload.shapes if each.winner):
        notes.append(f"{counted(contended, 'winner')} timed under load")
    # Times are the least of a gate's rounds, and under load can disagree with its ratios.
    if speedup and not figures:
        paired_ms = sum(
            each.winner.speedup * (each.time_ms or 0) for each in workload.won if each.winner
        )
        if abs((paired := paired_ms / (workload.after_ms or 1)) / speedup - 1) > MAX_DISAGREEMENT:
            notes.append(f"the gates' median ratios give {gain_text(paired)}, so times were noisy")
    return facts | ({"Note": "; ".join(notes)} if notes else {})


def _cause_of(shape: ShapeSummary) -> str:
    if shape.search and shape.result:
        return "failed" if shape.search.failure else f"ended ({shape.search.ending})"
    return "not gated" if shape.tried else "not begun"


def small_share_text(share: float | None) -> str:
    if share is None:
        return "-"
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 0.999999 else f"{share:.0%}"


def saving_text(gain_ms: float | None) -> str:
    return "0" if gain_ms == 0 else time_text(gain_ms)


def calls_text(calls: float) -> str:
    return f"{calls:,.0f}" if calls >= 100 else f"{calls:.3g}"


def common_values(groups: Iterable[tuple[str, Mapping[str, Any]]]) -> dict[str, dict[str, Any]]:
    """For each task with several shapes or configs, the values that are the same in all of them."""
    by_task = defaultdict(list)
    for task, values in groups:
        by_task[task].append(values)
    return {
        task: {k: v for k, v in first.items() if rest and all(each.get(k) == v for each in rest)}
        for task, (first, *rest) in by_task.items()
    }


def label_without(values: Mapping[str, Any], common: Mapping[str, Any]) -> str:
    return label_of({name: value for name, value in values.items() if name not in common})


def shape_rows(workload: WorkloadSummary, most: int) -> tuple[list[list[str]], list[str]]:
    """Rows under `HEADERS` for the `most` largest shares, and for the other shapes together.

    The rows name only the variables that differ. The notes that come with them give the others.
    """
    common = common_values((each.task, each.shape) for each in workload.shapes)
    if len(workload.shapes) > most:
        most = min(most, len(workload.timed))
    rows = []
    for each in workload.shapes[:most]:
        task = f"{each.task} " if len(workload.tasks) > 1 else ""
        rows.append(_row(workload, task + label_without(each.shape, common[each.task]), [each]))
    rest = workload.shapes[most:]
    # Shapes with and without a winner are kept apart, so that a row's times cover the same shapes.
    groups = {
        "with a winner": [each for each in rest if each.winner],
        "with no winner": [each for each in rest if each.time_ms and not each.winner],
        "with no time": [each for each in rest if not each.time_ms],
    }
    for what, group in groups.items():
        label = f"{len(group):,} more" + (
            "" if len(workload.won) == len(workload.shapes) else f" {what}"
        )
        rows += [_row(workload, label, group)] if group else []
    notes = [
        f"Every shape of {task} has {label_of(same)}." for task, same in common.items() if same
    ]
    if 0 < len(workload.timed) < len(workload.shapes):
        notes.append("Shares are of the shapes that have a time.")
    return rows, notes


def _row(workload: WorkloadSummary, label: str, shapes: Sequence[ShapeSummary]) -> list[str]:
    time_ms = known_sum(each.time_ms for each in shapes)
    before_ms = known_sum(each.before_ms for each in shapes)
    calls, first = math.fsum(each.calls for each in shapes), shapes[0]
    gains = [each.expected_gain_ms for each in shapes]
    if len(shapes) == 1 and first.winner and first.figure in (TIME, WALL):
        tied = first.winner.verdict is Verdict.TIED
        result = "tied" if tied else gain_text(first.winner.speedup)
    elif before_ms and time_ms:
        result = gain_text(before_ms / time_ms)
    elif len(shapes) == 1 and first.result:
        result = "failed" if first.result == "failed" else "no winner"
    else:
        result = "so far" if time_ms else "-"
    return [
        label,
        calls_text(calls),
        small_share_text(workload.share_of(time_ms)),
        time_text(before_ms),
        time_text(time_ms),
        result,
        saving_text(None if None in gains else known_sum(gains)),
        f"{sum(each.tried for each in shapes):,}",
    ]


def workload_block(workload: WorkloadSummary, columns: int) -> RenderableType:
    """The figures and the largest shares. A wide screen also gets the knobs that differ."""
    title = plain(f"Workload {title_of(workload)}: ", "bold") + state(workload.progress.state)
    facts = details_table([plain(name, "dim"), text] for name, text in facts_of(workload).items())
    if not workload.timed:
        return Group(title, facts)
    rows, notes = shape_rows(workload, MAX_ROWS)
    headers = ["~Shape", *(f">{name}" for name in HEADERS[1:])]
    if columns < TRIED_COLUMNS:
        headers, rows = headers[:-1], [row[:-1] for row in rows]
    same = common_values((each.task, each.winner.config) for each in workload.shapes if each.winner)
    configs = [
        label_without(each.winner.config, same[each.task]) if each.winner else ""
        for each in workload.timed[:MAX_ROWS]
    ]
    width = FIGURES_WIDTH + max(len(row[0]) for row in rows) + max(map(len, configs))
    if workload.won and columns >= max(width, TRIED_COLUMNS):
        headers += ["Winner"] if any(configs) else []
        for row, config in zip(rows, configs, strict=False):
            row += [config] if any(configs) else []
        notes += [f"Every winner of {task} has {label_of(k)}." for task, k in same.items() if k]
    cells: list[list[Cell]] = [
        [*row[:5], plain(row[5], _STYLES.get(row[5], "bold")), *row[6:]] for row in rows
    ]
    grid = table(",".join(headers), cells)
    return Group(title, facts, "", grid, *(plain(note, "dim") for note in notes))


def progress_notes(workloads: Iterable[WorkloadSummary]) -> list[str]:
    return [f"{title_of(each)}: {progress_text(each)}." for each in workloads]


def grouped_remarks(remarks: Iterable[tuple[Subject, str]]) -> list[str]:
    """A line for each remark on a search, or one for all that share it if they are many."""
    subjects = defaultdict(list)
    for subject, remark in remarks:
        subjects[remark].append(subject)
    lines = []
    for remark, about in sorted(subjects.items(), key=lambda pair: -len(pair[1])):
        titles = (
            [f"{len(about):,} winners"] if len(about) > MAX_NOTES else map(subject_title, about)
        )
        lines += [f"{title}: {remark}." for title in titles]
    return abridged(lines, "notes, which `fleet winners` lists.")
