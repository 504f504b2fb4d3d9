"""Makes each dispatch that is asked for: measures cells, learns a rule, and checks it."""

import logging
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fleet.agent.cells import Cells
from fleet.agent.services import Services
from fleet.control.dispatches import answer_to, bans_digest, kind_of
from fleet.core.errors import FieldError
from fleet.core.text import counted
from fleet.field.records import (
    Checked,
    DispatchFailure,
    DispatchRecord,
    DispatchRequest,
    Submission,
)
from tuner.backends.base import Device
from tuner.core.config import Shape, key_of, label_of
from tuner.core.errors import DeviceError, Halted, InputError, TuningError
from tuner.core.trial import Trial
from tuner.interop.dispatch.constraints import can_run_at, runs_at_new_shapes
from tuner.interop.dispatch.fit import MIN_SHAPES, learn, scores_of
from tuner.interop.dispatch.rule import Chooser, Rule, Sizes
from tuner.interop.dispatch.samples import samples_of
from tuner.interop.dispatch.table import Table
from tuner.interop.dispatch.wanted import complete_columns, wanted_cells
from tuner.isolate.child import Halt
from tuner.measure.instrument import Instrument
from tuner.search.journal import Claim
from tuner.search.search import Step

SAMPLES = 4
MAX_FAILED_CHECKS = 24
MAX_NOTES = 5
_ADD_A_RULE = "Fix the kernel, or add a rule that says at which shapes a config works."

_Key = tuple[str, str]
"""A request's id, and the digest of the bans."""

log = logging.getLogger(__name__)


class Dispatcher:
    """Works on one request at a time, of all tasks or of those in `names`.

    A job keeps its results in the field, so it is simply closed when it has to stop.
    """

    def __init__(self, services: Services, names: Collection[str] | None, halt: Halt) -> None:
        self._services, self._names, self._halt = services, names, halt
        self._over: set[_Key] = set()
        self._job: tuple[_Key, Generator[Step, None, None]] | None = None

    def has_work(self) -> bool:
        """Closes a job whose request or bans have changed, and makes the next."""
        key, job = next(self._open_requests(), (None, None))
        if self._job and self._job[0] != key:
            self.close()
        if key and job and not self._job:
            self._job = key, job.run()
        return self._job is not None

    def step(self) -> Step:
        assert self._job is not None
        key, steps = self._job
        try:
            return next(steps)
        except StopIteration:
            self._over.add(key)
        except Halted:
            pass
        except BaseException:
            self.close()
            raise
        self.close()
        return Step.WORKED

    def close(self) -> None:
        job, self._job = self._job, None
        if job:
            job[1].close()

    def _open_requests(self) -> Iterator[tuple[_Key, "DispatchJob"]]:
        services, bans = self._services, self._services.heartbeat.bans
        for submission in services.heartbeat.submissions:
            wanted = self._names is None or submission.name in self._names
            for request in submission.dispatches if wanted else ():
                if (key := (request.id, bans_digest(bans, request.target))) in self._over:
                    continue
                device = services.hardware.route(submission)
                if (
                    isinstance(device, Device)
                    and request.target.is_on(device)
                    and not answer_to(services.link, request, bans)
                ):
                    yield key, DispatchJob(services, submission, request, device, self._halt)
                else:
                    self._over.add(key)


