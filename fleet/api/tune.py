"""Submits tasks, and tunes them on one device of this machine."""

import logging
import math
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from fleet.agent.agent import Agent
from fleet.agent.device_lock import DeviceLock, DeviceTaken, Occupant, box_name
from fleet.agent.hardware import LocalHardware
from fleet.agent.plugins import hooks_of
from fleet.api.busy import BusyGuard
from fleet.api.finished import FinishedRun
from fleet.api.options import FLAGS, OptionNames
from fleet.control import tasks
from fleet.control.reader import FieldReader
from fleet.control.tasks import Runs, submissions_of
from fleet.core.errors import BoxTaken, FieldError
from fleet.core.identity import held_tickets
from fleet.core.text import counted
from fleet.field import open_field, title_of
from fleet.field.base import BOX, Field
from fleet.field.codec import fetch, store
from fleet.field.records import BoxPause, Failure, Fault, Progress, RunState, Submission
from fleet.results.report import Outcome, Report, cached_report, report_of
from fleet.results.tables import abridged, suggested_ban_text
from tuner.backends.base import Device
from tuner.backends.c.compiler import find_compiler
from tuner.backends.devices import device_for_task, route_for, routes_of
from tuner.core.backends import CPU
from tuner.core.config import key_of, label_of
from tuner.core.errors import InputError
from tuner.core.locks import giving_up_if, owner_at
from tuner.core.trial import TOO_BUSY, Status
from tuner.measure.inspection import repeat_warnings
from tuner.strategies.registry import DEFAULT, local_class
from tuner.task.task import Task

POLL_S = 0.3
# Of `--time`, the most that goes to finding idle knobs.
INSPECTION_SHARE = 0.1
MIN_INSPECTION_S = 1.0

log = logging.getLogger(__name__)


class Submitted(NamedTuple):
    """The result of `submit`. `field` is the field's name as it is shown to people."""

    submissions: list[Submission]
    field: str
    has_agents: bool


def submit(runs: Runs, url: str | None = None) -> Submitted:
    """Starts a run of each task in the field, as one workload, for its agents to work on."""
    with closing(open_field(url)) as field:
        submissions = submissions_of(runs)
        for (task, _), submission in zip(runs, submissions, strict=True):
            tasks.submit(field, task, submission)
        return Submitted(submissions, title_of(field), any(not box.lost for box in field.boxes()))


def tune(
    runs: Runs,
    stop: threading.Event,
    on_progress: Callable[[Progress], None],
    selector: str | None = None,
    url: str | None = None,
    names: OptionNames = FLAGS,
    beside: bool = False,
) -> Report:
    """Submits the tasks as one workload, and works on it until it is done or `stop` is set.

    If an agent of the same field holds the device, that agent does the work. If another call
    holds it, this one waits. With `beside`, the tasks' current runs go on: see `submit_beside`.
    """
    for _, terms in runs:
        hooks_of(terms.strategy).check_ready(terms.settings)
    loaded = [task for task, _ in runs]
    devices = _choose_devices(loaded, selector, names)
    with closing(open_field(url)) as field:
        run = _LocalRun(field, loaded, submissions_of(runs), devices, on_progress, names, beside)
        report = run.run(stop)
    strategies = {task.name: terms.strategy for task, terms in runs}
    for strategy in set(strategies.values()) if report.new_trials else ():
        own = [each for each in report.searches if strategies[each.subject.task] == strategy]
        hooks_of(strategy).after_tune(own)
    return report


def cached(loaded: Sequence[Task], selector: str | None = None, url: str | None = None) -> Report:
    """Reports the cached winners, and the baseline where there is none. It measures nothing."""
    devices = _choose_devices(loaded, selector, FLAGS)
    with closing(open_field(url)) as field:
        reports = [cached_report(field, task, devices[task.name]) for task in loaded]
    return replace(
        max(reports, key=lambda report: (bool(report.failures), bool(report.unmeasured))),
        complete=all(report.complete for report in reports),
        winners=[view for report in reports for view in report.winners],
        unmeasured=[each for report in reports for each in report.unmeasured],
        failures=[failure for report in reports for failure in report.failures],
    )


