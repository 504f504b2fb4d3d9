"""Builds, runs or picks a task's configs without a search. Nothing is recorded in the field."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing
from random import Random
from typing import NamedTuple

from fleet.agent.device_lock import DeviceLock
from fleet.agent.probes.vendors import probe_for
from fleet.control.bans.scope import allowed, rules_for
from fleet.control.neighbours import Neighbours
from fleet.control.peaks import peaks_of
from fleet.field.base import Field
from fleet.field.codec import fetch_all
from fleet.field.records import Ban
from fleet.results.trials import BuildRow
from tuner.backends.base import Binary, Device
from tuner.core.activity import counting
from tuner.core.config import Config, Shape, key_of, label_of
from tuner.core.errors import DeviceError, InputError, suggestion
from tuner.core.trial import Refused, Status, Trial
from tuner.isolate.child import Halt, never
from tuner.measure.inspection import inspect_task, refuse_other_arguments
from tuner.measure.ladder import Ladder
from tuner.measure.workspace import Workspace
from tuner.search.baseline import candidates
from tuner.space.expression import Rule
from tuner.space.space import Region, Space
from tuner.space.tree import Tree
from tuner.task.roofline import Peaks, Roofline, best_scored
from tuner.task.task import Task

BATCH = 16
# Once a shape's tree is too large to count, each later one gets only this share of the time.
LATER_TREE_SHARE = 1 / 6


log = logging.getLogger(__name__)


class ConfigRun(NamedTuple):
    shape: Shape
    trial: Trial
    build_command: str
    toolchain: str


def run_configs(
    task: Task, device: Device, cases: Sequence[tuple[Shape, Config]], halt: Halt
) -> Iterator[ConfigRun]:
    """Takes each config up the ladder at its shape, while holding the device's lock."""
    with closing(DeviceLock(device)) as lock:
        for at, (shape, config) in enumerate(counting("Checking", cases)):
            with closing(Workspace(task, shape, device, lock.scratch, halt)) as workspace:
                ladder = Ladder(workspace, probe_for(device).meters())
                if at == 0:
                    inspect_task(workspace, halt)
                trial = ladder.evaluate(config, None, halt)
                refuse_other_arguments(task, config, trial.rejection)
                if trial.status in (Status.OK, Status.CONTENDED):
                    try:
                        ladder.sanitize(config, halt)
                    except Refused as refusal:
                        trial = Trial(config, rejection=refusal.rejection)
                limits = task.limit_rules(device.backend, workspace.toolchain.limits)
                build = shlex.join(workspace.builds.command(config, halt))
            if rule := task.space(device.backend, shape).restricted(limits).broken_rule(config):
                log.warning("No search will try this config, for its %s.", rule.reason)
            yield ConfigRun(shape, trial, build, workspace.toolchain.description)


def config_for(task: Task, device: Device, shape: Shape, wanted: Config) -> Config:
    """The baseline, changed by the wanted values. Raises `InputError` if that is not legal."""
    space = _space_with(task, device.backend, shape, wanted)
    baseline = task.baseline(device.backend, shape) or next(candidates(space))
    config = space.fitted(baseline | wanted)
    if name := min(wanted.keys() - config.keys(), default=None):
        raise InputError(f"--config: {name} is active only when {space.when[name].text!r}.")
    if rule := space.broken_rule(config):
        raise InputError(f"--config: {label_of(config)} breaks the rule {rule.text!r}.")
    return config


def _space_with(task: Task, backend: str, shape: Shape, wanted: Config) -> Space:
    """The task's space. Raises InputError if it lacks one of the wanted values."""
    if why := task.why_unserved(backend, shape):
        raise InputError(f"{task.place}: {why} Use another device.")
    space = task.space(backend, shape)
    for name, value in wanted.items():
        if name not in space.knobs:
            raise InputError(f"--config: unknown knob {name!r}. {suggestion(name, space.knobs)}")
        if value not in space.knobs[name]:
            is_wide = value in task.knobs(backend, wide=True)[name]
            hint = " With --wide, it is." if is_wide else ""
            raise InputError(
                f"--config: {name} = {value!r} is not among {space.knobs[name]}.{hint}"
            )
    return space


def target_workspace(task: Task, shape: Shape, device: Device, halt: Halt) -> Workspace:
    if device.backend not in task.spec.kernel:
        raise InputError(
            f"{task.place}: there is no [kernel.{device.backend}], which {device.name} needs. "
            "Add one."
        )
    try:
        return Workspace(task, shape, device, None, halt)
    except DeviceError:  # hiprtc crashes on an architecture that it does not know.
        raise InputError(
            f"--target {device.name}: the compiler fails on a plain kernel for it, so it may not "
            "know that architecture. Check the name, or install a newer compiler."
        ) from None