class DispatchJob:
    """One request. Twins share its cells, and the first that has them all does the rest."""

    def __init__(
        self,
        services: Services,
        submission: Submission,
        request: DispatchRequest,
        device: Device,
        halt: Halt,
    ) -> None:
        self._services, self._submission, self._request = services, submission, request
        self._device, self._target = device, request.target
        self._bans = bans_digest(services.heartbeat.bans, request.target)
        self._asked_to_halt = halt
        self._passed: set[str] = set()
        self._unchecked: dict[str, str] = {}

    def run(self) -> Generator[Step, None, None]:
        link, target, cells = self._services.link, self._target, None
        result: DispatchRecord | DispatchFailure | None
        try:
            self._services.hardware.keep_awake(True)
            cells = Cells(self._services, self._submission, self._request, self._device)
            try:
                result = yield from self._make(cells)
            except (InputError, TuningError, DeviceError, OSError) as error:
                result = self._failure(" ".join([str(error), *_dropped(cells, 1)]))
            if result:
                link.store(target.id, result, kind_of(type(result), target.task))
        except InputError as error:  # The task cannot be read.
            link.store(target.id, self._failure(str(error)), kind_of(DispatchFailure, target.task))
        finally:
            self._services.hardware.keep_awake(False)
            with suppress(FieldError):
                cells.release() if cells else None

    def _failure(self, detail: str) -> DispatchFailure:
        return DispatchFailure(self._request.id, self._bans, self._services.link.holder.box, detail)

    def _halt(self) -> bool:
        bans = self._services.heartbeat.bans
        return self._asked_to_halt() or bans_digest(bans, self._target) != self._bans

    def _stop_if_halted(self) -> None:
        if self._halt():
            raise Halted

    def _make(self, cells: Cells) -> Generator[Step, None, DispatchRecord | None]:
        """None if this box leaves the work to its twins."""
        request, title = self._request, self._target.title
        cells.announce("searching", None, None, 0, 0)
        yield from cells.open(self._halt)
        if len(cells.rows) < MIN_SHAPES:
            log.warning(
                "%s was tuned with another compiler or driver than this box has, or its best "
                "configs are banned. Tune it again here.",
                title,
            )
            return None
        failed_checks = 0
        while True:
            if not (table := cells.table()).variants or failed_checks > MAX_FAILED_CHECKS:
                raise TuningError(f"too many configs fail at some shape. {_ADD_A_RULE}")
            if (wanted := wanted_cells(table, request.goal)).any():
                yield from cells.measure(table, wanted, self._halt)
            elif cells.rows[0].journal.claim(f"dispatch {request.id}", None) is not Claim.GRANTED:
                yield Step.WAITING
            else:
                cells.announce("gating", None, None, 0, 0)
                rule = learn(table := table.columns(complete_columns(table)), request.goal)
                refuted, kept = len(cells.refuted), counted(len(rule.variants), "config")
                log.info("%s: checking %s, after %s.", title, kept, counted(cells.count, "cell"))
                checks = yield from self._check(cells, rule, table)
                if len(cells.refuted) == refuted:
                    return self._record(cells, rule, table, checks)
                failed_checks += len(cells.refuted) - refuted

    def _check(
        self, cells: Cells, rule: Rule, table: Table
    ) -> Generator[Step, None, list[Checked]]:
        """Checks each config at its main tuned shape and on samples. It refutes any that fails."""
        task, backend, chooser = cells.task, self._target.backend, Chooser(rule)
        samples: list[list[Sizes]] = [[] for _ in rule.variants]
        if runs_at_new_shapes(task, backend):
            samples = samples_of(
                chooser,
                cells.extents,
                lambda shape: can_run_at(task, backend, rule.task_shape(shape)),
                SAMPLES,
            )
        choices = np.array([chooser.index(row.sizes) for row in cells.rows])
        checks = []
        for at, (variant, own) in enumerate(zip(rule.variants, samples, strict=True)):
            costs = table.costs[:, table.column_of(variant)]
            main = int(np.argmax((table.weights + 1 + 2 * (choices == at)) * np.isfinite(costs)))
            tuned, checked = cells.rows[main].tuned, []
            places = [(tuned.shape, tuned.version)]
            places += [(rule.task_shape(shape), task.version) for shape in own]
            for shape, version in places:
                cells.announce("gating", shape, variant.config, at, len(rule.variants))
                if self._passes(cells, chooser, at, shape, version) and shape is not tuned.shape:
                    checked.append(shape)
                yield Step.WORKED
                if key_of(variant.config) in cells.refuted:
                    break
            checks.append(Checked(tuned, float(costs[main]), checked))
        return checks

    def _passes(self, cells: Cells, chooser: Chooser, at: int, shape: Shape, version: str) -> bool:
        variant = chooser.rule.variants[at]
        if (key := key_of([variant.config, shape])) not in self._passed:
            try:
                with cells.set_up(shape, version, self._halt) as setup:
                    failure = failure_at(setup.instrument, chooser, at, shape, self._halt)
            except InputError as error:  # Such as a reference that takes only some shapes.
                self._unchecked[label_of(shape)] = str(error)
                return False
            if failure:
                cells.refute(variant, shape, failure)
                return False
            self._passed.add(key)
        return True

    def _record(
        self, cells: Cells, rule: Rule, table: Table, checks: list[Checked]
    ) -> DispatchRecord:
        task, notes = cells.task, _dropped(cells)
        notes += [_ADD_A_RULE] if notes else []
        for label, why in list(self._unchecked.items())[:1]:
            count = counted(len(self._unchecked), "shape")
            notes.append(f"Nothing could be checked at {count}, such as {label}: {why}")
        fixed = {k: v for k, v in task.spec.defaults.items() if k not in rule.variables}
        return DispatchRecord(
            self._target,
            self._request.goal,
            replace(rule, fixed=fixed),
            scores_of(rule, table, self._stop_if_halted),
            checks,
            notes,
            oracle=task.oracle(self._target.backend) or "",
            toolchain=cells.toolchain,
            version=self._submission.version,
            code=task.code_digest,
            terms=task.call(shape).terms if task.has_call(shape := task.spec.shapes[0]) else "",
            inputs=self._request.inputs,
            bans=self._bans,
            cells=cells.count,
            at=self._services.link.clock.date(),
        )


def failure_at(
    instrument: Instrument, chooser: Chooser, at: int, shape: Shape, halt: Halt
) -> Trial | None:
    """Checks a variant's form at the instrument's shape and the check shapes. It times nothing."""
    return instrument.recheck(chooser.legality[at].config_at(chooser.rule.sizes_of(shape)), halt)


def _dropped(cells: Cells, most: int = MAX_NOTES) -> list[str]:
    lines = [f"Left out, since {why}." for why in list(cells.refuted.values())[:most]]
    more = len(cells.refuted) - most
    return [*lines, f"Left out {more} more."] if more > 0 else lines
