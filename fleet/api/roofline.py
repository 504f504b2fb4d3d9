"""Measures or sets a device's peaks, and picks a config from the roofline model alone."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from fleet.agent.device_lock import DeviceLock
from fleet.agent.probes.choice import probe_for
from fleet.api.tune import box_name
from fleet.control.bans.scope import allowed, rules_for
from fleet.control.peaks import peaks_of, record_of
from fleet.field.base import Field
from fleet.field.codec import fetch_all, store
from fleet.field.records import Ban
from tuner.backends.base import Device
from tuner.backends.devices import routes_for_box
from tuner.core.config import Config, Shape
from tuner.core.errors import InputError
from tuner.isolate.child import Halt
from tuner.measure.peaks import measure_peaks
from tuner.measure.workspace import Workspace
from tuner.search.baseline import candidates
from tuner.space.space import Space
from tuner.task.roofline import Peaks, Roofline, best_scored
from tuner.task.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pick:
    """The config picked for a shape, or None if limits and bans leave none.

    `why_baseline` is empty if the model chose the config.
    """

    shape: Shape
    config: Config | None
    why_baseline: str = ""
    score_ms: float | None = None


def pick_configs(field: Field, task: Task, device: Device) -> Iterator[Pick]:
    backend = device.backend
    peaks, bans = peaks_of(field, device.name, backend, device.size), fetch_all(field, Ban)
    with closing(Workspace(task, task.spec.shapes[0], device, None)) as workspace:
        limits = task.limit_rules(backend, workspace.toolchain.limits)
    for shape in task.spec.shapes:
        rules = rules_for(bans, task.name, device.name, shape)
        space = allowed(task.space(backend, shape).restricted(limits), rules)
        declared = task.baseline(backend, shape)
        baseline = declared if declared and declared in space else next(candidates(space), None)
        if baseline is None:
            yield Pick(shape, None)
            return
        model = Roofline(task, backend, shape)
        config, why = _choose(task, model, peaks, space, baseline)
        yield Pick(shape, config, why, model.score_ms(config, peaks) if peaks else None)


def _choose(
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


def update_peaks(field: Field, selector: str | None, halt: Halt) -> None:
    """Measures the device's peaks, and stores those that are higher than the known ones."""
    device = routes_for_box("", selector)[0]
    with closing(DeviceLock(device, box_name(device))) as lock:
        peaks = measure_peaks(device, lock.scratch, probe_for(device).meters(), halt)
    kept = peaks.with_earlier(peaks_of(field, device.name, device.backend, device.size))
    if kept != peaks:
        message = "It measured %.1f GFLOP/s and %.1f GB/s. What was higher before is kept."
        log.info(message, peaks.gflops, peaks.gbytes_per_s)
    record = record_of(device, kept)
    store(field, record.id, record)


def set_peaks(
    field: Field, selector: str | None, gflops: float | None, bandwidth: float | None
) -> None:
    """Stores the given peaks for each backend of the device. None keeps the known value."""
    routes = routes_for_box("", selector)
    if known := peaks_of(field, routes[0].name, routes[0].backend, routes[0].size):
        gflops = known.gflops if gflops is None else gflops
        bandwidth = known.gbytes_per_s if bandwidth is None else bandwidth
    if gflops is None or bandwidth is None:
        raise InputError("this device has no peaks yet. Give both --gflops and --bandwidth.")
    try:
        peaks = Peaks(gflops, bandwidth, measured=False)
    except ValueError:
        raise InputError(
            "--gflops and --bandwidth should be positive, and in billions a second."
        ) from None
    for route in routes:
        record = record_of(route, peaks)
        store(field, record.id, record)
