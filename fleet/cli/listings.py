"""`fleet status`, `trials`, `winners`, `tree`, `strategies` and `tui`."""

import gc
import logging
import os
import shlex
import signal
import threading
import time
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

from fleet.core.text import suspect_text
from fleet.terminal import options as o
from fleet.terminal.output import columns, is_interactive, print_file, print_json, show, show_list
from tuner.core.config import label_of
from tuner.core.errors import InputError

NO_TASKS = "No tasks. Add one: fleet submit gemm"
NO_WINNERS = "No winners yet. `fleet status` shows how far the searches are."
TERMINAL_POLL_S = 0.5

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def status(url: o.FieldUrl = None, as_json: o.Json = False) -> None:
    """List the boxes, what each chose and why, and the tasks."""
    from fleet.control.reader import FieldReader
    from fleet.results import documents, tables
    from fleet.results.workload import workloads_of
    from fleet.results.workload_text import workload_block

    snapshot = FieldReader(field := o.field_at(url)).snapshot()
    if as_json:
        print_json(documents.status_document(snapshot))
        return
    boxes, no_boxes = snapshot.boxes, "No boxes. Add one: fleet agent --box NAME"
    show(f"Field: {field.name}", "", tables.boxes_table(boxes) if boxes else no_boxes)
    if any(box.choices for box in boxes):
        show("", tables.choices_table(boxes))
    if snapshot.holds:
        show("", tables.holds_table(snapshot.holds))
    if snapshot.basins:
        show("", tables.explorers_table(snapshot.basins))
    show("", tables.tasks_table(snapshot.tasks) if snapshot.tasks else NO_TASKS)
    for workload in workloads_of(snapshot):
        show("", workload_block(workload, columns()))


