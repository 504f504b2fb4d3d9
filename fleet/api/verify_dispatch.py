"""Builds, checks and times each config of a dispatch again."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial

from fleet.agent.dispatch import failure_at
from fleet.agent.probes.vendors import probe_for
from fleet.api.verify import (
    ATTEMPTS,
    Allowance,
    Verification,
    VerifyStatus,
    broken,
    local_devices,
    locked,
)
from fleet.control.tasks import task_at
from fleet.core.text import time_text
from fleet.field.base import Field
from fleet.field.records import DispatchRecord
from tuner.backends.base import Device
from tuner.core.activity import counting
from tuner.core.config import Shape, label_of
from tuner.core.errors import DeviceError
from tuner.core.trial import Status
from tuner.interop.dispatch.rule import Chooser
from tuner.isolate.child import Halt
from tuner.measure.ladder import Ladder
from tuner.measure.toolkit import Toolkits
from tuner.measure.workspace import Workspace
from tuner.task.task import Task

log = logging.getLogger(__name__)


def verify_dispatches(
    field: Field,
    records: Sequence[DispatchRecord],
    selector: str | None,
    allowance: Allowance,
    halt: Halt,
) -> list[list[Verification]]:
    """A finding for each config of each dispatch."""
    backends = {each.target.backend for each in records}
    devices, findings = local_devices(selector, backends) if records else [], []
    for record in records:
        target, configs = record.target, range(len(record.checks))
        if (device := next(filter(target.is_on, devices), None)) is None:
            detail = f"no such device with {target.cores} cores or units is here"
            findings.append([Verification(VerifyStatus.ELSEWHERE, detail) for _ in configs])
            continue
        log.info("Checking the dispatch of %s.", target.title)
        with locked(field, device) as scratch, closing(Toolkits(scratch)) as toolkits:
            task_of = cache(partial(task_at, field, target.task))
            verifier = _Verifier(task_of, record, device, toolkits, allowance, halt)
            findings.append(list(map(verifier.verify, counting("Verifying configs", configs))))
    return findings


@dataclass(frozen=True)
class _Verifier:
    task_of: Callable[[str], Task]
    record: DispatchRecord
    device: Device
    toolkits: Toolkits
    allowance: Allowance
    halt: Halt

    def verify(self, at: int) -> Verification:
        checked, chooser = self.record.checks[at], Chooser(self.record.rule)
        tuned = checked.tuned
        places = [(shape, self.record.version) for shape in checked.samples]
        try:
            for shape, version in [(tuned.shape, tuned.version), *places]:
                with self._ladder(shape, version) as ladder:
                    if failure := failure_at(ladder, chooser, at, shape, self.halt):
                        return broken(f"at {label_of(shape)} it", failure)
            with self._ladder(tuned.shape, tuned.version) as ladder:
                return self._time(ladder, chooser, at)
        except DeviceError as error:
            return Verification(VerifyStatus.BROKEN, str(error))

    def _time(self, ladder: Ladder, chooser: Chooser, at: int) -> Verification:
        checked = self.record.checks[at]
        config = chooser.legality[at].config_at(chooser.rule.sizes_of(checked.tuned.shape))
        for _ in range(ATTEMPTS):
            trial = ladder.evaluate(config, None, self.halt)
            if trial.rejection and trial.status is not Status.CONTENDED:
                return broken("it", trial)
            if trial.cost and trial.cost <= self.allowance.slowdown * checked.cost:
                return Verification(VerifyStatus.HOLDS, "", trial.time_ms)
        if trial.cost is None:
            return Verification(VerifyStatus.CONTENDED, "it is correct, but the device was busy")
        detail = f"it is {trial.cost / checked.cost:.2f} times worse, at {time_text(trial.time_ms)}"
        return Verification(VerifyStatus.REGRESSED, detail, trial.time_ms)

    @contextmanager
    def _ladder(self, shape: Shape, version: str) -> Iterator[Ladder]:
        task = self.task_of(version)
        with closing(Workspace(task, shape, self.device, self.toolkits, self.halt)) as workspace:
            yield Ladder(workspace, probe_for(self.device).meters())
