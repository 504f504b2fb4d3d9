"""Measures a winner again, beside its baseline, and says whether it still holds."""

import logging
import math
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial
from pathlib import Path

from fleet.agent.device_lock import DeviceLock, DeviceTaken
from fleet.agent.probes.vendors import probe_for
from fleet.control.reader import FieldReader
from fleet.control.tasks import task_at
from fleet.core.errors import BoxTaken
from fleet.core.identity import held_tickets
from fleet.core.text import gain_text, time_text
from fleet.field.base import BOX, Field
from fleet.field.records import ReleasedWinner, WinnerRecord
from fleet.results.exports.selection import winner_title
from tuner.backends.base import Device
from tuner.backends.cpu import cpu_device, usable_cores
from tuner.backends.devices import enabled_backends, find_device, routes_of, survey
from tuner.core.activity import counting
from tuner.core.backends import backends, gpu_backends
from tuner.core.errors import DeviceError
from tuner.core.trial import Status, Trial, Verdict, Winner
from tuner.isolate.child import Halt
from tuner.measure.instrument import GateInput
from tuner.measure.ladder import Ladder
from tuner.measure.workspace import Workspace
from tuner.task.task import Task

# A busy machine is slow for a while, but a regression shows in every attempt.
ATTEMPTS = 3

log = logging.getLogger(__name__)


class VerifyStatus(StrEnum):
    HOLDS = "holds"
    REGRESSED = "regressed"
    BROKEN = "broken"
    CONTENDED = "contended"
    ELSEWHERE = "elsewhere"


@dataclass(frozen=True)
class Allowance:
    """How much worse a winner may be than when it won.

    `margin` is the share of its speed-up that it may lose. `slowdown` is the largest ratio of its
    time now to its time then.
    """

    margin: float
    slowdown: float


@dataclass(frozen=True)
class Verification:
    state: VerifyStatus
    detail: str = ""
    time_ms: float | None = None
    speedup: float | None = None


def _verify(winner: Winner, ladder: Ladder, allowance: Allowance, halt: Halt) -> Verification:
    # The gate does not check the static limits, and a new compiler may spill registers.
    trial = ladder.evaluate(winner.config, None, halt)
    if trial.rejection and trial.status is not Status.CONTENDED:
        return broken("it", trial)
    for _ in range(ATTEMPTS):
        finding = _attempt(winner, ladder, allowance, halt)
        if finding.state in (VerifyStatus.HOLDS, VerifyStatus.BROKEN):
            break
    return finding


def _attempt(winner: Winner, ladder: Ladder, allowance: Allowance, halt: Halt) -> Verification:
    config, baseline = winner.config, winner.baseline
    gained = winner.verdict is Verdict.FASTER
    gate_input = GateInput(baseline, [config], config) if gained else GateInput(baseline, [])
    now = ladder.gate(gate_input, math.inf, halt)
    if isinstance(now, Winner) and gained and now.verdict is Verdict.TIED:
        now = _inverted(ladder.gate(GateInput(config, [baseline], baseline), math.inf, halt))
    if isinstance(now, Trial):
        return broken("it" if now.config == config else "its baseline", now)
    least = (winner.interval[0] if winner.interval else 1) * (1 - allowance.margin)
    if (now.interval[1] if now.interval else now.speedup) < least:
        was = gain_text(winner.speedup)
        detail = f"its speed-up over the baseline fell from {was} to {gain_text(now.speedup)}"
    elif winner.objective is None and now.time_ms > allowance.slowdown * winner.time_ms:
        detail = f"its time rose from {time_text(winner.time_ms)} to {time_text(now.time_ms)}"
    else:
        return Verification(VerifyStatus.HOLDS, "", now.time_ms, now.speedup)
    if now.contended:
        detail += ", but the device was busy"
    state = VerifyStatus.CONTENDED if now.contended else VerifyStatus.REGRESSED
    return Verification(state, detail, now.time_ms, now.speedup)


