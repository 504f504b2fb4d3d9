"""The commands of `fleet tasks`, and `fleet pause` and `resume`."""

from contextlib import closing

import typer

from fleet.control.actions import delete, pause_box, prioritise, require_data, set_run_state
from fleet.control.reader import FieldReader
from fleet.core.text import counted
from fleet.field import open_field
from fleet.field.base import Field
from fleet.field.records import RunState
from fleet.results.documents import task_document
from fleet.terminal.output import is_interactive, print_json, show
from tuner.core.errors import InputError

_SAID = {
    RunState.ACTIVE: "{} may go on.",
    RunState.PAUSED: "Paused {}.",
    RunState.CANCELLED: "Cancelled {}. Its trials and winners are kept.",
}


def run_order(name: str, word: str, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        set_run_state(field, name, RunState(word))
        _report(field, name, _SAID[RunState(word)].format(name), as_json)


def run_prioritise(name: str, level: int | None, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        level = prioritise(field, name, level).priority
        _report(field, name, f"{name} has priority {level}.", as_json)


def run_pause_box(name: str, paused: bool, url: str | None) -> None:
    with closing(open_field(url)) as field:
        pause_box(field, name, paused)
    show(f"Paused box {name}." if paused else f"Box {name} may go on.")


def run_delete(name: str, yes: bool, url: str | None, as_json: bool) -> int:
    with closing(open_field(url)) as field:
        if not yes:
            require_data(field, name)
            if not is_interactive():
                raise InputError(f"this would delete every trial of {name!r} for good. Add --yes.")
            if not typer.confirm(f"Delete every trial and winner of {name!r} for good?", err=True):
                return 1
        trials = delete(field, name)
    if as_json:
        print_json({"task": name, "trials": trials})
    else:
        show(f"Deleted {name}, with {counted(trials, 'trial')}.")
    return 0


def _report(field: Field, name: str, sentence: str, as_json: bool) -> None:
    if as_json:
        (view,) = (each for each in FieldReader(field).tasks() if each.submission.name == name)
        print_json(task_document(view))
    else:
        show(sentence)
