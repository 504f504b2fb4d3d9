"""`fleet tune`: see one submission through on one device, whoever holds that device."""

import logging
import math
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from fleet.agent.agent import Agent
from fleet.agent.device_lock import DeviceTaken, Occupant
from fleet.agent.local import LocalHardware
from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms, submission_of, submit
from fleet.core.errors import BoxTaken, FieldError
from fleet.core.identity import held_tickets
from fleet.field.base import BOX, Field
from fleet.field.codec import fetch, fetch_all
from fleet.field.records import BoxPause, Failure, Fault, Progress, RunState, Submission
from fleet.results.report import Outcome, Report, report_of
from tuner.backends.base import Device
from tuner.backends.c.compiler import find_compiler
from tuner.core.config import key_of
from tuner.core.errors import InputError
from tuner.task.task import Task

WATCH_S = 0.3

log = logging.getLogger(__name__)


def box_name(device: Device) -> str:
    """The host's name; with the device's where several may be tuned side by side."""
    host = socket.gethostname()
    return host if device.selector == "cpu" else f"{host}/{device.selector}"


class Tuning:
    """Nothing is submitted until the work can begin, so a refused call disturbs no running task."""

    def __init__(
        self,
        field: Field,
        task: Task,
        terms: Terms,
        device: Device,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._field = field
        self._task = task
        self._device = device
        self._on_progress = on_progress
        self._submission = submission_of(task, terms)
        self._submitted = False
        self._searches: dict[str, Progress] = {}
        self._tried_before: dict[str, int] = {}
        self._said = ""

    def run(self, stop: threading.Event) -> Report:
        try:
            if self._device.backend == "c":
                find_compiler()
        except InputError as error:
            failure = Failure(Fault.INPUT, str(error), mid_search=False)
            return Report(Outcome.PRE_SEARCH_FAILURE, failures=[failure])
        try:
            while not stop.is_set() and not self._work_or_watch(stop):
                stop.wait(WATCH_S)
            current = fetch(self._field, Submission, self._task.name)
            if self._submitted and current and current.order is RunState.CANCELLED:
                log.warning("The task was cancelled. Every finished trial is kept.")
            return report_of(self._field, self._task, list(self._searches.values()))
        except FieldError as error:
            if not self._searches:
                raise
            searches = list(self._searches.values())
            new_trials = sum(s.tried for s in searches) - sum(self._tried_before.values())
            failure = Failure(Fault.FIELD, str(error), mid_search=True)
            return Report(Outcome.SEARCH_DIED, new_trials, searches=searches, failures=[failure])

    def _work_or_watch(self, stop: threading.Event) -> bool:
        """Whether it is done."""
        device = self._device
        try:
            hardware = LocalHardware([device], box_name(device))
        except DeviceTaken as taken:
            occupant = taken.occupant
            identity, _, name = occupant.serves.partition(" ")
            if identity == self._field.identity or name == self._field.name:
                self._require_the_same_backend(occupant)
                return self._watch(occupant)
            if occupant.serves:
                raise BoxTaken(f"{taken} It serves another field.") from None
            self._say(f"Box {occupant.box!r} holds {occupant.selector}; waiting for it to finish.")
            return False
        with (
            closing(hardware),
            closing(
                Agent(self._field, box_name(device), hardware, stop, self._submission)
            ) as agent,
        ):
            self._submit()
            give_up_at = time.monotonic() + (self._submission.time_s or math.inf)
            agent.run(until_idle=True, on_progress=self._note, give_up_at=give_up_at)
        return True

    def _require_the_same_backend(self, occupant: Occupant) -> None:
        theirs = [replace(self._device, backend=backend) for backend in occupant.backends]
        if theirs and self._task.needs.route(theirs) != self._device:
            raise BoxTaken(
                f"box {occupant.box!r} holds this device as {occupant.selector}, and would not use "
                f"the {self._device.backend} backend for this task. Stop it, or name another "
                "--device."
            )

    def _watch(self, occupant: Occupant) -> bool:
        holds = {view.holder.resource: view.holder for view in FieldReader(self._field).holds()}
        if (hold := holds.get(BOX + occupant.box)) and hold.id in held_tickets():
            raise BoxTaken(
                f"the agent of box {occupant.box!r} does the tuning on {occupant.selector}, and "
                "this command's own hold keeps it from that. Run it without `fleet hold`."
            )
        self._submit()
        mine, field = self._submission, self._field
        current = fetch(field, Submission, mine.name)
        if current is None or current.version != mine.version:
            raise BoxTaken(
                f"another version of {mine.name!r} was submitted meanwhile, and box "
                f"{occupant.box!r} works on that. Run this command again."
            )
        for progress in fetch_all(field, Progress):
            here = progress.subject.device, progress.subject.backend
            if progress.run == current.run and here == (self._device.name, self._device.backend):
                self._note(progress)
        if current.order is RunState.CANCELLED:
            return True
        plan = "the task is paused" if current.order is RunState.PAUSED else "watching"
        order = fetch(field, BoxPause, occupant.box)
        plan = f"{order.author} has paused it" if order and order.paused else plan
        plan = f"it is standing down for {hold.owner}" if hold else plan
        self._say(f"Box {occupant.box!r} holds {occupant.selector}; {plan}.")
        done = [s for s in self._searches.values() if s.stopped and s.run == current.run]
        return len(done) == len(mine.shapes)

    def _submit(self) -> None:
        if not self._submitted:
            submit(self._field, self._task, self._submission)
            self._submitted = True

    def _note(self, progress: Progress) -> None:
        shape = key_of(progress.subject.shape)
        self._searches[shape] = progress
        self._tried_before.setdefault(shape, progress.tried)
        self._on_progress(progress)

    def _say(self, message: str) -> None:
        if message != self._said:
            log.info("%s", message)
            self._said = message