def _inverted(result: Winner | Trial) -> Winner | Trial:
    """Inverts the result of a gate that had the winner as its baseline, to see if it now loses."""
    if isinstance(result, Trial):
        return result
    interval = result.interval and (1 / result.interval[1], 1 / result.interval[0])
    return replace(
        result, time_ms=result.baseline_ms, speedup=1 / result.speedup, interval=interval
    )


def broken(who: str, trial: Trial) -> Verification:
    detail = trial.rejection.detail.rstrip(".") if trial.rejection else ""
    return Verification(VerifyStatus.BROKEN, f"{who} now fails ({trial.status}: {detail})")


def verify_winners(
    field: Field,
    winners: list[ReleasedWinner],
    selector: str | None,
    allowance: Allowance,
    halt: Halt,
) -> list[Verification]:
    """Verifies each winner whose device is on this machine. The others are marked as elsewhere."""
    devices = local_devices(selector, {each.record.subject.backend for each in winners})
    local = {(device.name, device.backend, device.size): device for device in reversed(devices)}
    subjects = [each.record.subject for each in winners]
    found = [local.get((each.device, each.backend, each.cores)) for each in subjects]
    # Read every task first, so that a missing one wastes no measurement.
    read_task = cache(partial(task_at, field))
    tasks = [
        read_task(each.record.subject.task, each.version) if device else None
        for each, device in zip(winners, found, strict=True)
    ]
    findings = []
    for released, device, task in counting("Verifying", [*zip(winners, found, tasks, strict=True)]):
        if device and task:
            log.info("Measuring %s.", winner_title(released))
            with locked(field, device) as scratch:
                findings.append(_measure(released.record, device, task, scratch, allowance, halt))
        else:
            detail = f"no such device with {released.record.subject.cores} cores or units is here"
            findings.append(Verification(VerifyStatus.ELSEWHERE, detail))
    return findings


def local_devices(selector: str | None, names: set[str]) -> list[Device]:
    """The selected device's routes, or else those of each device here that has these backends."""
    if selector is not None:
        return list(routes_of(find_device(selector)))
    asked = [name for name in enabled_backends() if name in gpu_backends()]
    any_device = any(backends()[name].on_any_device for name in names & backends().keys())
    found = survey([name for name in asked if any_device or name in names])
    devices = [cpu_device(), cpu_device(usable_cores()[-1])]
    devices += [device for each in found for device in each.devices]
    return [route for device in devices for route in routes_of(device)]


@contextmanager
def locked(field: Field, device: Device) -> Iterator[Path | None]:
    """Locks the device, and yields its scratch folder.

    An agent that stands down for this command's own `fleet hold` keeps the lock. This then goes on
    without it, and yields None.
    """
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(closing(DeviceLock(device))).scratch
        except DeviceTaken as taken:
            holders = (each.holder for each in FieldReader(field).holds())
            own_holds = {ticket.resource for ticket in holders if ticket.id in held_tickets()}
            if (resource := BOX + taken.occupant.box) not in own_holds:
                way = f" Or borrow it: fleet hold {shlex.quote(resource)} -- fleet verify"
                raise BoxTaken(f"{taken}{way if taken.occupant.serves else ''}") from None
            scratch = None
        yield scratch


def _measure(
    record: WinnerRecord,
    device: Device,
    task: Task,
    scratch: Path | None,
    allowance: Allowance,
    halt: Halt,
) -> Verification:
    try:
        with closing(Workspace(task, record.subject.shape, device, scratch, halt)) as workspace:
            if workspace.key != record.subject.key:
                log.info("Its compiler or driver has changed, so `fleet tune` would search again.")
            ladder = Ladder(workspace, probe_for(device).meters())
            return _verify(record.winner, ladder, allowance, halt)
    except DeviceError as error:
        return Verification(VerifyStatus.BROKEN, str(error))