@app.command()
def trials(
    name: o.NameArg = None,
    status: Annotated[
        list[str] | None, Option(metavar="S", help="Only this status. May be repeated.")
    ] = None,
    device: o.Model = None,
    box: Annotated[str | None, Option(metavar="NAME", help="Only this box.")] = None,
    where: Annotated[
        str | None, Option(metavar="RULE", help="Only configs and shapes that meet this rule.")
    ] = None,
    trial: Annotated[
        str | None,
        Option("--show", metavar="ID", help="Show one trial in full, and how to reproduce it."),
    ] = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """List the trials, oldest first."""
    from fleet.results.trials import filter_trials, trials_table

    if trial is not None:
        _show_trial(name, trial, url, as_json)
        return
    gc.disable()  # It would go through every trial read so far, again and again.
    o.OPEN_FIELDS.callback(gc.enable)
    views = filter_trials(o.reader_at(url).trials(name), device, status or [], box, where)
    if as_json:
        from fleet.results.documents import trial_document

        print_json(list(map(trial_document, views)))
    elif views:
        show(trials_table(views))
    else:
        log.info("No trials to list.")


def _show_trial(name: str | None, id: str, url: str | None, as_json: bool) -> None:
    from fleet.control.reader import FieldReader
    from fleet.results.documents import diagnostic_of, trial_document
    from fleet.results.tables import SHORT_ID
    from fleet.results.trials import caveat_of, find_trial, trial_in_full
    from tuner.core.backends import RECORDED

    view = find_trial(FieldReader(field := o.field_at(url)), name, id)
    subject, trial = view.subject, view.record.trial
    if view.imported:
        command, note = "", "It was imported."
    elif subject.backend == RECORDED:
        command, note = "", "It comes from a recording."
    else:
        words = ["fleet", "check", subject.task, "--trial", view.record.id[:SHORT_ID]]
        command = shlex.join([*words, *(["--field", field.name] if url else [])])
        note = f"To reproduce it on that device:\n  {command}"
    if as_json:
        print_json(trial_document(view) | {"diagnostic": diagnostic_of(trial), "command": command})
        return
    context = [
        ("Task", f"{subject.task} {label_of(subject.shape)}"),
        ("Device", f"{subject.where}, box {view.record.box}"),
        ("From", trial.strategy),
        ("Checked", caveat_of(trial, view.oracle)),
        ("Roofline", suspect_text(view.roof) or (f"{view.roof.share:.0%}" if view.roof else "")),
    ]
    show(trial_in_full(trial, context), "", note)


@app.command()
def winners(
    name: o.NameArg = None,
    matrix: Annotated[
        bool, Option("--matrix", help="How each device's winner runs on the others.")
    ] = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """List the winner of each task, shape and device."""
    from fleet.results.documents import winner_document
    from fleet.results.matrix import matrices, matrix_table
    from fleet.results.tables import winners_table

    if not matrix:
        render = partial(winners_table, columns=columns())
        show_list(o.reader_at(url).winners(name), as_json, winner_document, render, NO_WINNERS)
        return
    found = matrices(o.reader_at(url), name)
    if as_json:
        rows = (row for each in found for row in each)
        print_json([winner_document(r.winner) | {"on": list(map(asdict, r.runs))} for r in rows])
    elif found:
        show(*[part for each in found for part in ("", matrix_table(each))][1:])
    else:
        log.info(NO_WINNERS)


@app.command()
def tree(name: o.Name, device: o.Model = None, url: o.FieldUrl = None) -> None:
    """Print the mcts tree of a task's trials, as Graphviz."""
    from fleet.results.trees import search_graphs

    graphs = search_graphs(o.reader_at(url), name, device)
    for graph in graphs:
        print_file(graph + "\n")
    if not graphs:
        log.info("No trials yet.")


@app.command()
def strategies(
    name: Annotated[str | None, Argument(metavar="NAME", help="Only this strategy.")] = None,
    as_json: o.Json = False,
) -> None:
    """List the strategies, with their settings."""
    from fleet.results.documents import strategy_document
    from fleet.results.tables import strategies_table
    from tuner.strategies.registry import names, strategy_named

    if name is not None:
        strategy_named(name, "NAME")
    documents = []
    for each in names() if name is None else [name]:
        try:
            documents.append(strategy_document(each))
        except InputError as error:
            log.warning("%s", error)
    if as_json:
        print_json(documents)
    else:
        show(strategies_table(documents), "", "Change a setting with --set STRATEGY.KEY=VALUE.")


@app.command()
def tui(
    view: Annotated[
        str,
        Option(
            metavar="NAME",
            help="Open on workload, fleet, field, winners, trials, bans or advisors.",
        ),
    ] = "fleet",
    readonly: Annotated[
        bool, Option("--readonly", help="Disable all changes to the field.")
    ] = False,
    once: Annotated[
        bool, Option("--once", help="Print one frame, of COLUMNS by LINES, and exit.")
    ] = False,
    light: Annotated[bool, Option("--light", help="Use colours for a light terminal.")] = False,
    url: o.FieldUrl = None,
) -> None:
    """Open the dashboard."""
    from importlib.metadata import entry_points

    # The dashboard is a layer above this one, so it is loaded through its entry point.
    found = entry_points(group="fleet.dashboard", name="default")
    if not found:
        raise InputError("the dashboard is not registered. Install Fleet again with pip.")
    # SIGTERM only asks the dashboard to exit, since it must first restore the terminal.
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
    field = o.field_at(url)
    if not (once or is_interactive()):
        raise InputError("the dashboard needs a terminal. For a pipe, add --once.")
    if not once:
        threading.Thread(target=_exit_when_terminal_closes, daemon=True).start()
    options = o.DashboardOptions(view, readonly, once, light)
    next(iter(found)).load()(field, options, lambda: bool(signals))


def _exit_when_terminal_closes() -> None:
    """Without a SIGHUP, Textual would spin forever on a closed terminal and ignore SIGTERM."""
    terminal = os.dup(0)
    while os.isatty(terminal):
        time.sleep(TERMINAL_POLL_S)
    os._exit(128 + signal.SIGHUP)
