"""The agent's loop: read the field, pick a job, take one step of it."""

import logging
import math
import os
import socket
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing

from fleet.agent.hardware import Hardware
from fleet.agent.heartbeat import Heartbeat
from fleet.agent.job import Job
from fleet.agent.station import Station
from fleet.bans.scope import rules_for
from fleet.clock import WALL_CLOCK, Clock
from fleet.errors import FieldError
from fleet.field.base import Field, Holder
from fleet.field.codec import fetch_all
from fleet.field.records import Fault, Presence, Progress, Submission
from fleet.field.spool import Spool
from tuner.config import Shape, key_of
from tuner.errors import Halted
from tuner.search.search import Ending, Step

WAIT_S = 0.2
STAND_DOWN_S = 60.0
MAX_BACK_OFF_S = 5.0

log = logging.getLogger(__name__)


class Agent:
    """Holds a box from its making until `close`. Raises `BoxTaken` if it cannot.

    Given `only`, it works on that submission alone; else on every task, the newest first.
    `results` has the last word on each job that it has taken up.
    """

    def __init__(
        self,
        field: Field,
        box: str,
        hardware: Hardware,
        stop: threading.Event,
        only: Submission | None = None,
        clock: Clock = WALL_CLOCK,
    ) -> None:
        self._stop = stop
        self._only = only
        self._clock = clock
        self._submissions = [only] if only else []
        self._revision_read: int | None = None
        self._job: Job | None = None
        self._not_before: dict[str, float] = {}
        self.results: dict[str, Progress] = {}
        with ExitStack() as stack:
            spool = stack.enter_context(closing(Spool(field)))
            holder = Holder(box, uuid.uuid4().hex, hardware.seat)
            device = hardware.device
            idle = Presence(box, socket.gethostname(), os.getpid(), device.name, device.selector)
            self._heartbeat = Heartbeat(field, holder, idle, hardware.occupancy, clock)
            stack.callback(self._heartbeat.close)
            stack.callback(self._drop_job)
            salt, publish = "" if only else box, self._heartbeat.publish
            self._station = Station(field, spool, holder, hardware, clock, salt, publish)
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def run(
        self,
        until_idle: bool,
        on_progress: Callable[[Progress], None],
        give_up_at: float = math.inf,
    ) -> None:
        """Works until it is stopped, or with `until_idle`, until nothing is left to do.

        It waits for a field that is away, but not past `give_up_at`.
        """
        back_off_s = 0.0
        while not self._halted():
            try:
                step = self._step(on_progress, retry=not until_idle)
            except FieldError as error:
                if self._clock.now() > give_up_at:
                    raise
                if not back_off_s:
                    log.warning("%s Waiting for it; nothing measured is lost.", _sentence(error))
                back_off_s = min(2 * back_off_s or WAIT_S, MAX_BACK_OFF_S)
                self._clock.sleep(back_off_s, self._halted)
                continue
            if back_off_s:
                log.warning("The field is back.")
                back_off_s = 0.0
            if step is None and until_idle:
                break
            if step in (None, Step.WAITING):
                self._clock.sleep(WAIT_S, self._halted)
        if self._heartbeat.usurped:
            raise self._heartbeat.usurped

    def _halted(self) -> bool:
        return self._stop.is_set() or self._heartbeat.usurped is not None

    def _step(self, on_progress: Callable[[Progress], None], retry: bool) -> Step | None:
        """None if there is no work."""
        if (work := self._choose()) is None:
            self._drop_job()
            self._station.spool.deliver()
            self._publish_rest()
            return None
        key, rules = _key(*work), self._rules(*work)
        job = self._job
        if job is None or (job.submission, job.shape) != work or job.bans != rules:
            self._drop_job()
            job = self._job = Job(self._station, *work, rules)
        try:
            step = job.step(lambda: self._halted() or self._rules(*work) != rules)
        except Halted:
            return Step.WORKED  # The loop ends if it was stopped, and else goes on under new bans.
        progress = job.progress
        self.results[key] = progress
        on_progress(progress)
        if step is Step.DONE:
            passing = retry and _may_pass(progress)
            self._not_before[key] = self._clock.now() + STAND_DOWN_S if passing else math.inf
            self._drop_job()
        return step

    def _choose(self) -> tuple[Submission, Shape] | None:
        if self._only is None and self._revision_read != (now := self._heartbeat.tasks_revision):
            self._submissions = fetch_all(self._station.field, Submission)
            self._revision_read = now
            current = {_key(each, shape) for each in self._submissions for shape in each.shapes}
            for key in self.results.keys() - current:
                del self.results[key]
                self._not_before.pop(key, None)
        due = (
            (submission, shape)
            for submission in reversed(self._submissions)
            if self._station.hardware.can_run(submission)
            for shape in submission.shapes
            if self._is_due(submission, shape)
        )
        return next(due, None)

    def _is_due(self, submission: Submission, shape: Shape) -> bool:
        """A job that has ended is taken up again when its bans change."""
        key = _key(submission, shape)
        changed = key in self.results and self.results[key].bans != self._rules(submission, shape)
        if changed:
            self._not_before.pop(key, None)
        return self._not_before.get(key, 0) <= self._clock.now()

    def _rules(self, submission: Submission, shape: Shape) -> list[str]:
        device = self._station.hardware.device.name
        return rules_for(self._heartbeat.bans, submission.name, device, shape)

    def _publish_rest(self) -> None:
        if troubled := next(filter(_may_pass, self.results.values()), None):
            why = troubled.failure.detail if troubled.failure else troubled.ending
            self._heartbeat.publish(state="standing down", detail=why)
        else:
            self._heartbeat.publish()

    def _drop_job(self) -> None:
        job, self._job = self._job, None
        if job:
            job.close()


def _key(submission: Submission, shape: Shape) -> str:
    return key_of([submission.run, shape])


def _may_pass(progress: Progress) -> bool:
    """Whether the job stopped for the box's sake, so that it is worth taking up again."""
    broken = progress.failure is not None and progress.failure.fault is Fault.DEVICE
    return broken or progress.ending == Ending.CONTENTION


def _sentence(error: Exception) -> str:
    text = str(error)
    return text[:1].upper() + text[1:]
