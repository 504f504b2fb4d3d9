"""One shape of one submitted task on this box: its search, and what is published of it."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.agent.journal import FieldJournal
from fleet.errors import FieldError
from fleet.field.base import Field, Holder
from fleet.field.codec import fetch_all, store
from fleet.field.records import (
    BasinSummary,
    Failure,
    Fault,
    Progress,
    Subject,
    Submission,
    WinnerRecord,
)
from fleet.field.spool import Spool
from fleet.probes.cpu import CpuProbe
from fleet.tasks import task_of
from tuner.backends.base import Device
from tuner.config import Config, Shape, Value, digest_of, key_of
from tuner.errors import DeviceError, InputError
from tuner.measure.child import Halt
from tuner.measure.ladder import Ladder
from tuner.measure.rig import Rig
from tuner.search.baseline import NoBaseline
from tuner.search.search import Plan, Search, Step
from tuner.task.task import Task

EARLIER_WINNERS = 4
MAX_BASINS_LISTED = 256
MAX_COUNTED = 100_000

_FAULTS = {InputError: Fault.INPUT, NoBaseline: Fault.BASELINE, DeviceError: Fault.DEVICE}


@dataclass(frozen=True)
class Station:
    """What a held box gives each of its jobs. `salt` sets its draws apart from its twins'."""

    field: Field
    spool: Spool
    holder: Holder
    device: Device
    scratch: Path
    salt: str
    publish: Callable[..., None]


class Job:
    def __init__(self, station: Station, submission: Submission, shape: Shape) -> None:
        self._station = station
        self.submission = submission
        self.shape = shape
        self._rig: Rig | None = None
        self._search: Search | None = None
        self._started = time.monotonic()
        device = station.device
        kernel, cores = submission.kernels[device.backend], len(device.cores)
        # Until the toolchain is known there is no search, but a failure still needs an address.
        key = digest_of(kernel, shape, device.name, cores)
        subject = Subject(key, submission.name, device.backend, kernel, shape, device.name, cores)
        self.progress = Progress(subject, submission.run)

    def step(self, halt: Halt) -> Step:
        failure = None
        try:
            if self._search is None:
                # A step of its own, so that what earlier runs found is published at once.
                self._search, step = self._open(halt), Step.WORKED
            else:
                step = self._search.step(halt)
        except (InputError, NoBaseline, DeviceError) as error:
            begun = self._search is not None and self._search.baseline.config is not None
            step, failure = Step.DONE, Failure(_FAULTS[type(error)], str(error), begun)
        if step is not Step.WAITING:
            self.progress = replace(self._summary(), failure=failure)
            store(self._station.field, self.progress.subject.key, self.progress)
        return step

    def close(self) -> None:
        if self._rig:
            self._rig.close()
            with suppress(FieldError):
                self._station.spool.deliver()
                self._station.field.release(self._rig.key, self._station.holder)

    def _open(self, halt: Halt) -> Search:
        station, submission, backend = self._station, self.submission, self._station.device.backend
        task = task_of(station.field, submission)
        self._rig = self._rig or Rig(task, self.shape, station.device, station.scratch, halt)
        subject = replace(self.progress.subject, key=self._rig.key)
        space = task.space(backend, self.shape)
        spent_s, share_s = self._time_so_far_and_share(subject)
        self._started -= spent_s
        size = space.count_up_to(min(submission.budget, MAX_COUNTED))
        self.progress = Progress(
            subject,
            submission.run,
            toolchain=self._rig.toolchain.description,
            total=size if size < MAX_COUNTED else submission.budget,
        )
        plan = Plan(
            budget=submission.budget,
            strategy=submission.strategy,
            seed=key_of([submission.seed, self.shape, station.salt]),
            time_s=share_s - (time.monotonic() - self._started),
            baseline=task.baseline(backend),
            seeds=self._earlier_winners(task, subject),
        )
        return Search(
            space,
            plan,
            Ladder(self._rig, CpuProbe(station.device.cores)),
            FieldJournal(station.field, station.spool, station.holder, subject, submission.run),
            time.monotonic,
            lambda config: self._announce(None if config is None else task.basin_of(config)),
        )

    def _time_so_far_and_share(self, subject: Subject) -> tuple[float, float]:
        """A run's time is per device: this shape gets an equal part of what earlier ones left."""
        shapes, time_s = self.submission.shapes, self.submission.time_s
        spent_s = {
            key_of(progress.subject.shape): progress.elapsed_s
            for progress in fetch_all(self._station.field, Progress)
            if progress.run == self.submission.run and progress.subject.device == subject.device
        }
        index = shapes.index(self.shape)
        earlier_s = sum(spent_s.get(key_of(shape), 0) for shape in shapes[:index])
        share_s = ((time_s or math.inf) - earlier_s) / (len(shapes) - index)
        return spent_s.get(key_of(self.shape), 0), share_s

    def _earlier_winners(self, task: Task, subject: Subject) -> list[Config]:
        """This device's winners under other keys, newest first, fitted to today's knobs."""
        knobs = task.knobs(subject.backend)
        earlier = [
            record
            for record in reversed(fetch_all(self._station.field, WinnerRecord))
            if (record.subject.task, record.subject.device) == (subject.task, subject.device)
            and record.subject.key != subject.key
        ]
        earlier.sort(key=lambda record: record.subject.shape != subject.shape)
        fitted = [
            {name: record.winner.config.get(name, values[0]) for name, values in knobs.items()}
            for record in earlier
        ]
        return list({key_of(config): config for config in fitted}.values())[:EARLIER_WINNERS]

    def _announce(self, basin: Config | None) -> None:
        self._station.publish(
            state="gating" if basin is None else "searching",
            task=self.submission.name,
            shape=self.shape,
            basin=basin,
            strategy=self.submission.strategy,
            tried=self.progress.tried,
            total=self.progress.total,
        )

    def _summary(self) -> Progress:
        if self._search is None:
            return self.progress
        memo, knobs = self._search.memo, list(self.submission.basins)
        costs: dict[tuple[Value, ...], list[float | None]] = {}
        for trial in memo.settled.values():
            costs.setdefault(tuple(trial.config[name] for name in knobs), []).append(trial.cost)
        basins = [
            BasinSummary(
                dict(zip(knobs, values, strict=True)),
                len(found),
                min(filter(None, found), default=None),
            )
            for values, found in list(costs.items())[:MAX_BASINS_LISTED]
        ]
        return replace(
            self.progress,
            tried=len(memo.settled),
            total=max(self.progress.total, len(memo.settled)),
            failed=sum(found.count(None) for found in costs.values()),
            contended=len(memo.contended()),
            elapsed_s=time.monotonic() - self._started,
            best=next(iter(memo.best()), None),
            fastest_ms=min(filter(None, (t.time_ms for t in memo.settled.values())), default=None),
            baseline_cost=memo.cost(self._search.baseline.config or {}),
            basins=basins,
            cut_short=self._search.cut_short,
            ending=self._search.ending,
        )
