"""The agent's loop: read the field, pick a job, take one step of it."""

import logging
import math
import os
import socket
import threading
import uuid
from collections.abc import Callable, Container
from contextlib import ExitStack, closing

from fleet.agent.foreign_load import ForeignLoadGuard
from fleet.agent.hardware import Hardware
from fleet.agent.heartbeat import Heartbeat
from fleet.agent.job import Job
from fleet.agent.link import Link, LinkState
from fleet.agent.scheduler import Assignment, Scheduler, may_pass
from fleet.agent.services import Services, SuspendDetector
from fleet.core.clock import WALL_CLOCK, Clock
from fleet.core.errors import FieldError
from fleet.core.version import VERSION
from fleet.field.base import Field, Holder
from fleet.field.codec import fetch
from fleet.field.records import (
    Fault,
    Presence,
    Progress,
    RunState,
    Subject,
    Submission,
    WinnerRecord,
)
from fleet.policy import best_response
from fleet.policy.base import Policy
from tuner.core.errors import Halted
from tuner.core.trial import Winner
from tuner.search.search import Step

WAIT_S = 0.2
MAX_BACK_OFF_S = 5.0
STANDING_DOWN = "standing down"

log = logging.getLogger(__name__)
MAX_OPEN = 8


class Agent:
    """Holds a box from its making until `close`. Raises `BoxTaken` if it cannot.

    Given `only`, it works on that submission alone, for a person who is waiting: it sits out a
    pause, but not foreign load. `results` has the last word on each job that it has taken up.
    """

    def __init__(
        self,
        field: Field,
        box: str,
        hardware: Hardware,
        stop: threading.Event,
        only: Submission | None = None,
        clock: Clock = WALL_CLOCK,
        policy: Policy = best_response,
    ) -> None:
        self._stop = stop
        self._only = only
        self._clock = clock
        self._load_guard = ForeignLoadGuard()
        self._last_step: Step | None = None
        self._excuse = ""
        self._breaks = 0
        self._ended_alone: set[str] = set()
        with ExitStack() as stack:
            holder, device = Holder(box, uuid.uuid4().hex, hardware.seat), hardware.device
            who = box, socket.gethostname(), os.getpid(), device.name, device.selector
            link = self._link = stack.enter_context(closing(Link(field, holder, clock)))
            idle = Presence(*who, fleet=VERSION)
            heartbeat = self._heartbeat = Heartbeat(field, link, holder, idle, hardware.load, clock)
            stack.callback(heartbeat.close)
            suspension = stack.enter_context(closing(SuspendDetector(clock)))
            salt = "" if only else box
            self._services = Services(
                link, holder, hardware, clock, salt, heartbeat, suspension, policy
            )
            self._jobs = stack.enter_context(closing(OpenJobs(self._services)))
            self._scheduler = Scheduler(self._services, only)
            self._stack = stack.pop_all()
        self.results = self._scheduler.results

    def close(self) -> None:
        self._stack.close()

    @property
    def submissions(self) -> list[Submission]:
        return self._heartbeat.submissions

    def winner_of(self, subject: Subject) -> Winner | None:
        record = fetch(self._link, WinnerRecord, subject.key)
        return record.winner if record and not record.winner.withdrawn else None

    def run(
        self,
        until_idle: bool,
        on_progress: Callable[[Progress], None],
        give_up_at: float = math.inf,
    ) -> None:
        """Works until it is stopped, or with `until_idle`, until nothing is left to do.

        It then waits for a field that is away, but not past `give_up_at`.
        """
        back_off_s = 0.0
        self._heartbeat.tick_now()  # The caller may have submitted something since the last tick.
        while not self._halted():
            try:
                step = self._last_step = self._step(on_progress, retry=not until_idle)
            except FieldError as error:  # Of the disk: a remote field's are the link's to bear.
                if self._clock.now() > give_up_at:
                    raise
                self._rest(STANDING_DOWN, str(error).rstrip("."))
                back_off_s = min(2 * back_off_s or WAIT_S, MAX_BACK_OFF_S)
                self._clock.sleep(back_off_s, self._halted)
                continue
            back_off_s = 0.0
            if step is None and until_idle:
                if self._link.state is LinkState.UP and self._link.breaks == self._breaks:
                    break
                if self._link.trouble and self._clock.now() > give_up_at:
                    raise FieldError(self._link.trouble)
            if step in (None, Step.WAITING):
                self._clock.sleep(WAIT_S, self._halted)
        if self._heartbeat.taken_over:
            raise self._heartbeat.taken_over

    def _halted(self) -> bool:
        return self._stop.is_set() or self._heartbeat.taken_over is not None

    def _step(self, on_progress: Callable[[Progress], None], retry: bool) -> Step | None:
        """None if there is no work."""
        if not self._is_in_step():
            return Step.WAITING
        job, heartbeat = self._jobs.in_hand, self._heartbeat
        waiting = job is not None and self._last_step is Step.WAITING
        assignment = self._scheduler.choose(busy=job is not None and job.is_busy(), blocked=waiting)
        self._jobs.keep(self._scheduler.works)
        if hold := heartbeat.hold:
            self._rest(STANDING_DOWN, f"held by {hold.owner}", yields_to=hold.id)
            return Step.WAITING if assignment or self._is_paused() else None
        if heartbeat.paused_by is not None:
            self._rest("paused", f"by {heartbeat.paused_by}")
            return Step.WAITING if assignment else None
        if assignment is None:
            return self._idle()
        if self._under_foreign_load(assignment):
            self._rest(STANDING_DOWN, "other programs are using the device")
            return Step.WAITING
        return self._work(assignment, on_progress, retry)

    def _is_in_step(self) -> bool:
        """After a sleep or a break, claims are made anew, and what ended alone is looked over."""
        link, suspension = self._link, self._services.suspension
        if suspension.suspended:
            log.warning("This process was stopped for a while. The trial in hand is dropped.")
            suspension.reset()
            self._jobs.drop_claims()
            self._heartbeat.tick_now()
            return False
        if link.state is LinkState.DOUBTED:
            return False
        if self._breaks != (breaks := link.breaks):
            self._breaks = breaks
            if link.state is LinkState.UP and link.remote:
                self._heartbeat.tick_now()  # The spools may have brought tasks and bans back.
            self._jobs.drop_claims()
            self._scheduler.reopen(self._ended_alone)
            self._ended_alone.clear()
        return True

    def _work(
        self, assignment: Assignment, on_progress: Callable[[Progress], None], retry: bool
    ) -> Step:
        scheduler, work = self._scheduler, assignment.work
        job = self._jobs.take_up(assignment, scheduler.rules(work))

        def halt() -> bool:
            overruled = (
                scheduler.rules(work) != job.bans or scheduler.order(work) is not RunState.ACTIVE
            )
            displaced = self._heartbeat.hold is not None or self._heartbeat.paused_by is not None
            return overruled or displaced or self._services.suspension.suspended or self._halted()

        self._heartbeat.watched = list(dict.fromkeys([*scheduler.watched, *job.peers_arenas]))
        try:
            step = job.step(halt)
        except Halted:
            return Step.WORKED  # The next step finds out why.
        if self._excuse:
            log.info("Back at work.")
            self._excuse = ""
        scheduler.note(work, job.progress, retry)
        on_progress(job.progress)
        if step is Step.DONE:
            self._jobs.drop(work.key)
            if self._link.state is not LinkState.UP or self._link.breaks != self._breaks:
                self._ended_alone.add(work.key)
        return step

    def _under_foreign_load(self, assignment: Assignment) -> bool:
        job = self._jobs.get(assignment.work.key)
        if self._only or not (job.minds_load if job else self._load_guard.is_waiting):
            return False
        foreign, now = self._heartbeat.foreign, self._clock.now()
        return self._load_guard.stands_down(foreign, job is not None and job.was_refused(), now)

    def _is_paused(self) -> bool:
        orders = (work.submission.order for work in self._scheduler.works.values())
        return self._only is not None and RunState.PAUSED in orders

    def _idle(self) -> Step | None:
        if self._is_paused():
            self._rest("paused", "its task is paused. `fleet tasks resume NAME` goes on")
            return Step.WAITING
        self._jobs.put_down()
        self._link.deliver()
        if troubled := next(filter(may_pass, self.results.values()), None):
            why = troubled.failure.detail if troubled.failure else troubled.ending
            of_task = troubled.failure is not None and troubled.failure.fault is Fault.INPUT
            self._heartbeat.publish(state="idle" if of_task else STANDING_DOWN, detail=why)
        else:
            self._heartbeat.publish()
        self._excuse = ""
        return None

    def _rest(self, state: str, why: str, yields_to: str | None = None) -> None:
        """Only once nothing of ours runs on the device is that published."""
        self._jobs.put_down()
        self._scheduler.rest()
        self._heartbeat.publish(state=state, detail=why, yields_to=yields_to)
        if why != self._excuse:
            log.info("%s: %s.", state.capitalize(), why)
            self._excuse = why
            self._heartbeat.tick_now()


