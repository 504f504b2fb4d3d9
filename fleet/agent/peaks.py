"""Measures or sets a device's peaks, and shortlists configs by the roofline that they give."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace

from fleet.agent.device_lock import DeviceLock
from fleet.agent.hardware import Setup
from fleet.agent.link import Link
from fleet.agent.probes.vendors import probe_for
from fleet.control.peaks import over_stored, peaks_of, record_of
from fleet.field.base import Field
from fleet.field.codec import store, warn_once
from fleet.field.records import PeaksRecord, Subject, Submission
from tuner.backends.devices import routes_for_box
from tuner.core.errors import DeviceError, InputError
from tuner.core.objective import TIME
from tuner.core.trial import Trial
from tuner.core.types import TYPE_BYTES, unknown_type
from tuner.isolate.child import Halt
from tuner.measure.peaks import measure_peaks
from tuner.space.expression import Rule
from tuner.space.structure import Structure
from tuner.task.roofline import Peaks, Roofline, Shortlist
from tuner.task.task import Task

# Measuring takes about ten seconds, which is too much of a shorter run.
MIN_RUN_S = 60

log = logging.getLogger(__name__)


def update_peaks(field: Field, selector: str | None, halt: Halt) -> None:
    """Measures the device's peaks, and stores those that are higher than the known ones."""
    device = routes_for_box("", selector)[0]
    with closing(DeviceLock(device)) as lock:
        peaks = measure_peaks(device, lock.scratch, probe_for(device).meters(), halt)
    kept = peaks.with_earlier(peaks_of(field, device.name, device.backend, device.size))
    if (kept.gflops, kept.gbytes_per_s) != (peaks.gflops, peaks.gbytes_per_s):
        message = "It measured %.1f GFLOP/s and %.1f GB/s. What was higher before is kept."
        log.info(message, peaks.gflops, peaks.gbytes_per_s)
    record = record_of(device, kept)
    store(field, record.id, over_stored(field, record))


def set_peaks(
    field: Field,
    selector: str | None,
    gflops: float | None,
    bandwidth: float | None,
    type_name: str | None = None,
) -> None:
    """Stores the given peaks for each backend of the device. None keeps the known value."""
    if type_name is not None and type_name not in TYPE_BYTES:
        raise InputError(f"--type: {unknown_type(type_name, TYPE_BYTES)}")
    routes = routes_for_box("", selector)
    known = peaks_of(field, routes[0].name, routes[0].backend, routes[0].size)
    by_type = dict(known.by_type) if known else {}
    for_any_type = known is not None and not known.measured and known.for_any_type
    if gflops is not None and type_name in (None, "float32"):
        for_any_type = type_name is None
    elif gflops is not None and type_name is not None:
        if known is None:
            raise InputError("this device has no peaks yet. First run: fleet peaks --measure")
        by_type[type_name], gflops = gflops, None
    measured = known is not None and known.measured and gflops is None and bandwidth is None
    if known:
        gflops = known.gflops if gflops is None else gflops
        bandwidth = known.gbytes_per_s if bandwidth is None else bandwidth
    if gflops is None or bandwidth is None:
        raise InputError("this device has no peaks yet. Give both --gflops and --bandwidth.")
    try:
        peaks = Peaks(gflops, bandwidth, measured, by_type, for_any_type)
    except ValueError:
        raise InputError(
            "--gflops and --bandwidth should be positive, and in billions a second."
        ) from None
    peaks = replace(known, **asdict(peaks)) if known else peaks  # Keeps a newer Fleet's members.
    for route in routes:
        record = record_of(route, peaks)
        store(field, record.id, over_stored(field, record))


def may_measure_peaks(task: Task, run: Submission) -> bool:
    """A short run measures them only if it needs them to choose its configs."""
    is_needed = task.spec.search.keep_fraction < 1 or run.strategy == "dfs"
    return is_needed or (run.time_s or math.inf) >= MIN_RUN_S


def shortlist_for(
    link: Link, task: Task, subject: Subject, setup: Setup, bans: Sequence[Rule], halt: Halt
) -> list[Rule]:
    """The rules that keep only the shortlist, if the task asks for one.

    It measures missing peaks even without a shortlist, because winners are shown against them.
    """
    model, fraction = Roofline(task, subject.backend, subject.shape), task.spec.search.keep_fraction
    peaks = None
    if model.scores:
        known = peaks_of(link, subject.device, subject.backend, subject.cores)
        peaks = known or _measure(link, subject, setup, halt, None)
    if fraction == 1:
        return []
    if peaks is None:
        log.warning("%s has no scores on %s, so every config is kept.", task.name, subject.where)
        return []
    space = setup.space.restricted(bans)
    return [Shortlist(space, lambda config: model.score_ms(config, peaks), model.names, fraction)]


def structure_of(link: Link, task: Task, subject: Subject, strategy: str) -> Structure:
    """The roofline bounds only a time, and only where the device has peaks."""
    model, groups = Roofline(task, subject.backend, subject.shape), task.spec.search.groups or []
    is_bounded = (task.spec.flops or task.spec.bytes) and task.spec.objective.figure == TIME
    peaks = peaks_of(link, subject.device, subject.backend, subject.cores) if is_bounded else None
    structure = Structure(groups, model.bound(peaks)) if peaks else Structure(groups)
    if strategy == "dp" and not groups:
        warn_once(f"{task.name} has no search.groups, so dp tries every config.")
    elif strategy == "dfs" and structure.bound.names.isdisjoint(task.knobs(subject.backend)):
        warn_once(
            f"dfs tries every config of {task.name}. To prune, it needs `fleet peaks`, and flops "
            "or bytes that name a knob."
        )
    return structure


def review_peaks(
    link: Link, task: Task, subject: Subject, setup: Setup, best: Trial, halt: Halt
) -> None:
    """Measures the peaks again if the best config beats them, since they may be wrong."""
    peaks = peaks_of(link, subject.device, subject.backend, subject.cores)
    roof = Roofline(task, subject.backend, subject.shape).roof(best.config, best.time_ms, peaks)
    if peaks and peaks.measured and roof and roof.suspect and setup.may_review_peaks():
        _measure(link, subject, setup, halt, peaks)


def _measure(
    link: Link, subject: Subject, setup: Setup, halt: Halt, earlier: Peaks | None
) -> Peaks | None:
    if setup.measure_peaks is None:
        return None
    why = "again, as the best config beats them" if earlier else "once"
    log.info("Measuring the peaks of %s, %s.", subject.where, why)
    try:
        peaks = setup.measure_peaks(halt).with_earlier(earlier)
    except (DeviceError, InputError) as error:
        log.warning("Could not measure the peaks: %s", error)
        return None
    record = PeaksRecord(subject.device, subject.backend, subject.cores, time.time(), peaks)
    link.store(record.id, over_stored(link, record))
    return peaks