def sample_configs(task: Task, device: Device, shape: Shape, most: int) -> list[Config]:
    """Up to `most` configs: the baseline, then all the others or a seeded sample of them."""
    space, baseline = task.space(device.backend, shape), task.baseline(device.backend, shape)
    chosen = {key_of(baseline): baseline} if baseline else {}
    if space.count_up_to(most + 1) <= most:
        return list((chosen | {key_of(config): config for config in space.first(most)}).values())
    rest, rng = Region(space, lambda config: key_of(config) not in chosen), Random(0)
    while len(chosen) < most and (drawn := rest.sample(rng)) is not None:
        chosen[key_of(drawn)] = drawn
    configs, fixed = list(chosen.values()), 0 if baseline is None else 1
    return configs[:fixed] + sorted(
        configs[fixed:], key=lambda c: [(k, isinstance(v, str), v) for k, v in c.items()]
    )


def build_configs(workspace: Workspace, configs: list[Config], halt: Halt) -> Iterator[BuildRow]:
    for at, config in enumerate(counting("Building", configs)):
        if at % BATCH == 0:
            workspace.builds.prepare(configs[at : at + BATCH], halt)
        if isinstance(built := workspace.builds.get(config, halt).result, Binary):
            yield config, built.statistics, workspace.limits.rejection_of(built)
        else:
            yield config, {}, built


def _limit_rules(task: Task, device: Device, is_target: bool) -> Sequence[Rule]:
    about = task, task.spec.shapes[0], device
    workspace = target_workspace(*about, never) if is_target else Workspace(*about, None)
    with closing(workspace):
        return task.limit_rules(device.backend, workspace.toolchain.limits)


def space_trees(
    task: Task, device: Device, wanted: Config, is_target: bool
) -> Iterator[tuple[Shape, Tree]]:
    """Each shape's space as a tree, within the device's limits and with the wanted values fixed."""
    backend, limits = device.backend, _limit_rules(task, device, is_target)
    share = 1.0
    for shape in counting("Counting configs", task.spec.shapes):
        space = _space_with(task, backend, shape, wanted).restricted(limits)
        lattice = task.space(backend, shape, wide=True).narrowed(wanted).knobs
        yield shape, (tree := Tree(space.narrowed(wanted), lattice, share))
        share = LATER_TREE_SHARE if tree.gave_up else share


class Pick(NamedTuple):
    """The config picked for a shape, or None if limits and bans leave none.

    `neighbour` is the shape whose winner it is, which may be this one. `why_baseline` is empty
    unless it is the baseline.
    """

    shape: Shape
    config: Config | None
    why_baseline: str = ""
    score_ms: float | None = None
    neighbour: Shape | None = None

    @property
    def source(self) -> str:
        if self.neighbour is not None:
            return "winner" if self.neighbour == self.shape else "neighbour"
        return "baseline" if self.why_baseline else "model"


def pick_configs(field: Field, task: Task, device: Device) -> Iterator[Pick]:
    backend = device.backend
    peaks, bans = peaks_of(field, device.name, backend, device.size), fetch_all(field, Ban)
    limits, neighbours = _limit_rules(task, device, False), Neighbours(field, task, device)
    for shape in counting("Picking", task.spec.shapes):
        rules = rules_for(bans, task.name, device.name, shape)
        space = allowed(task.space(backend, shape).restricted(limits), rules)
        declared = task.baseline(backend, shape)
        baseline = declared if declared and declared in space else next(candidates(space), None)
        if baseline is None:
            yield Pick(shape, None)
            return
        model = Roofline(task, backend, shape)
        if near := neighbours.nearest(shape, limits):
            config, why, neighbour = near.winner.config, "", near.subject.shape
        else:
            (config, why), neighbour = _pick(task, model, peaks, space, baseline), None
        yield Pick(shape, config, why, model.score_ms(config, peaks) if peaks else None, neighbour)


def _pick(
    task: Task, model: Roofline, peaks: Peaks | None, space: Space, baseline: Config
) -> tuple[Config, str]:
    """The best-scored config and "", or else the baseline and the reason for that."""
    if task.objective:
        return baseline, f"the model knows nothing of {task.objective.figure}"
    if not model.scores:
        return baseline, "the task gives no 'bytes'"
    if peaks is None:
        return baseline, "this device has no peaks yet: run `fleet peaks --measure`, or set them"
    if model.score_ms(baseline, peaks) is None:
        return baseline, "the model does not cover the baseline"
    config = best_scored(space, lambda each: model.score_ms(each, peaks), baseline)
    return config, "no config has a better score" if config == baseline else ""