def log_advice(report: Report, names: OptionNames = FLAGS) -> None:
    """Logs what the run could not measure, and the bans that its searches suggest."""
    if contended := sum(search.contended for search in report.searches):
        log.warning(
            "%s could not be timed while the device was busy. Run this again when it is quiet, "
            "or add %s.",
            counted(contended, "config"),
            names.admit,
        )
    late = (config for search in report.searches for config in search.cut_short)
    lines = [
        f"{label_of(config)} took too long to be judged within {names.time}." for config in late
    ]
    hints = [suggested_ban_text(s.subject, hint) for s in report.searches for hint in s.hints]
    for line in abridged(lines, "such configs.") if report.workload else lines:
        log.warning("%s", line)
    for line in abridged(hints, "suggested bans, in `fleet tui`.") if report.workload else hints:
        log.info("%s", line)


def _choose_devices(
    loaded: Sequence[Task], selector: str | None, names: OptionNames
) -> dict[str, Device]:
    """One device for all the tasks, with the backend that each of them uses on it."""
    for task in loaded:
        device = device_for_task(task.needs, selector, task.place, names.device)
        routed = {each.name: route_for(each.needs, routes_of(device)) for each in loaded}
        if all(routed.values()):
            if selector is None and device.selector != CPU:
                log.info("Tuning on %s (%s).", device.selector, device.name)
            return {name: route for name, route in routed.items() if route}
    raise InputError(
        f"no one device here can run all of {', '.join(task.name for task in loaded)}. Tune them "
        "apart, or leave them to the agents with `fleet submit`."
    )


