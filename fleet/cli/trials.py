"""`fleet trials`."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from fleet.cli.terminal import print_json, show
from fleet.documents import diagnostic_of, trial_document
from fleet.field import open_field
from fleet.survey import Survey, TrialView
from fleet.tables import SHORT_ID, Cell, plain, state, table, trials_table
from fleet.text import heading, measure_text, printable, suspicion, time_text
from tuner.backends import RECORDED
from tuner.config import label_of
from tuner.errors import InputError, suggestion
from tuner.space.expression import Expression
from tuner.trial import Oracle, Status, Trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Filter:
    statuses: Sequence[str]
    device: str | None
    box: str | None
    where: str | None

    def apply(self, views: list[TrialView]) -> list[TrialView]:
        for status in self.statuses:
            _require("--status", status, [each.value for each in Status])
        if not views:
            return views
        _require("--device", self.device, sorted({view.subject.device for view in views}))
        _require("--box", self.box, sorted({view.record.box for view in views}))
        names = {name for v in views for name in (*v.subject.shape, *v.record.trial.config)}
        rule = None if self.where is None else Expression(self.where, sorted(names), "--where")
        return [
            view
            for view in views
            if (not self.statuses or view.record.trial.status in self.statuses)
            and self.device in (None, view.subject.device)
            and self.box in (None, view.record.box)
            and (rule is None or _meets(rule, view))
        ]


def _require(option: str, value: str | None, known: list[str]) -> None:
    if value is not None and value not in known:
        raise InputError(f"{option}: no trial has {value!r}. {suggestion(value, known)}")


def _meets(rule: Expression, view: TrialView) -> bool:
    scope = {**view.subject.shape, **view.record.trial.config}
    return rule.names <= scope.keys() and rule.holds(scope)


def show_trials(name: str | None, chosen: Filter, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        views = chosen.apply(Survey(field).trials(name))
    if as_json:
        print_json([trial_document(view) for view in views])
    elif views:
        notes = {(v.subject.task, caveat_of(v.record.trial, v.oracle)): None for v in views}
        said = (f"{task}: where a trial is ok, {caveat}." for task, caveat in notes if caveat)
        show(trials_table(views), *(plain(each, "yellow") for each in said))
    else:
        log.info("No trials to list.")


def find_trial(survey: Survey, name: str | None, id: str) -> TrialView:
    found = [view for view in survey.trials(name) if view.record.id.startswith(id)]
    if len(found) != 1:
        what = f"{len(found)} trials have" if found else "no trial has"
        raise InputError(f"{what} an id that starts with {id!r}. `fleet trials` lists the ids.")
    return found[0]


def show_trial(name: str | None, id: str, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        view = find_trial(Survey(field), name, id)
    subject, trial = view.subject, view.record.trial
    words = ["fleet", "check", subject.task, "--trial", view.record.id[:SHORT_ID]]
    command = shlex.join([*words, *(["--field", field.name] if url else [])])
    if subject.backend == RECORDED or view.imported:
        command = ""
    if as_json:
        print_json(trial_document(view) | {"diagnostic": diagnostic_of(trial), "command": command})
        return
    context = [
        ("Task", f"{subject.task} {label_of(subject.shape)}"),
        ("Device", f"{subject.where}, box {view.record.box}"),
        ("From", trial.strategy),
        ("Checked", caveat_of(trial, view.oracle)),
        ("Roofline", suspicion(view.roof) or (f"{view.roof.share:.0%}" if view.roof else "")),
    ]
    if command:
        advice = f"To reproduce it on that device:\n  {command}"
    else:
        advice = "It was imported." if view.imported else "It is a recording's."
    show(trial_in_full(trial, context), "", advice)


def caveat_of(trial: Trial, oracle: Oracle | None) -> str:
    return oracle.caveat if oracle and trial.status in (Status.OK, Status.CONTENDED) else ""


def trial_in_full(trial: Trial, context: Sequence[tuple[str, str]]) -> RenderableType:
    rejection, costs = trial.rejection, trial.rung_costs_s.items()
    rows: list[tuple[str, Cell]] = [
        *context,
        ("Config", label_of(trial.config)),
        ("Status", state(trial.status)),
        ("Detail", rejection.detail) if rejection else (heading([trial]), measure_text(trial)),
        ("Note", trial.note),
        ("Compiler", label_of(trial.statistics)),
        ("Cost", ", ".join(f"{rung} {time_text(1e3 * seconds)}" for rung, seconds in costs)),
    ]
    grid = table(",~", (row for row in rows if row[1]))
    grid.show_header = False
    diagnostic = rejection.diagnostic if rejection else ""
    return Group(grid, Text("\n" + printable(diagnostic, keep="\n"))) if diagnostic else grid