class OpenJobs:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._open: dict[str, Job] = {}
        self.in_hand: Job | None = None

    def get(self, key: str) -> Job | None:
        return self._open.get(key)

    def take_up(self, assignment: Assignment, bans: list[str]) -> Job:
        """When its bans have changed, or it was one too many, a new job resumes from the trials."""
        key = assignment.work.key
        if key in self._open and self._open[key].bans != bans:
            self.drop(key)
        if (job := self._open.get(key)) is None or job is not self.in_hand:
            self.put_down()
            self._services.hardware.keep_awake(True)
            if job is None and len(self._open) == MAX_OPEN:
                # Jobs take turns, so the one that ran last is the last to be needed again.
                self.drop(next(reversed(self._open)))
            job = self.in_hand = self._open.pop(key, None) or Job(self._services, assignment, bans)
            self._open[key] = job
        job.assignment = assignment
        return job

    def put_down(self) -> None:
        job, self.in_hand = self.in_hand, None
        if job:
            job.rest()
        self._services.hardware.keep_awake(False)

    def drop_claims(self) -> None:
        for job in self._open.values():
            job.drop_claims()

    def keep(self, keys: Container[str]) -> None:
        for key in [key for key in self._open if key not in keys]:
            self.drop(key)

    def drop(self, key: str) -> None:
        if (job := self._open.pop(key)) is self.in_hand:
            self.in_hand = None
        job.close()

    def close(self) -> None:
        self.keep(())
