"""`fleet check`: one config up the ladder, with nothing recorded."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from fleet.agent.device_lock import DeviceLock
from fleet.agent.probes.choice import probe_for
from fleet.api.tune import box_name
from fleet.cli.trials import caveat_of, find_trial, trial_in_full
from fleet.control.reader import FieldReader
from fleet.field import open_field
from fleet.results.documents import diagnostic_of, measurement_document
from fleet.terminal.options import parse_config
from fleet.terminal.output import INTERRUPTED, print_json, show, stop_on_signals
from tuner.backends.base import Device
from tuner.backends.devices import device_for_task
from tuner.core.config import Config, Shape, label_of
from tuner.core.errors import Halted, InputError, suggestion
from tuner.core.trial import Status
from tuner.measure.ladder import Ladder
from tuner.measure.workspace import Workspace
from tuner.search.baseline import candidates
from tuner.space.space import Space
from tuner.task.limit_rules import limit_rules
from tuner.task.task import Task

log = logging.getLogger(__name__)


def run_check(task: Task, changes: str | None, selector: str | None, as_json: bool) -> int:
    device = device_for_task(task.needs, selector, task.place)
    wanted = {} if changes is None else parse_config(changes)
    cases = [(shape, config_for(task, device, shape, wanted)) for shape in task.spec.shapes]
    return _climb(task, device, cases, as_json)


def run_trial_again(
    name: str, id: str, selector: str | None, url: str | None, as_json: bool
) -> int:
    with closing(open_field(url)) as field:
        reader = FieldReader(field)
        view = find_trial(reader, name, id)
        if view.imported:
            raise InputError(f"trial {id} is imported. Give its config to a task's --config.")
        task = reader.task_for(view.subject)
    needs = replace(task.needs, backends=[view.subject.backend])
    device = device_for_task(task.needs if selector else needs, selector, task.place)
    return _climb(task, device, [(view.subject.shape, view.record.trial.config)], as_json)


def space_with(task: Task, backend: str, shape: Shape, wanted: Config) -> Space:
    """The task's space, if it has the wanted values."""
    space = task.space(backend, shape)
    for name, value in wanted.items():
        if name not in space.knobs:
            raise InputError(f"--config: unknown knob {name!r}. {suggestion(name, space.knobs)}")
        if value not in space.knobs[name]:
            hint = " With --wide, it is." * (value in task.knobs(backend, wide=True)[name])
            raise InputError(
                f"--config: {name} = {value!r} is not among {space.knobs[name]}.{hint}"
            )
    return space


def config_for(task: Task, device: Device, shape: Shape, wanted: Config) -> Config:
    space = space_with(task, device.backend, shape, wanted)
    config = space.fitted(
        (task.baseline(device.backend, shape) or next(candidates(space))) | wanted
    )
    for name in sorted(wanted.keys() - config.keys()):
        raise InputError(f"--config: {name} is active only when {space.when[name].text!r}.")
    if rule := space.broken_rule(config):
        raise InputError(f"--config: {label_of(config)} breaks the rule {rule.text!r}.")
    return config


def _climb(task: Task, device: Device, cases: Sequence[tuple[Shape, Config]], as_json: bool) -> int:
    documents, works, oracle = [], True, task.oracle(device.backend)
    with stop_on_signals() as stop, closing(DeviceLock(device, box_name(device))) as lock:
        for shape, config in cases:
            try:
                with closing(
                    Workspace(task, shape, device, lock.scratch, stop.is_set)
                ) as workspace:
                    trial = Ladder(workspace, probe_for(device).gauges()).climb(
                        config, None, stop.is_set
                    )
                    limits = limit_rules(task, device.backend, workspace.toolchain.limits)
                    build = shlex.join(workspace.builds.command(config, stop.is_set))
            except Halted:
                return INTERRUPTED
            if rule := task.space(device.backend, shape).restricted(limits).broken_rule(config):
                log.warning("No search will try this config, for its %s.", rule.reason)
            works &= trial.status in (Status.OK, Status.CONTENDED)
            about = {
                "task": task.name,
                "shape": shape,
                "device": device.name,
                "backend": device.backend,
            }
            more = {"diagnostic": diagnostic_of(trial), "build": build, "oracle": oracle}
            documents.append(about | measurement_document(trial) | more)
            if not as_json:
                context = [
                    ("Task", f"{task.name} {label_of(shape)}"),
                    ("Device", f"{device.name}, {workspace.toolchain.description}"),
                    ("Build", build),
                    ("Checked", caveat_of(trial, oracle)),
                ]
                show(*[""] * (len(documents) > 1), trial_in_full(trial, context))
    if as_json:
        print_json(documents)
    return int(not works)