@dataclass
class _LocalRun:
    """One call of `tune`.

    It submits only once the work can begin, so that a refused call disturbs no running task.
    """

    field: Field
    tasks: Sequence[Task]
    submissions: Sequence[Submission]
    devices: dict[str, Device]
    on_progress: Callable[[Progress], None]
    names: OptionNames
    beside: bool = False

    def __post_init__(self) -> None:
        self._device = self.devices[self.tasks[0].name]
        self._submitted = False
        self._watched_runs: set[str] = set()
        self._revisions: Mapping[str, int] = {}
        self._finished: FinishedRun | None = None
        self._searches: dict[str, Progress] = {}
        self._tried_before: dict[str, int] = {}
        self._last_message = ""
        self._guard = BusyGuard(self.names.admit)

    def run(self, stop: threading.Event) -> Report:
        try:
            if any(device.backend == "c" for device in self.devices.values()):
                find_compiler()
        except InputError as error:
            failure = Failure(Fault.INPUT, str(error), mid_search=False)
            return Report(Outcome.PRE_SEARCH_FAILURE, failures=[failure])
        try:
            with giving_up_if(lambda s: s >= (self.submissions[0].time_s or math.inf)):
                while not stop.is_set() and not self._work_or_watch(stop):
                    stop.wait(POLL_S)
            current = (fetch(self.field, Submission, task.name) for task in self.tasks)
            cancelled = any(each and each.order is RunState.CANCELLED for each in current)
            if self._submitted and cancelled:
                log.warning("The task was cancelled. Every finished trial is kept.")
            searches = list(self._searches.values())
            report = report_of(self.field, self.tasks, searches, stop.is_set() or cancelled)
            if self._guard.gave_up and not report.complete:
                detail = f"the machine is too busy, so the run stopped. {self._guard.remedy}"
                failure = Failure(Fault.DEVICE, detail, mid_search=True)
                report = replace(report, failures=[*report.failures, failure])
            if self._finished and report.complete:
                self._finished.write(report.searches)
            return report
        except FieldError as error:
            if not self._searches:
                raise
            searches = list(self._searches.values())
            new_trials = sum(s.tried for s in searches) - sum(self._tried_before.values())
            failure = Failure(Fault.FIELD, str(error), mid_search=True)
            return Report(Outcome.SEARCH_DIED, new_trials, searches=searches, failures=[failure])

    def _work_or_watch(self, stop: threading.Event) -> bool:
        """Returns whether the run is over."""
        device, box = self._device, box_name(self._device)
        try:
            with closing(DeviceLock(device, box)):
                if self._repeat_finished_run():
                    self._repeat_warnings()
                    return True
            hardware = LocalHardware(
                list({d.backend: d for d in self.devices.values()}.values()), box
            )
        except DeviceTaken as taken:
            self._finished = None
            occupant = taken.occupant
            identity, _, name = occupant.serves.partition(" ")
            if identity == self.field.identity or name == self.field.name:
                self._check_agent_can_run(occupant)
                if is_over := self._watch(occupant):
                    self._repeat_warnings()
                return is_over
            if occupant.serves:
                raise BoxTaken(f"{taken} It serves another field.") from None
            self._log_wait(occupant, f"waiting for pid {occupant.pid} to finish")
            return False
        if limits_s := [each.time_s for each in self.submissions if each.time_s]:
            share_s = INSPECTION_SHARE * min(limits_s) / len(self.tasks)
            hardware.knobs_limit_s = min(hardware.knobs_limit_s, max(share_s, MIN_INSPECTION_S))
        with (
            closing(hardware),
            closing(Agent(self.field, box, hardware, stop, self.submissions)) as agent,
        ):
            self._submit()
            self._work(agent, stop)
        return True

    def _work(self, agent: Agent, stop: threading.Event) -> None:
        """Runs the agent until it is done, or until the device has proved too busy."""
        first, device = self.submissions[0], self._device
        # Progress does not show that `ok` configs are being timed again, so that run only warns.
        if Status.OK not in first.retry:
            self._guard = BusyGuard(self.names.admit, stop.set)
        refuses = all(task.spec.timing.contended == "refuse" for task in self.tasks)
        reads = refuses and device.on_host
        give_up_at = time.monotonic() + (first.time_s or math.inf)
        with self._guard.reading_load(device.cores) if reads else nullcontext():
            agent.run(until_idle=True, on_progress=self._record, give_up_at=give_up_at)
        if self._guard.gave_up:
            stop.clear()  # Nobody interrupted the run.
            going = (each for each in self._searches.values() if not each.stopped)
            self._store_all([replace(each, ending=TOO_BUSY) for each in going])

    def _store_all(self, searches: Sequence[Progress]) -> None:
        with self.field.batched():
            for search in searches:
                store(self.field, search.subject.key, search)
        for search in searches:
            self._record(search)

    def _repeat_warnings(self) -> None:
        for task in self.tasks:
            repeat_warnings(task, self.devices[task.name].backend)

    def _repeat_finished_run(self) -> bool:
        """If the same run has finished before, stores its searches as this run's."""
        task, submission = self.tasks[0], self.submissions[0]
        # A note is for one task in which every shape has spent the same budget.
        if len(self.tasks) > 1 or submission.total is not None or submission.retry:
            return False
        # A `fleet hold` may be on this box, and only an agent knows how to wait for that.
        if self._device.backend != "c" or self._submitted or self.field.tickets():
            return False
        with suppress(OSError, subprocess.SubprocessError):  # The agent reports a bad compiler.
            self._finished = FinishedRun(self.field, task, submission.budget, self._device)
        if not (self._finished and (searches := self._finished.read())):
            return False
        self._finished = None
        self._submit()
        self._store_all([replace(each, run=submission.run, elapsed_s=0.0) for each in searches])
        return True

    def _check_agent_can_run(self, occupant: Occupant) -> None:
        theirs = [replace(self._device, backend=backend) for backend in occupant.backends]
        for task in self.tasks if theirs else ():
            if route_for(task.needs, theirs) != (device := self.devices[task.name]):
                raise BoxTaken(
                    f"box {occupant.box!r} holds this device as {occupant.selector}, and would not "
                    f"use the {device.backend} backend for {task.name}. Stop it, or name another "
                    f"{self.names.device}."
                )
        for strategy in filter(local_class, (each.strategy for each in self.submissions)):
            raise BoxTaken(
                f"the agent of box {occupant.box!r} holds {occupant.selector}, and cannot load the "
                f"class {strategy}. Stop the agent, or install the strategy as a "
                "plug-in and give its name."
            )

    def _watch(self, occupant: Occupant) -> bool:
        """Reads the progress of the agent that holds the device. Returns whether it is done."""
        holds = {view.holder.resource: view.holder for view in FieldReader(self.field).holds()}
        if (hold := holds.get(BOX + occupant.box)) and hold.id in held_tickets():
            raise BoxTaken(
                f"the agent of box {occupant.box!r} does the tuning on {occupant.selector}, and "
                "this command's own hold stops that agent. Run it without `fleet hold`."
            )
        if self.beside:
            raise BoxTaken(f"box {occupant.box!r} holds this device for the kernel's workload.")
        self._submit()
        current = []
        for mine in self.submissions:
            now = fetch(self.field, Submission, mine.name)
            if now is None or now.version != mine.version:
                raise BoxTaken(
                    f"another version of {mine.name!r} was submitted meanwhile, and box "
                    f"{occupant.box!r} works on that. Run this command again."
                )
            current.append(now)
        self._read_progress({each.run for each in current})
        if not (left := [each for each in current if each.order is not RunState.CANCELLED]):
            return True
        if hold:
            state = f"it is standing down for {hold.owner}"
        elif (pause := fetch(self.field, BoxPause, occupant.box)) and pause.paused:
            state = f"{pause.author} has paused it"
        else:
            paused = any(each.order is RunState.PAUSED for each in left)
            state = "the task is paused" if paused else "watching"
        self._log_wait(occupant, state)
        done = Counter(search.run for search in self._searches.values() if search.stopped)
        return all(done[each.run] == len(each.shapes) for each in left)

    def _read_progress(self, runs: set[str]) -> None:
        """Records the searches of these runs on this device that changed since the last call."""
        before = self._revisions if runs == self._watched_runs else {}
        self._watched_runs, self._revisions = runs, self.field.revisions(Progress.KIND)
        for key, revision in self._revisions.items():
            progress = None if before.get(key) == revision else fetch(self.field, Progress, key)
            if progress and progress.run in runs:
                subject, device = progress.subject, self.devices[progress.subject.task]
                if (subject.device, subject.backend) == (device.name, device.backend):
                    self._record(progress)

    def _submit(self) -> None:
        if self._submitted:
            return
        for task, submission in zip(self.tasks, self.submissions, strict=True):
            shared = submission
            if local_class(shared.strategy):  # Other agents cannot load it.
                settings = {k: v for k, v in shared.settings.items() if k != shared.strategy}
                shared = replace(shared, strategy=DEFAULT, settings=settings)
            (tasks.submit_beside if self.beside else tasks.submit)(self.field, task, shared)
        self._submitted = True

    def _record(self, progress: Progress) -> None:
        key = key_of([progress.subject.task, progress.subject.shape])
        self._searches[key] = progress
        self._tried_before.setdefault(key, progress.tried)
        self._guard.note(progress)
        self.on_progress(progress)

    def _log_wait(self, occupant: Occupant, state: str) -> None:
        message = f"Box {occupant.box!r} holds {occupant.selector}; {state}."
        if (owner := owner_at(occupant.pid)).stopped:
            message += f" It is {owner}. {owner.remedy}"
        if message != self._last_message:
            log.info("%s", message)
            self._last_message = message
