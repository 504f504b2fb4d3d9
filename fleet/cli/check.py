"""`fleet check`: runs one config, only builds (`--target`), or shows the space (`--tree`)."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from fleet.cli.tune import load
from fleet.core.text import counted
from fleet.terminal import options as o
from fleet.terminal.output import exit_on_signals, print_json, show, show_block
from tuner.core.config import Config, Shape, label_of
from tuner.core.errors import InputError
from tuner.core.trial import Status

if TYPE_CHECKING:
    from tuner.backends.base import Device
    from tuner.task.task import Task

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def check(
    task: o.TaskArg,
    config: Annotated[
        str | None, Option(metavar="BLOCK=64", help="Knobs that differ from the baseline.")
    ] = None,
    trial: Annotated[
        str | None,
        Option(metavar="ID", help="Repeat this trial. TASK is then a name in the field."),
    ] = None,
    target: Annotated[
        str | None,
        Option(metavar="ARCH", help="Only build, for an architecture such as sm_90 or gfx1151."),
    ] = None,
    budget: Annotated[
        int | None,
        Option(
            min=1,
            max=100_000,
            metavar="N",
            help=f"Configs for --target; {o.TARGET_BUDGET} by default.",
        ),
    ] = None,
    tree: Annotated[
        bool, Option("--tree", help="Build nothing: show the space as a tree of decisions.")
    ] = False,
    depth: Annotated[
        int | None,
        Option(min=0, max=100, metavar="N", help=f"Levels of --tree; {o.TREE_DEPTH} by default."),
    ] = None,
    wide: o.Wide = None,
    device: o.Device = None,
    shape: o.Shapes = None,
    workload: o.Workload = None,
    timing: o.Timing = None,
    sanitize: o.Sanitize = False,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Validate a task, and try one config without tuning."""
    from fleet.api.check import config_for
    from tuner.backends.devices import device_for_task, target_device
    from tuner.task.file import sanitized

    if sanitize and (tree or target or trial):
        raise typer.BadParameter("--sanitize runs a config: give it --config, or nothing else.")
    if budget is not None and (target is None or tree):
        raise typer.BadParameter("--budget goes with --target, and not with --tree.")
    if depth is not None and not tree:
        raise typer.BadParameter("--depth goes with --tree.")
    if target is not None and device is not None:
        raise typer.BadParameter("--target is the device. Leave out --device.")
    if trial is not None:
        if config or shape or workload or timing or wide or tree or target:
            raise typer.BadParameter("a trial has its own config, shape and timing, and is run.")
        raise typer.Exit(_repeat_trial(task, trial, device, url, as_json))
    loaded = load(task, shape, timing, workload, wide=wide)
    loaded = sanitized(loaded) if sanitize else loaded
    if target is not None and not tree:
        most = budget or o.TARGET_BUDGET
        raise typer.Exit(
            _build_for_target(loaded, target_device(target, loaded.needs), config, most, as_json)
        )
    found = (
        target_device(target, loaded.needs)
        if target
        else device_for_task(loaded.needs, device, loaded.place)
    )
    if tree:
        levels = o.TREE_DEPTH if depth is None else depth
        raise typer.Exit(_show_tree(loaded, found, config, bool(target), levels, as_json))
    wanted = o.parse_config(config)
    cases = [(each, config_for(loaded, found, each, wanted)) for each in loaded.spec.shapes]
    raise typer.Exit(_run_configs(loaded, found, cases, as_json))


def _repeat_trial(name: str, id: str, selector: str | None, url: str | None, as_json: bool) -> int:
    from fleet.results.trials import find_trial
    from tuner.backends.devices import device_for_task

    view = find_trial(reader := o.reader_at(url), name, id)
    if view.imported:
        raise InputError(f"trial {id} is imported. Give its config to a task's --config.")
    task = reader.task_for(view.subject)
    needs = replace(task.needs, backends=[view.subject.backend])
    device = device_for_task(task.needs if selector else needs, selector, task.place)
    return _run_configs(task, device, [(view.subject.shape, view.record.trial.config)], as_json)


