"""The agent's loop: read the field, choose a job, and take one step of it."""

import logging
import math
import os
import socket
import threading
import uuid
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice

from fleet.agent.assignment import Assignment
from fleet.agent.dispatch import Dispatcher
from fleet.agent.hardware import Hardware
from fleet.agent.heartbeat import Heartbeat
from fleet.agent.job import Job
from fleet.agent.link import Link, LinkState
from fleet.agent.scheduler import Choice, Scheduler, is_retryable
from fleet.agent.services import Services, SuspendDetector
from fleet.agent.work import Work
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
from tuner.core.activity import counting, halting
from tuner.core.errors import Halted
from tuner.core.trial import Winner
from tuner.search.guidance import Ending
from tuner.search.search import Step

WAIT_S = 0.2
MAX_BACK_OFF_S = 5.0
MAX_OPEN_JOBS = 48
ENDED_AT_ONCE = 50
STANDING_DOWN = "standing down"
# Foreign load, as shares of the whole device.
# A program that shares a core with the agent's kernel gets half of it.
HIGH_SHARE = 0.4
LOW_SHARE = 0.25
LOAD_READINGS = 3
MAX_LOAD_WAIT_S = 30.0

log = logging.getLogger(__name__)


class Agent:
    """Holds a box and searches on it, until `close`. Raises `BoxTaken` if the box is held.

    With `only`, it works on those submissions for a person who is waiting: it waits out a pause,
    and ignores foreign load. `results` has the latest progress of each job that it has started.
    Requests for a dispatch come before searches. With `only` it takes none, unless it is
    `for_dispatch`, and then it does nothing else.
    """

    def __init__(
        self,
        field: Field,
        box: str,
        hardware: Hardware,
        stop: threading.Event,
        only: Sequence[Submission] = (),
        clock: Clock = WALL_CLOCK,
        policy: Policy = best_response,
        for_dispatch: bool = False,
    ) -> None:
        self._stop = stop
        self._only = only
        self._searches = not for_dispatch
        self._clock = clock
        self._load_guard = ForeignLoadGuard()
        self._last_step: Step | None = None
        self._standby_reason = ""
        self._resets = 0
        self._ended_offline: set[str] = set()
        # One job is current. The others keep their state, but run no process.
        self._jobs: dict[str, Job] = {}
        self._current: Job | None = None
        with ExitStack() as stack:
            holder, device = Holder(box, uuid.uuid4().hex, hardware.lock_id), hardware.device
            who = box, socket.gethostname(), os.getpid(), device.name, device.selector
            link = self._link = stack.enter_context(closing(Link(field, holder, clock)))
            idle = Presence(*who, fleet=VERSION)
            heartbeat = self._heartbeat = Heartbeat(link, idle, hardware.load)
            stack.callback(heartbeat.close)
            suspension = stack.enter_context(closing(SuspendDetector(clock)))
            salt = "" if only else box
            self._services = Services(link, hardware, salt, heartbeat, suspension, policy)
            stack.callback(self._keep_jobs, ())
            self._scheduler = Scheduler(self._services, only)
            names = [each.name for each in only if for_dispatch] if only else None
            self._dispatcher = Dispatcher(self._services, names, self._must_stop)
            stack.callback(self._dispatcher.close)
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
        """Works until it is stopped or, with `until_idle`, until no work is left.

        Before it returns idle, it waits for an unreachable field, but not past `give_up_at`.
        """
        back_off_s = 0.0
        self._heartbeat.tick_now()  # The caller may have submitted something since the last tick.
        while not self._halted():
            try:
                with halting(self._halted):
                    step = self._last_step = self._step(on_progress, retry=not until_idle)
            except Halted:
                break
            except FieldError as error:  # A local disk error. Link handles Redis errors.
                if self._clock.now() > give_up_at:
                    raise
                self._stand_by(STANDING_DOWN, str(error).rstrip("."))
                back_off_s = min(2 * back_off_s or WAIT_S, MAX_BACK_OFF_S)
                self._clock.sleep(back_off_s, self._halted)
                continue
            back_off_s = 0.0
            if step is None and until_idle:
                if self._link.state is LinkState.UP and self._link.resets == self._resets:
                    break
                if self._link.error and self._clock.now() > give_up_at:
                    raise FieldError(self._link.error)
            if step in (None, Step.WAITING):
                self._clock.sleep(WAIT_S, self._halted)
        if self._heartbeat.taken_over:
            raise self._heartbeat.taken_over

    def _halted(self) -> bool:
        return self._stop.is_set() or self._heartbeat.taken_over is not None

    def _must_stop(self) -> bool:
        heartbeat = self._heartbeat
        is_held = heartbeat.hold is not None or heartbeat.paused_by is not None
        return is_held or self._services.suspension.suspended or self._halted()

    def _step(self, on_progress: Callable[[Progress], None], retry: bool) -> Step | None:
        """Takes one step of the best job. Returns None if there is no work."""
        if not self._resynchronise():
            return Step.WAITING
        job, heartbeat = self._current, self._heartbeat
        waiting = job is not None and self._last_step is Step.WAITING
        choice, dispatches = None, self._dispatcher.has_work()
        if self._searches and not dispatches:
            choice = self._scheduler.choose(busy=job is not None and job.is_busy(), blocked=waiting)
        self._keep_jobs(self._scheduler.works)
        if hold := heartbeat.hold:
            self._stand_by(STANDING_DOWN, f"held by {hold.owner}", yields_to=hold.id)
            return Step.WAITING if choice or dispatches or self._is_paused() else None
        if heartbeat.paused_by is not None:
            self._stand_by("paused", f"by {heartbeat.paused_by}")
            return Step.WAITING if choice or dispatches else None
        if dispatches:
            if job:
                self._deactivate()
                self._scheduler.pause()
            self._standby_reason = ""
            return self._dispatcher.step()
        if choice is None:
            return self._idle()
        if self._scheduler.workload_of(choice).is_overdue(len(choice.works)):
            return self._end_overdue(choice, on_progress)
        if self._under_foreign_load(choice):
            self._stand_by(STANDING_DOWN, "other programs are using the device")
            return Step.WAITING
        try:
            return self._work(self._job_for(choice), on_progress, retry)
        except Halted:
            return Step.WORKED  # The next step finds out why it was halted.

    def _resynchronise(self) -> bool:
        """Whether work can go on. After a suspension or a lost lease, it drops the agent's claims.

        It also reopens the jobs that ended while the field was unreachable, to check them again.
        """
        link, suspension = self._link, self._services.suspension
        if suspension.suspended:
            log.warning("This process was stopped for a while. The current trial is dropped.")
            suspension.reset()
            self._drop_claims()
            self._heartbeat.tick_now()
            return False
        if link.state is LinkState.RESYNCING:
            return False
        if self._resets != (resets := link.resets):
            self._resets = resets
            if link.state is LinkState.UP and link.field.remote:
                self._heartbeat.tick_now()  # The spools may have brought tasks and bans back.
            self._drop_claims()
            self._scheduler.reopen(self._ended_offline)
            self._ended_offline.clear()
        return True

    def _job_for(self, choice: Choice) -> Job:
        """The job to step. In a workload, a busy one keeps the trials that it was given."""
        job, scheduler = self._current, self._scheduler
        is_busy = job and job.assignment.guidance and job.is_busy()
        is_due = is_busy and job is self._latest_job(choice)
        if job and is_due and job.bans == scheduler.rules(job.assignment.work):
            return job
        assignment = scheduler.assign(choice, self._halted)
        return self._activate(assignment, scheduler.rules(assignment.work))

    def _latest_job(self, choice: Choice) -> Job | None:
        keys = {work.key for work in choice.works}
        return next((job for key, job in reversed(self._jobs.items()) if key in keys), None)

    def _work(self, job: Job, on_progress: Callable[[Progress], None], retry: bool) -> Step:
        scheduler, work = self._scheduler, job.assignment.work

        def halt() -> bool:
            return (
                scheduler.rules(work) != job.bans
                or scheduler.run_state(work) is not RunState.ACTIVE
                or self._must_stop()
            )

        groups = [*scheduler.watched, *job.basins.peer_groups.values()]
        self._heartbeat.watched = list(dict.fromkeys(groups))
        step = job.step(halt)
        if self._standby_reason:
            log.info("Back at work.")
            self._standby_reason = ""
        scheduler.record(work, job.progress, retry, blocked=step is Step.WAITING)
        on_progress(job.progress)
        if step is Step.DONE:
            self._close_job(work.key)
            if self._link.state is not LinkState.UP or self._link.resets != self._resets:
                self._ended_offline.add(work.key)
        return Step.WORKED if step is Step.WAITING and job.assignment.has_others else step

    def _end_overdue(self, choice: Choice, on_progress: Callable[[Progress], None]) -> Step:
        """Ends a workload's searches without opening them, which for thousands takes minutes."""
        scheduler, keys = self._scheduler, self._scheduler.workload_of(choice).search_keys()
        self._deactivate()
        works = counting("Ending searches", choice.works)
        while not self._must_stop() and (batch := list(islice(works, ENDED_AT_ONCE))):
            found = [self._progress_of(work, keys.get(work.key)) for work in batch]
            with self._link.batched():
                for at, progress in enumerate(found):
                    if not progress.stopped:
                        found[at] = replace(progress, ending=Ending.TIME)
                        self._link.store(progress.subject.key, found[at])
            for work, progress in zip(batch, found, strict=True):
                if work.key in self._jobs:
                    self._close_job(work.key)
                scheduler.record(work, progress, retry=False, blocked=False)
                on_progress(progress)
        return Step.WORKED

    def _progress_of(self, work: Work, search_key: str | None) -> Progress:
        """The latest progress of a search, for the work's run and bans."""
        run, own = work.submission.run, self.results.get(work.key)
        key = own.subject.key if own else search_key
        progress = (fetch(self._link, Progress, key) if key else None) or own
        progress = progress or Progress(work.subject, run, total=work.submission.budget)
        if progress.run != run:
            progress = replace(progress, run=run, elapsed_s=0.0, ending=None, failure=None)
        if progress.bans != (bans := self._scheduler.rules(work)):
            progress = replace(progress, bans=bans, best=None, fastest_ms=None, ending=None)
        return progress

    def _under_foreign_load(self, choice: Choice) -> bool:
        job = self._latest_job(choice)
        if self._only or not (job.yields_to_load if job else self._load_guard.is_waiting):
            return False
        foreign, now = self._heartbeat.foreign, self._clock.now()
        return self._load_guard.stands_down(foreign, job is not None and job.was_contended(), now)

    def _is_paused(self) -> bool:
        states = (work.submission.order for work in self._scheduler.works.values())
        return bool(self._only) and RunState.PAUSED in states

    def _idle(self) -> Step | None:
        if self._is_paused():
            self._stand_by("paused", "its task is paused. `fleet tasks resume NAME` resumes it")
            return Step.WAITING
        self._deactivate()
        self._services.hardware.stop_processes()
        self._link.deliver()
        if failed := next(filter(is_retryable, self.results.values()), None):
            why = failed.failure.detail if failed.failure else failed.ending
            is_task_error = failed.failure is not None and failed.failure.fault is Fault.INPUT
            self._heartbeat.publish(state="idle" if is_task_error else STANDING_DOWN, detail=why)
        else:
            self._heartbeat.publish()
        self._standby_reason = ""
        return None

    def _stand_by(self, state: str, why: str, yields_to: str | None = None) -> None:
        """Stops all of the agent's work on the device, and only then publishes the new state."""
        self._dispatcher.close()
        self._deactivate()
        self._services.hardware.stop_processes()
        self._scheduler.pause()
        self._heartbeat.publish(state=state, detail=why, yields_to=yields_to)
        if why != self._standby_reason:
            log.info("%s: %s.", state.capitalize(), why)
            self._standby_reason = why
            self._heartbeat.tick_now()

    def _activate(self, assignment: Assignment, bans: list[str]) -> Job:
        """Makes the assignment's job current.

        If the job was evicted, or its bans have changed, a new one resumes from the stored trials.
        """
        key = assignment.work.key
        if key in self._jobs and self._jobs[key].bans != bans:
            self._close_job(key)
        if (job := self._jobs.get(key)) is None or job is not self._current:
            self._deactivate()
            self._services.hardware.keep_awake(True)
            if job is None and len(self._jobs) == MAX_OPEN_JOBS:
                self._close_job(next(iter(self._jobs)))
            job = self._current = self._jobs.pop(key, None) or Job(self._services, assignment, bans)
            self._jobs[key] = job
        job.assign(assignment)
        return job

    def _deactivate(self) -> None:
        job, self._current = self._current, None
        if job:
            job.pause()
        self._services.hardware.keep_awake(False)

    def _drop_claims(self) -> None:
        self._dispatcher.close()
        for job in self._jobs.values():
            job.drop_claims()

    def _keep_jobs(self, keys: Container[str]) -> None:
        for key in [key for key in self._jobs if key not in keys]:
            self._close_job(key)

    def _close_job(self, key: str) -> None:
        if (job := self._jobs.pop(key)) is self._current:
            self._current = None
        job.close()


class ForeignLoadGuard:
    """Decides when an agent stands down because other programs are using its device.

    A wait is limited, since a probe may always read busy. After a wait times out, only a contended
    timing starts another, until the load has gone.
    """

    def __init__(self) -> None:
        self._since: float | None = None
        self._timed_out = False

    @property
    def is_waiting(self) -> bool:
        return self._since is not None

    def stands_down(self, foreign: Sequence[float | None], contended: bool, now: float) -> bool:
        """Whether to wait now. `foreign` has the load at the latest ticks, oldest first."""
        shares = [share or 0 for share in foreign[-LOAD_READINGS:]] or [0]
        if max(shares[1 - LOAD_READINGS :]) < LOW_SHARE:
            self._since, self._timed_out = None, False
        elif self._since is None:
            lasting = len(shares) == LOAD_READINGS and min(shares) >= HIGH_SHARE
            if (lasting and not self._timed_out) or (contended and shares[-1] >= LOW_SHARE):
                self._since = now
        elif now - self._since >= MAX_LOAD_WAIT_S:
            self._since, self._timed_out = None, True
        return self._since is not None
