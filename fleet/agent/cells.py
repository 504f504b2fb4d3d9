"""The table of a dispatch on this box: each shape's trials, and the measuring of missing cells."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from random import Random

import numpy as np

from fleet.agent.hardware import Setup
from fleet.agent.journal import FieldJournal
from fleet.agent.services import Services
from fleet.control.bans.scope import allowed, rules_for
from fleet.control.dispatches import STRATEGY, defaults_of, given_variables, live_bans
from fleet.control.tasks import task_at
from fleet.field.records import DispatchRequest, Subject, Submission, TunedShape
from tuner.backends.base import Device
from tuner.core.backends import RECORDED
from tuner.core.config import Config, Shape, at_text, key_of, label_of
from tuner.core.errors import DeviceError
from tuner.core.trial import Status, Trial
from tuner.interop.dispatch.conditions import variant_of
from tuner.interop.dispatch.constraints import constraints_of, extents_in
from tuner.interop.dispatch.rule import Legality, Sizes, Variant, numbered, types_in
from tuner.interop.dispatch.table import Flags, Table, legal_at, ragged_sizes
from tuner.isolate.child import Halt
from tuner.measure.instrument import SearchState
from tuner.search.journal import Claim
from tuner.search.memo import Memo
from tuner.search.search import MAX_CONTENDED_IN_A_ROW, Step, guarded_trial

MAX_CANDIDATES, MIN_CANDIDATES_A_SHAPE = 600, 2
LOG_EVERY_S = 15.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    """One tuned shape."""

    tuned: TunedShape
    sizes: Sizes
    journal: FieldJournal
    memo: Memo

    def read(self) -> None:
        for trial in self.journal.unread():
            self.memo.add(trial)

    def searched(self) -> list[Config]:
        """The configs that its search found to work, best first. Cells do not change them."""
        ranked = self.memo.best(len(self.memo.settled))
        return [trial.config for trial in ranked if trial.strategy != STRATEGY]


class Cells:
    """Call `open` first. `refuted` has why each variant must not be kept, by its config's key."""

    def __init__(
        self, services: Services, submission: Submission, request: DispatchRequest, device: Device
    ) -> None:
        self._services, self._submission = services, submission
        self._request, self._device = request, device
        self._task_at = cache(partial(task_at, services.link, submission.name))
        self._bans = services.heartbeat.bans
        self._variants: list[Variant] = []
        self._configs: list[list[Config | None]] = []
        self._contended, self._logged_at = 0, services.link.clock.date()
        self.task = self._task_at(submission.version)
        defaults = defaults_of(self.task)
        self._types = types_in([defaults | tuned.shape for tuned in request.shapes])
        self.extents = extents_in(self.task, [tuned.shape for tuned in request.shapes])
        self.rows: list[Row] = []
        self.refuted: dict[str, str] = {}
        self.toolchain = ""

    def set_up(self, shape: Shape, version: str, halt: Halt) -> closing[Setup]:
        task = self._task_at(version)
        return closing(self._services.hardware.set_up(task, shape, self._device, halt))

    def open(self, halt: Halt) -> Iterator[Step]:
        """Reads each shape's trials. Those of another compiler or driver are not found."""
        target, defaults = self._request.target, defaults_of(self.task)
        limits: dict[str, int] = {}
        for tuned in self._request.shapes:
            with self.set_up(tuned.shape, tuned.version, halt) as setup:
                self.toolchain, limits = setup.toolchain, setup.device_limits or {}
            own = self._task_at(tuned.version).kernel_digest(target.backend)
            where = tuned.shape, target.device, target.cores
            subject = Subject(setup.key, target.task, target.backend, own, *where)
            bans = rules_for(self._bans, target.task, target.device, tuned.shape)
            memo = Memo(setup.space, allowed(setup.space, bans), setup.instrument.still_valid)
            if self._services.link.read(setup.key, 0, 1) != []:
                journal = FieldJournal(self._services, subject, self._submission.run)
                sizes = numbered(defaults | tuned.shape, self._types)
                (row := Row(tuned, sizes, journal, memo)).read()
                self.rows += [row] if row.searched() else []
            yield Step.WORKED
        if self.rows:
            self._find_candidates(limits)

    @property
    def count(self) -> int:
        """How many trials were made for dispatches."""
        return sum(t.strategy == STRATEGY for row in self.rows for t in row.memo.settled.values())

    def table(self) -> Table:
        """The table as it is now, without the variants that are refuted."""
        costs = np.full((len(self.rows), len(self._variants)), np.inf)
        for at, (row, configs) in enumerate(zip(self.rows, self._configs, strict=True)):
            row.read()
            for column, config in enumerate(configs):
                if config is not None:
                    trial = row.memo.settled.get(key_of(config))
                    costs[at, column] = np.nan if trial is None else trial.cost or np.inf
                    self._refute_if_wrong(self._variants[column], row, trial)
        best = np.array(list(map(self._best_cost, self.rows, self._configs)))
        kept = [at for at, v in enumerate(self._variants) if key_of(v.config) not in self.refuted]
        return replace(self._empty, best=best, costs=costs).columns(kept)

    def _best_cost(self, row: Row, configs: list[Config | None]) -> float | None:
        """Of the configs that are not refuted, if any is."""
        pairs = zip(self._variants, configs, strict=True)
        wrong = {key_of(config) for each, config in pairs if key_of(each.config) in self.refuted}
        ranked = row.memo.best(len(wrong) + 1)
        return next((each for each in ranked if key_of(each.config) not in wrong), ranked[0]).cost

    def refute(self, variant: Variant, shape: Shape, failure: Trial) -> None:
        detail = failure.rejection.detail.rstrip(".") if failure.rejection else ""
        why = f"{label_of(variant.config)} fails{at_text(shape)} ({failure.status}: {detail})"
        self.refuted.setdefault(key_of(variant.config), why)

    def measure(self, table: Table, wanted: Flags, halt: Halt) -> Iterator[Step]:
        """Measures the table's wanted cells that no twin has claimed, a shape at a time."""
        columns, missing = list(map(self._variants.index, table.variants)), []
        for row, fitted, own in zip(self.rows, self._configs, wanted, strict=True):
            found = (fitted[columns[at]] or {} for at in np.flatnonzero(own))
            missing += [(row, list({key_of(c): c for c in found}.values()))] if own.any() else []
        total = left = sum(len(configs) for _, configs in missing)
        Random(self._services.salt).shuffle(missing)
        for row, configs in missing:
            row.read()
            keys = {key_of(c): c for c in configs if key_of(c) not in row.memo.settled}
            mine = [c for key, c in keys.items() if row.journal.claim(key, None) is Claim.GRANTED]
            left -= len(configs) - len(mine)
            if not mine:
                continue
            with self.set_up(row.tuned.shape, row.tuned.version, halt) as setup:
                setup.instrument.prepare(mine, halt)
                for config in mine:
                    self.announce("searching", row.tuned.shape, config, total - left, total)
                    self._measure(row, config, setup, halt)
                    self._log_progress(left := left - 1)
                    yield Step.WORKED
        if any(key_of(c) not in row.memo.settled for row, configs in missing for c in configs):
            yield Step.WAITING

    def announce(
        self, state: str, shape: Shape | None, config: Config | None, done: int, total: int
    ) -> None:
        about = {"task": self.task.name, "strategy": STRATEGY, "shape": shape, "config": config}
        self._services.heartbeat.publish(None, state=state, tried=done, total=total, **about)

    def release(self) -> None:
        for row in self.rows:
            row.journal.release()

    def _log_progress(self, left: int) -> None:
        if (now := self._services.link.clock.date()) > self._logged_at + LOG_EVERY_S:
            self._logged_at, title = now, self._request.target.title
            log.info("%s: %d cells measured, and %d left in this round.", title, self.count, left)

    def _measure(self, row: Row, config: Config, setup: Setup, halt: Halt) -> None:
        """The shape's best config is the sentinel, so the cell is timed beside it."""
        (best,) = row.memo.best()
        state = SearchState(best.config, best.cost or 0, best.cost or 0)
        with guarded_trial(config, setup.instrument, row.journal, state, halt) as trial:
            row.journal.record(replace(trial, strategy=STRATEGY))
        row.read()
        self._contended = self._contended + 1 if trial.status is Status.CONTENDED else 0
        if self._contended >= 2 * MAX_CONTENDED_IN_A_ROW:
            raise DeviceError(
                "the device is too busy to time on. Run this again when it is quiet, or tune with "
                "--timing admit. Every measured cell is kept."
            )

    def _refute_if_wrong(self, variant: Variant, row: Row, trial: Trial | None) -> None:
        """What is wrong at one shape may be wrong at any. A recording's failures have no cause."""
        is_wrong = trial is not None and trial.status in (Status.WRONG, Status.CRASH)
        if trial and is_wrong and self._device.backend != RECORDED:
            self.refute(variant, row.tuned.shape, trial)

    def _find_candidates(self, limits: dict[str, int]) -> None:
        """The variants are each shape's best few configs, and the baseline."""
        task, target, names = self.task, self._request.target, given_variables(self.task)
        bans = [(text.where, text.shape or {}) for text in live_bans(self._bans, target, task)]
        constraints = constraints_of(task, target.backend, limits, bans, self._types)
        most = max(MIN_CANDIDATES_A_SHAPE, MAX_CANDIDATES // len(self.rows))
        configs = [config for row in self.rows for config in row.searched()[:most]]
        configs += filter(None, [task.baseline(target.backend, self.rows[0].tuned.shape)])
        spare = self._spare_values()
        distinct = {key_of(config): config for config in configs}.values()
        variants = (variant_of(config, spare, constraints) for config in distinct)
        self._variants = list({key_of(each.config): each for each in variants}.values())
        sizes = np.array([[row.sizes[name] for name in names] for row in self.rows], np.int64)
        legal = legal_at(sizes, names, self._variants)
        fitters = [Legality(each, names).config_at for each in self._variants]
        for row, own in zip(self.rows, legal, strict=True):
            fitted = (fit(row.sizes) if ok else None for fit, ok in zip(fitters, own, strict=True))
            self._configs.append(
                [c if c is not None and c in row.memo.allowed else None for c in fitted]
            )
        calls = np.array([row.tuned.calls for row in self.rows])
        ragged = ragged_sizes(sizes, [name in self.extents for name in names])
        reach = legal_at(ragged, names, self._variants)
        self._empty = Table(
            names,
            sizes,
            calls,
            calls,
            self._variants,
            np.zeros(legal.shape),
            legal,
            reach,
            defaults_of(task),
            self._types,
        )

    def _spare_values(self) -> Config:
        """For a knob that is inactive in a config: its most common value among the best."""
        backend, best = self._request.target.backend, [row.searched()[0] for row in self.rows]
        spare = {name: values[0] for name, values in self.task.knobs(backend).items()}
        spare |= self.task.declared_baseline(backend) or {}
        for name in spare:
            for value, _ in Counter(each[name] for each in best if name in each).most_common(1):
                spare[name] = value
        return spare
