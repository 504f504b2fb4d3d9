"""One shape of one submitted task on this box: its search, and what is published of it."""

import math
from contextlib import suppress
from dataclasses import replace

from fleet.agent.hardware import Setup
from fleet.agent.journal import FieldJournal
from fleet.agent.station import Station
from fleet.agent.tally import Tally
from fleet.bans.scope import exclusions
from fleet.errors import FieldError
from fleet.field.codec import fetch_all, store
from fleet.field.records import (
    Failure,
    Fault,
    Progress,
    Subject,
    Submission,
    WinnerRecord,
)
from fleet.tasks import task_of
from tuner.config import Config, Shape, digest_of, key_of
from tuner.errors import DeviceError, InputError
from tuner.measure.child import Halt
from tuner.search.baseline import NoBaseline
from tuner.search.search import Plan, Search, Step
from tuner.space.space import Space

EARLIER_WINNERS = 4
MAX_COUNTED = 100_000

_FAULTS = {InputError: Fault.INPUT, NoBaseline: Fault.BASELINE, DeviceError: Fault.DEVICE}


class Job:
    """`bans` are the rules that bind it. When they change, a new job resumes from the trials."""

    def __init__(
        self, station: Station, submission: Submission, shape: Shape, bans: list[str]
    ) -> None:
        self.bans = bans
        self._station = station
        self.submission = submission
        self.shape = shape
        self._setup: Setup | None = None
        self._journal: FieldJournal | None = None
        self._search: Search | None = None
        self._tally = Tally(list(submission.basins))
        self._now = station.clock.now
        self._opened = self._now()
        self._earlier_s = 0.0
        self._size = 0
        device = station.hardware.device
        kernel, cores = submission.kernels[device.backend], len(device.cores)
        # Until the toolchain is known there is no search, but a failure still needs an address.
        key = digest_of(kernel, shape, device.name, cores)
        subject = Subject(key, submission.name, device.backend, kernel, shape, device.name, cores)
        self.progress = Progress(subject, submission.run, bans=bans)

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
        if self._setup:
            self._setup.close()
        if self._journal:
            with suppress(FieldError):
                self._journal.release()

    def _open(self, halt: Halt) -> Search:
        station, submission = self._station, self.submission
        task = task_of(station.field, submission)
        setup = self._setup = self._setup or station.hardware.set_up(task, self.shape, halt)
        subject = replace(self.progress.subject, key=setup.key)
        self._earlier_s, share_s = self._time_so_far_and_share(subject)
        self.progress = Progress(subject, submission.run, setup.toolchain, bans=self.bans)
        plan = Plan(
            budget=submission.budget,
            strategy=submission.strategy,
            seed=key_of([submission.seed, self.shape, station.salt]),
            time_s=share_s - self._elapsed_s(),
            baseline=task.baseline(subject.backend, self.shape),
            seeds=self._earlier_winners(setup.space, subject),
            bans=exclusions(setup.space, self.bans),
            settings=submission.settings,
        )
        self._journal = FieldJournal(station, subject, submission.run)
        search = Search(
            setup.space,
            plan,
            setup.instrument,
            self._journal,
            self._now,
            lambda config: self._announce(None if config is None else task.basin_of(config)),
        )
        size = search.memo.allowed.count_up_to(min(submission.budget, MAX_COUNTED))
        self._size = size if size < MAX_COUNTED else submission.budget
        return search

    def _elapsed_s(self) -> float:
        return self._earlier_s + self._now() - self._opened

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

    def _earlier_winners(self, space: Space, subject: Subject) -> list[Config]:
        """This device's winners under other keys, newest first, fitted to today's knobs."""
        earlier = [
            record
            for record in reversed(fetch_all(self._station.field, WinnerRecord))
            if (record.subject.task, record.subject.device) == (subject.task, subject.device)
            and record.subject.key != subject.key
        ]
        earlier.sort(key=lambda record: record.subject.shape != subject.shape)
        fitted = [space.fitted(record.winner.config) for record in earlier]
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
        memo, tally = self._search.memo, self._tally
        tally.catch_up(memo)
        return replace(
            self.progress,
            tried=len(memo.settled),
            total=max(min(self.submission.budget, self._size + tally.banned), len(memo.settled)),
            failed=tally.failed,
            contended=len(memo.contended()),
            elapsed_s=self._elapsed_s(),
            best=next(iter(memo.best()), None),
            fastest_ms=tally.fastest_ms,
            baseline_cost=memo.cost(self._search.baseline.config or {}),
            basins=tally.basins,
            cut_short=self._search.cut_short,
            ending=self._search.ending,
            hints=tally.hints(memo, final=self._search.ending is not None),
        )
