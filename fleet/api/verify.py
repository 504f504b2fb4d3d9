"""Measures a winner again, beside its baseline, and says whether it still holds."""

import logging
import math
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from fleet.agent.device_lock import DeviceLock, DeviceTaken
from fleet.agent.probes.choice import probe_for
from fleet.api.tune import box_name
from fleet.control.reader import FieldReader
from fleet.control.tasks import task_at
from fleet.core.errors import BoxTaken
from fleet.core.identity import held_tickets
from fleet.core.text import gain_text, time_text
from fleet.field.base import BOX, Field
from fleet.field.records import ReleasedWinner, Subject
from fleet.results.exports.selection import winner_title
from tuner.backends.base import Device
from tuner.backends.cpu import cpu_device, usable_cores
from tuner.backends.devices import find_device, routes_of
from tuner.backends.survey import enabled_backends, survey
from tuner.core.backends import backends, gpu_backends
from tuner.core.errors import DeviceError
from tuner.core.trial import Status, Trial, Verdict, Winner
from tuner.isolate.child import Halt
from tuner.measure.instrument import GateInput, Instrument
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


def verify(
    winner: Winner, instrument: Instrument, allowance: Allowance, halt: Halt
) -> Verification:
    try:
        # The gate does not check the static limits, and a new compiler may spill registers.
        trial = instrument.evaluate(winner.config, None, halt)
        if trial.rejection and trial.status is not Status.CONTENDED:
            return _broken("it", trial)
        for _ in range(ATTEMPTS):
            finding = _attempt(winner, instrument, allowance, halt)
            if finding.state in (VerifyStatus.HOLDS, VerifyStatus.BROKEN):
                break
    except DeviceError as error:
        return Verification(VerifyStatus.BROKEN, str(error))
    return finding


def _attempt(
    winner: Winner, instrument: Instrument, allowance: Allowance, halt: Halt
) -> Verification:
    config, baseline = winner.config, winner.baseline
    gained = winner.verdict is Verdict.FASTER
    gate_input = GateInput(baseline, [config], config) if gained else GateInput(baseline, [])
    now = instrument.gate(gate_input, math.inf, halt)
    if isinstance(now, Winner) and gained and now.verdict is Verdict.TIED:
        now = _inverted(instrument.gate(GateInput(config, [baseline], baseline), math.inf, halt))
    if isinstance(now, Trial):
        return _broken("it" if now.config == config else "its baseline", now)
    least = (winner.interval[0] if winner.interval else 1) * (1 - allowance.margin)
    found = Verification(VerifyStatus.HOLDS, "", now.time_ms, now.speedup)
    if (now.interval[1] if now.interval else now.speedup) < least:
        was = gain_text(winner.speedup)
        detail = f"its speed-up over the baseline fell from {was} to {gain_text(now.speedup)}"
    elif winner.objective is None and now.time_ms > allowance.slowdown * winner.time_ms:
        detail = f"its time rose from {time_text(winner.time_ms)} to {time_text(now.time_ms)}"
    else:
        return found
    if now.contended:
        return replace(
            found, state=VerifyStatus.CONTENDED, detail=f"{detail}, but the device was busy"
        )
    return replace(found, state=VerifyStatus.REGRESSED, detail=detail)


def _inverted(result: Winner | Trial) -> Winner | Trial:
    """Inverts the result of a gate that had the winner as its baseline, to see if it now loses."""
    if isinstance(result, Trial):
        return result
    interval = result.interval and (1 / result.interval[1], 1 / result.interval[0])
    return replace(
        result, time_ms=result.baseline_ms, speedup=1 / result.speedup, interval=interval
    )


def _broken(who: str, trial: Trial) -> Verification:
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
    devices = _devices(selector, {each.record.subject.backend for each in winners})
    plans = [
        (device, task_at(field, subject.task, each.version)) if device else None
        for each in winners
        for subject in [each.record.subject]
        for device in [next((d for d in devices if _matches(d, subject)), None)]
    ]
    holders = (each.holder for each in FieldReader(field).holds())
    own_holds = {ticket.resource for ticket in holders if ticket.id in held_tickets()}
    return [
        _measure(winner, *plan, own_holds, allowance, halt) if plan else _elsewhere(winner)
        for winner, plan in zip(winners, plans, strict=True)
    ]


def _devices(selector: str | None, names: set[str]) -> list[Device]:
    if selector is not None:
        return list(routes_of(find_device(selector)))
    asked = [name for name in enabled_backends() if name in gpu_backends()]
    any_device = any(backends()[name].on_any_device for name in names & backends().keys())
    found = survey([name for name in asked if any_device or name in names])
    devices = [cpu_device(), cpu_device(usable_cores()[-1])]
    devices += [device for each in found for device in each.devices]
    return [route for device in devices for route in routes_of(device)]


def _matches(device: Device, subject: Subject) -> bool:
    wanted = subject.device, subject.backend, subject.cores
    return (device.name, device.backend, device.size) == wanted


def _elsewhere(winner: ReleasedWinner) -> Verification:
    subject = winner.record.subject
    return Verification(
        VerifyStatus.ELSEWHERE, f"no such device with {subject.cores} cores or units is here"
    )


@contextmanager
def _locked(device: Device, own_holds: set[str]) -> Iterator[Path | None]:
    """Locks the device, and yields its scratch folder.

    An agent that stands down for this command's own `fleet hold` keeps the lock. This then goes on
    without it, and yields None.
    """
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(closing(DeviceLock(device, box_name(device)))).scratch
        except DeviceTaken as taken:
            if (resource := BOX + taken.occupant.box) not in own_holds:
                way = f" Or borrow it: fleet hold {shlex.quote(resource)} -- fleet verify"
                raise BoxTaken(f"{taken}{way if taken.occupant.serves else ''}") from None
            scratch = None
        yield scratch


def _measure(
    released: ReleasedWinner,
    device: Device,
    task: Task,
    own_holds: set[str],
    allowance: Allowance,
    halt: Halt,
) -> Verification:
    log.info("Measuring %s.", winner_title(released))
    with _locked(device, own_holds) as scratch:
        try:
            workspace = Workspace(task, released.record.subject.shape, device, scratch, halt)
        except DeviceError as error:
            return Verification(VerifyStatus.BROKEN, str(error))
        with closing(workspace):
            ladder = Ladder(workspace, probe_for(device).meters())
            finding = verify(released.record.winner, ladder, allowance, halt)
    if workspace.key != released.record.subject.key:
        log.info("Its compiler or driver has changed, so `fleet tune` would search anew.")
    return finding
