"""Real agents on recordings, with a field in memory and a virtual clock."""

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
from tuner.interop.replay import RecordedKernel

AFTER_BUDGET = 200


@dataclass
class SimulatedBox:
    """`trials` are its own, with `at` counted from the start. `search` is shared with twins."""

    name: str
    kernel: RecordedKernel
    trials: list[TrialRecord] = field(default_factory=list)
    search: Progress | None = None
    winner: Winner | None = None


def simulate(
    kernels: Sequence[RecordedKernel],
    terms: Terms,
    after: Sequence[RecordedKernel] = (),
    alone: bool = False,
    stop: threading.Event | None = None,
) -> list[SimulatedBox]:
    """A box for each of `kernels`. Those of `after` have had their turn in each field before."""
    names, stop = _names([*kernels, *after]), stop or threading.Event()
    boxes = list(map(SimulatedBox, names, kernels))
    for together in [[box] for box in boxes] if alone else [boxes]:
        clock = VirtualClock(stop.is_set)
        with closing(EmbeddedField(None, clock)) as shared:
            if earlier := list(map(SimulatedBox, names[len(kernels) :], after)):
                run_boxes(
                    earlier, replace(terms, budget=AFTER_BUDGET, time_s=None), shared, clock, stop
                )
            run_boxes(together, terms, shared, clock, stop)
            hooks_of(terms.strategy).after_simulation(shared)
    return boxes


def _names(kernels: Sequence[RecordedKernel]) -> list[str]:
    """By the device and not the file, as a box's name goes into its seed."""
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
            crowned = fetch(shared, WinnerRecord, key)
            box.winner = crowned.winner if crowned else None
