"""Runs real agents on recordings and sweeps, with a field in memory and a virtual clock."""

import logging
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, partial

from fleet.agent.agent import Agent
from fleet.agent.plugins import hooks_of
from fleet.agent.replayed import Replayable, ReplayedHardware, submit_recorded
from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms
from fleet.core.clock import VirtualClock
from fleet.field.codec import fetch_all
from fleet.field.records import Progress, TrialRecord, WinnerRecord
from fleet.field.sqlite import EmbeddedField
from fleet.policy import best_response
from fleet.policy.base import Policy
from tuner.core.activity import doing
from tuner.core.config import Shape
from tuner.core.errors import InputError
from tuner.core.trial import Winner
from tuner.interop.formats.results import read_recording
from tuner.interop.formats.sweep import is_sweep, read_sweep
from tuner.interop.replay import RecordedKernel
from tuner.interop.sweep_replay import SweptKernel, read_swept_workload

AFTER_BUDGET = 200

log = logging.getLogger(__name__)


@dataclass
class SimulatedBox:
    """One box of a simulation, and its results.

    `trials` are those that this box ran, with `at` counted from the start. `shapes`, `searches` and
    `winners` are by a search's key, and twins share them. `took_s` is when the box was done.
    """

    name: str
    kernel: Replayable
    trials: list[TrialRecord] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    searches: dict[str, Progress] = field(default_factory=dict)
    winners: dict[str, Winner] = field(default_factory=dict)
    took_s: float = 0

    @property
    def search(self) -> Progress | None:
        """A recording's only search."""
        return next(iter(self.searches.values()), None)

    @property
    def winner(self) -> Winner | None:
        """A recording's only winner."""
        return next(iter(self.winners.values()), None)


def read_kernels(
    paths: Sequence[str], after: Sequence[str] = (), workload: str | None = None
) -> tuple[list[Replayable], list[Replayable]]:
    """Reads the recordings and sweeps for `simulate`'s `kernels` and `after`, each file once."""
    read: dict[str, Replayable] = {
        path: SweptKernel(read_sweep(path))
        if is_sweep(path)
        else RecordedKernel(read_recording(path))
        for path in dict.fromkeys([*paths, *after])
    }
    for path in after:
        if all(read[path].digest != read[other].digest for other in paths):
            log.warning("--after: %s records a task that no other box has.", path)
    if workload is not None:
        swept = [kernel for kernel in read.values() if isinstance(kernel, SweptKernel)]
        main = [kernel for kernel in swept if kernel.recording.path in paths]
        if not main:
            raise InputError(f"--workload is for sweeps, and {paths[0]} records only one shape.")
        for digest in dict.fromkeys(kernel.digest for kernel in main):
            shapes = read_swept_workload(
                workload, [k.recording for k in main if k.digest == digest]
            )
            for kernel in (each for each in swept if each.digest == digest):
                kernel.workload = shapes
    return [read[path] for path in paths], [read[path] for path in after]


def simulate(
    kernels: Sequence[Replayable],
    terms: Terms,
    after: Sequence[Replayable] = (),
    alone: bool = False,
    stop: threading.Event | None = None,
    policy: Policy = best_response,
) -> list[SimulatedBox]:
    """Runs one box for each of `kernels`, all starting together.

    The boxes of `after` first try 200 configs each: for each shape, or if there is a total, in all.
    A larger total holds for them too. With `alone`, each box has its own field.
    """
    hooks = hooks_of(terms.strategy)
    hooks.check_ready(terms.settings)
    names, stop = _names([*kernels, *after]), stop or threading.Event()
    boxes = list(map(SimulatedBox, names, kernels))
    total = terms.total and max(terms.total, AFTER_BUDGET)
    earlier_terms = replace(terms, budget=AFTER_BUDGET, time_s=None, total=total)
    for together in [[box] for box in boxes] if alone else [boxes]:
        clock = VirtualClock(stop.is_set)
        with closing(EmbeddedField(None, clock)) as shared:
            if earlier := list(map(SimulatedBox, names[len(kernels) :], after)):
                run_boxes(earlier, earlier_terms, shared, clock, stop, policy)
            run_boxes(together, terms, shared, clock, stop, policy)
            hooks.after_simulation(shared)
    return boxes


def group_twins(boxes: Sequence[SimulatedBox], alone: bool) -> list[list[SimulatedBox]]:
    """The boxes that tried something, grouped by the searches that they shared."""
    groups: dict[str, list[SimulatedBox]] = {}
    for box in boxes:
        if box.trials:
            groups.setdefault(box.name if alone else min(box.shapes), []).append(box)
    return list(groups.values())


def records_of(twins: Sequence[SimulatedBox]) -> list[TrialRecord]:
    return sorted((record for box in twins for record in box.trials), key=lambda r: r.at)


def workload_scores(kernel: SweptKernel, twins: Sequence[SimulatedBox]) -> list[float]:
    """The workload score of a sweep's boxes, before their first trial and after each."""
    return kernel.scores((twins[0].shapes[r.search], r.trial.time_ms) for r in records_of(twins))


def _names(kernels: Sequence[Replayable]) -> list[str]:
    """Names each box after its device. A name seeds the search, so it leaves out the file."""
    names: list[str] = []
    for kernel in kernels:
        name, twin = kernel.recording.device, 1
        while name in names:
            name = f"{kernel.recording.device} #{(twin := twin + 1)}"
        names.append(name)
    return names


def run_boxes(
    boxes: list[SimulatedBox],
    terms: Terms,
    shared: EmbeddedField,
    clock: VirtualClock,
    stop: threading.Event,
    policy: Policy = best_response,
) -> None:
    """Runs the boxes in one field until all are idle, and fills in their results."""

    def work(box: SimulatedBox) -> None:
        def on_progress(progress: Progress) -> None:
            activity.done += progress.tried - tried.get(progress.subject.key, 0)
            tried[progress.subject.key] = progress.tried
            box.searches[progress.subject.key] = progress

        hardware = ReplayedHardware(box.kernel, box.name, clock=clock)
        try:
            with closing(Agent(shared, box.name, hardware, stop, (), clock, policy)) as agent:
                agent.run(until_idle=True, on_progress=on_progress)
                box.took_s = clock.now() - started
        except BaseException:
            stop.set()
            raise

    started = clock.now()
    tasks = [submit_recorded(shared, box.kernel, terms).name for box in boxes]
    tried: dict[str, int] = {}
    with doing("Simulating trials") as activity:
        clock.run([partial(work, box) for box in boxes])
    if stop.is_set():
        return
    winners = {record.subject.key: record.winner for record in fetch_all(shared, WinnerRecord)}
    log_of = cache(lambda key: list(FieldReader(shared).log(key)))
    for box, task in zip(boxes, tasks, strict=True):
        shapes = (shape for shape, _ in box.kernel.shapes_with_calls)
        box.shapes = {box.kernel.search_key(task, shape): shape for shape in shapes}
        own = (record for key in box.shapes for record in log_of(key) if record.box == box.name)
        box.trials = sorted((replace(r, at=r.at - started) for r in own), key=lambda r: r.at)
        box.winners = {key: winners[key] for key in box.shapes if key in winners}
