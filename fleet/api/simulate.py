"""Runs real agents on recordings, with a field in memory and a virtual clock."""

import logging
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from fleet.agent.agent import Agent
from fleet.agent.plugins import hooks_of
from fleet.agent.replayed import ReplayedHardware, submit_recorded
from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms
from fleet.core.clock import VirtualClock
from fleet.field.codec import fetch
from fleet.field.records import Progress, TrialRecord, WinnerRecord
from fleet.field.sqlite import EmbeddedField
from tuner.core.trial import Winner
from tuner.interop.formats.results import read_recording
from tuner.interop.replay import RecordedKernel

AFTER_BUDGET = 200

log = logging.getLogger(__name__)


@dataclass
class SimulatedBox:
    """One box of a simulation, and its results.

    `trials` are those that this box ran, with `at` counted from the start. Twins share `search`.
    """

    name: str
    kernel: RecordedKernel
    trials: list[TrialRecord] = field(default_factory=list)
    search: Progress | None = None
    winner: Winner | None = None


def read_kernels(
    paths: Sequence[str], after: Sequence[str]
) -> tuple[list[RecordedKernel], list[RecordedKernel]]:
    """Reads the recordings for `simulate`'s `kernels` and `after`, each file once."""
    read = {path: RecordedKernel(read_recording(path)) for path in dict.fromkeys([*paths, *after])}
    for path in after:
        if all(read[path].digest != read[other].digest for other in paths):
            log.warning("--after: %s records a task that no other box has.", path)
    return [read[path] for path in paths], [read[path] for path in after]


def simulate(
    kernels: Sequence[RecordedKernel],
    terms: Terms,
    after: Sequence[RecordedKernel] = (),
    alone: bool = False,
    stop: threading.Event | None = None,
) -> list[SimulatedBox]:
    """Runs one box for each of `kernels`, all starting together.

    The boxes of `after` first try 200 configs each. With `alone`, each box has its own field.
    """
    hooks = hooks_of(terms.strategy)
    hooks.check_ready(terms.settings)
    names, stop = _names([*kernels, *after]), stop or threading.Event()
    boxes = list(map(SimulatedBox, names, kernels))
    for together in [[box] for box in boxes] if alone else [boxes]:
        clock = VirtualClock(stop.is_set)
        with closing(EmbeddedField(None, clock)) as shared:
            if earlier := list(map(SimulatedBox, names[len(kernels) :], after)):
                earlier_terms = replace(terms, budget=AFTER_BUDGET, time_s=None)
                run_boxes(earlier, earlier_terms, shared, clock, stop)
            run_boxes(together, terms, shared, clock, stop)
            hooks.after_simulation(shared)
    return boxes


def group_twins(boxes: Sequence[SimulatedBox], alone: bool) -> list[list[SimulatedBox]]:
    """The boxes that tried something, grouped by the search that they shared."""
    groups: dict[str, list[SimulatedBox]] = {}
    for box in boxes:
        if box.search and box.trials:
            groups.setdefault(box.name if alone else box.search.subject.key, []).append(box)
    return list(groups.values())


def _names(kernels: Sequence[RecordedKernel]) -> list[str]:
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
) -> None:
    """Runs the boxes in one field until all are idle, and fills in their results."""

    def work(box: SimulatedBox) -> None:
        hardware = ReplayedHardware(box.kernel, box.name, clock=clock)
        try:
            with closing(Agent(shared, box.name, hardware, stop, clock=clock)) as agent:
                agent.run(until_idle=True, on_progress=partial(setattr, box, "search"))
        except BaseException:
            stop.set()
            raise

    started = clock.now()
    for box in boxes:
        submit_recorded(shared, box.kernel, terms)
    clock.run([partial(work, box) for box in boxes])
    for box in boxes:
        if box.search:
            key = box.search.subject.key
            own = (record for record in FieldReader(shared).log(key) if record.box == box.name)
            box.trials = [replace(record, at=record.at - started) for record in own]
            record = fetch(shared, WinnerRecord, key)
            box.winner = record.winner if record else None