def _run_configs(
    task: "Task", device: "Device", cases: Sequence[tuple[Shape, Config]], as_json: bool
) -> int:
    from fleet.api.check import run_configs
    from fleet.results.documents import diagnostic_of, measurement_document, subject_document
    from fleet.results.trials import caveat_of, trial_in_full

    documents, works, oracle = [], True, task.oracle(device.backend)
    with exit_on_signals() as halt:
        for shape, trial, build, toolchain in run_configs(task, device, cases, halt):
            works &= trial.status in (Status.OK, Status.CONTENDED)
            about = subject_document(task.name, shape, device)
            more = {"diagnostic": diagnostic_of(trial), "build": build, "oracle": oracle}
            documents.append(about | measurement_document(trial) | more)
            if not as_json:
                context = [
                    ("Task", f"{task.name} {label_of(shape)}"),
                    ("Device", f"{device.name}, {toolchain}"),
                    ("Build", build),
                    ("Checked", caveat_of(trial, oracle)),
                ]
                show_block(trial_in_full(trial, context), first=len(documents) == 1)
    if as_json:
        print_json(documents)
    return int(not works)


def _build_for_target(
    task: "Task", device: "Device", changes: str | None, most: int, as_json: bool
) -> int:
    """Builds configs and checks their static limits, for a device that need not be here."""
    from fleet.api.check import build_configs, config_for, sample_configs, target_workspace
    from fleet.results.documents import subject_document
    from fleet.results.trials import build_document, builds_summary
    from tuner.measure.inspection import inspect_task

    documents, works = [], True
    for shape in task.spec.shapes:
        with (
            exit_on_signals() as halt,
            closing(target_workspace(task, shape, device, halt)) as workspace,
        ):
            if shape is task.spec.shapes[0]:
                inspect_task(workspace, halt)
            if changes is None:
                configs = sample_configs(task, device, shape, most)
            else:
                configs = [config_for(task, device, shape, o.parse_config(changes))]
            compiler = workspace.toolchain.description
            log.info("Building %s with %s.", counted(len(configs), "config"), compiler)
            rows = list(build_configs(workspace, configs, halt))
        declared = changes is not None or task.baseline(device.backend, shape) is not None
        works &= any(rejection is None for *_, rejection in (rows[:1] if declared else rows))
        about = subject_document(task.name, shape, device)
        documents += [about | build_document(row) for row in rows]
        if not as_json:
            show(*builds_summary(f"{task.name} {label_of(shape)} for {device.name}", rows))
    if as_json:
        print_json(documents)
    return int(not works)


def _show_tree(
    task: "Task", device: "Device", fixed: str | None, is_target: bool, depth: int, as_json: bool
) -> int:
    """Shows the space as a tree. `fixed` gives values to some knobs, which narrows it."""
    from fleet.api.check import space_trees
    from fleet.results.documents import subject_document
    from fleet.results.tables import plain
    from fleet.results.trees import branch_document, branches_table, reasons_table
    from tuner.space.tree import BranchState

    documents: list[dict[str, Any]] = []
    for shape, tree in space_trees(task, device, o.parse_config(fixed), is_target):
        root = branch_document(tree, tree.root, depth)
        documents.append(subject_document(task.name, shape, device) | {"order": tree.order} | root)
        if not as_json:
            order = ", ".join(tree.order)
            title = f"{task.name} {label_of(shape)} on {device.name}, deciding {order}"
            parts = plain(title, "dim"), branches_table(root), "", reasons_table(root)
            show_block(*parts, first=len(documents) == 1)
    if as_json:
        print_json(documents)
    return int(not all(each[BranchState.OPEN] or each[BranchState.UNCOUNTED] for each in documents))
