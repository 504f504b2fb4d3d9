"""Finds and filters trials, and shows them in a list or one by one."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from rich.console import Group, RenderableType
from rich.text import Text

from fleet.control.reader import FieldReader, TrialView
from fleet.core.text import (
    counted,
    heading,
    measure_text,
    printable,
    suspect_text,
    time_text,
    value_text,
)
from fleet.results import tables
from fleet.results.tables import SHORT_ID, Cell, plain, state, table
from tuner.core.config import Config, label_of, macro_of
from tuner.core.errors import InputError, suggestion
from tuner.core.failures import group_failures
from tuner.core.trial import Oracle, Rejection, Status, Trial
from tuner.space.expression import Expression

_STATISTICS = {
    "threads": "Threads",
    "registers": "Regs",
    "spills": "Spills",
    "shared_bytes": "Shared",
    "occupancy": "Occ%",
}

BuildRow = tuple[Config, dict[str, int], Rejection | None]
"""A config that was only built, with the compiler's statistics and the reason if it is rejected."""


def filter_trials(
    views: list[TrialView],
    device: str | None,
    statuses: Sequence[str] = (),
    box: str | None = None,
    where: str | None = None,
) -> list[TrialView]:
    """Raises InputError for an unknown status, and for a device or box that no trial has."""
    for status in statuses:
        _require("--status", status, [each.value for each in Status])
    if not views:
        return views
    _require("--device", device, sorted({view.subject.device for view in views}))
    _require("--box", box, sorted({view.record.box for view in views}))
    names = (name for v in views for name in (*v.subject.shape, *v.record.trial.config))
    rule = None if where is None else Expression(where, sorted(set(names)), "--where")
    return [
        view
        for view in views
        if (not statuses or view.record.trial.status in statuses)
        and device in (None, view.subject.device)
        and box in (None, view.record.box)
        and (rule is None or _meets(rule, view))
    ]


def _require(option: str, value: str | None, known: list[str]) -> None:
    if value is not None and value not in known:
        raise InputError(f"{option}: no trial has {value!r}. {suggestion(value, known)}")


def _meets(rule: Expression, view: TrialView) -> bool:
    scope = {**view.subject.shape, **view.record.trial.config}
    return rule.names <= scope.keys() and rule.holds(scope)


def find_trial(reader: FieldReader, name: str | None, id: str) -> TrialView:
    found = [view for view in reader.trials(name) if view.record.id.startswith(id)]
    if len(found) != 1:
        what = f"{len(found)} trials have" if found else "no trial has"
        raise InputError(f"{what} an id that starts with {id!r}. `fleet trials` lists the ids.")
    return found[0]


def caveat_of(trial: Trial, oracle: Oracle | None) -> str:
    return oracle.caveat if oracle and trial.status in (Status.OK, Status.CONTENDED) else ""


def trials_table(views: Sequence[TrialView]) -> RenderableType:
    """A row for each trial. Columns that are the same in every row go in the title."""
    subjects = {view.subject.key: view.subject for view in views}
    labels = {key: (label_of(each.shape), each.where) for key, each in subjects.items()}
    context = {
        "Task": [view.subject.task for view in views],
        "Shape": [labels[view.subject.key][0] for view in views],
        "Device": [labels[view.subject.key][1] for view in views],
        "Box": [view.record.box for view in views],
    }
    varying = {name: cells for name, cells in context.items() if len(set(cells)) > 1}
    trials = [view.record.trial for view in views]
    styled, status = cache(plain), cache(state)

    def remark(view: TrialView) -> Text:
        if view.imported:
            return styled("imported", "dim")
        return styled(suspect_text(view.roof), "yellow")

    rows: Iterable[Sequence[Cell]] = (
        (
            plain(view.record.id[:SHORT_ID], "dim"),
            *[cells[index] for cells in varying.values()],
            label_of(trial.config),
            status(trial.status),
            value_text(trial),
            trial.rejection.detail if trial.rejection else remark(view),
        )
        for index, (view, trial) in enumerate(zip(views, trials, strict=True))
    )
    middle = "".join(f"~{name}," for name in varying)
    grid = table(f"Id,{middle}~Config,Status,>{heading(trials)},~Detail", rows)
    common = [
        f"{name.lower()} {cells[0]}"
        for name, cells in context.items()
        if name not in varying and cells[0]
    ]
    grid.title, grid.title_justify = plain(", ".join(common), "dim") if common else None, "left"
    caveats = {
        (v.subject.task, caveat_of(v.record.trial, v.oracle)): None for v in views if v.oracle
    }
    notes = (f"{task}: where a trial is ok, {caveat}." for task, caveat in caveats if caveat)
    return tables.with_notes(grid, notes)


def costs_text(trial: Trial) -> str:
    return ", ".join(f"{rung} {time_text(1e3 * abs(s))}" for rung, s in trial.rung_costs_s.items())


def trial_in_full(trial: Trial, context: Sequence[tuple[str, str]]) -> RenderableType:
    rejection = trial.rejection
    rows: list[tuple[str, Cell]] = [
        *context,
        ("Config", label_of(trial.config)),
        ("Status", state(trial.status)),
        ("Detail", rejection.detail) if rejection else (heading([trial]), measure_text(trial)),
        ("Note", trial.note),
        ("Compiler", label_of(trial.statistics)),
        ("Cost", costs_text(trial)),
    ]
    grid = tables.details_table(row for row in rows if row[1])
    diagnostic = rejection.diagnostic if rejection else ""
    return Group(grid, Text("\n" + printable(diagnostic, keep="\n"))) if diagnostic else grid


def build_document(row: BuildRow) -> dict[str, object]:
    config, statistics, rejection = row
    return {
        "config": config,
        "status": rejection.status if rejection else Status.OK,
        "detail": rejection.detail if rejection else "",
        "diagnostic": rejection.diagnostic if rejection else "",
        "statistics": statistics,
    }


def builds_summary(title: str, rows: list[BuildRow]) -> Iterator[RenderableType]:
    knobs = list(dict.fromkeys(name for config, *_ in rows for name in config))
    cells: list[list[Cell]] = [
        [
            *(macro_of(config.get(name, "-")) for name in knobs),
            *(str(statistics.get(name, "-")) for name in _STATISTICS),
            state(rejection.status if rejection else Status.OK),
        ]
        for config, statistics, rejection in rows
    ]
    headers = ",".join(f">{name}" for name in [*knobs, *_STATISTICS.values()]) + ",Status"
    rejected = group_failures([Trial(config, rejection=why) for config, _, why in rows if why])
    passed = sum(rejection is None for *_, rejection in rows)
    yield plain(f"{title}; spills and shared memory in bytes", "dim")
    yield from (table(headers, cells), "")
    if rejected:
        yield from (tables.census_table(rejected), "")
    yield f"{passed} of {counted(len(rows), 'config')} pass the static rung. Nothing was run."
