"""`fleet verify`."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from fleet.agent.device_lock import DeviceLock, DeviceTaken
from fleet.agent.probes.choice import probe_for
from fleet.api.tune import box_name
from fleet.api.verify import Allowance, Verification, VerifyStatus, verify
from fleet.cli.listings import NO_WINNERS
from fleet.control.reader import FieldReader
from fleet.control.tasks import task_at
from fleet.core.errors import BoxTaken
from fleet.core.identity import held_tickets
from fleet.core.text import gain_text, time_text
from fleet.field import open_field
from fleet.field.base import BOX
from fleet.field.records import ReleasedWinner, Subject
from fleet.results.exports.selection import Wanted, select, title_of
from fleet.results.tables import Cell, plain, state, table
from fleet.terminal.output import INTERRUPTED, print_json, show, stop_on_signals
from tuner.backends import COMMAND, GPU_BACKENDS
from tuner.backends.base import Device
from tuner.backends.cpu import cpu_device, usable_cores
from tuner.backends.devices import find_device, routes_of
from tuner.backends.survey import enabled_backends, survey
from tuner.core.config import label_of
from tuner.core.errors import DeviceError, Halted
from tuner.isolate.child import Halt
from tuner.measure.ladder import Ladder
from tuner.measure.workspace import Workspace
from tuner.task.task import Task

log = logging.getLogger(__name__)


def run_verify(
    wanted: Wanted, selector: str | None, allowance: Allowance, url: str | None, as_json: bool
) -> int:
    with closing(open_field(url)) as field:
        if not (winners := select(field, wanted).winners):
            log.error(NO_WINNERS)
            return 1
        devices = _devices(selector, {each.record.subject.backend for each in winners})
        plans = [
            (device, task_at(field, subject.task, each.version)) if device else None
            for each in winners
            for subject in [each.record.subject]
            for device in [next((d for d in devices if _is_its(d, subject)), None)]
        ]
        holders = (each.holder for each in FieldReader(field).holds())
        lent = {ticket.resource for ticket in holders if ticket.id in held_tickets()}
    findings = []
    with stop_on_signals() as stop:
        for winner, plan in zip(winners, plans, strict=True):
            try:
                findings.append(
                    _measure(winner, *plan, lent, allowance, stop.is_set)
                    if plan
                    else _elsewhere(winner)
                )
            except Halted:
                return INTERRUPTED
    if as_json:
        print_json(list(map(_document, winners, findings)))
    else:
        _show(winners, findings)
    states = {finding.state for finding in findings} - {VerifyStatus.ELSEWHERE}
    if not states:
        log.error("No winner is of a device that is here. `fleet devices` lists those.")
    return int(states != {VerifyStatus.HOLDS})


def _devices(selector: str | None, backends: set[str]) -> list[Device]:
    if selector is not None:
        return list(routes_of(find_device(selector)))
    asked = [name for name in enabled_backends() if name in GPU_BACKENDS]
    found = survey([name for name in asked if backends & {name, COMMAND}])
    devices = [cpu_device(), cpu_device(usable_cores()[-1])]
    devices += [device for each in found for device in each.devices]
    return [route for device in devices for route in routes_of(device)]


def _is_its(device: Device, subject: Subject) -> bool:
    its = subject.device, subject.backend, subject.cores
    return (device.name, device.backend, device.size) == its


def _elsewhere(winner: ReleasedWinner) -> Verification:
    subject = winner.record.subject
    return Verification(
        VerifyStatus.ELSEWHERE, f"no such device with {subject.cores} cores or units is here"
    )


@contextmanager
def _holding(device: Device, lent: set[str]) -> Iterator[Path | None]:
    """An agent keeps its lock while it stands down for this command's own `fleet hold`."""
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(closing(DeviceLock(device, box_name(device)))).scratch
        except DeviceTaken as taken:
            if (resource := BOX + taken.occupant.box) not in lent:
                way = f" Or borrow it: fleet hold {shlex.quote(resource)} -- fleet verify"
                raise BoxTaken(f"{taken}{way * bool(taken.occupant.serves)}") from None
            scratch = None
        yield scratch


def _measure(
    released: ReleasedWinner,
    device: Device,
    task: Task,
    lent: set[str],
    allowance: Allowance,
    halt: Halt,
) -> Verification:
    log.info("Measuring %s.", title_of(released))
    with _holding(device, lent) as scratch:
        try:
            workspace = Workspace(task, released.record.subject.shape, device, scratch, halt)
        except DeviceError as error:
            return Verification(VerifyStatus.BROKEN, str(error))
        with closing(workspace):
            ladder = Ladder(workspace, probe_for(device).gauges())
            finding = verify(released.record.winner, ladder, allowance, halt)
    if workspace.key != released.record.subject.key:
        log.info("Its compiler or driver has changed, so `fleet tune` would search anew.")
    return finding


def _document(released: ReleasedWinner, finding: Verification) -> dict[str, object]:
    subject, winner = released.record.subject, released.record.winner
    about = {"task": subject.task, "shape": subject.shape, "device": subject.device}
    before = {"before_ms": winner.time_ms, "before_speedup": winner.speedup}
    own = {"backend": subject.backend, "config": winner.config, "oracle": winner.oracle}
    return about | own | asdict(finding) | before


def _show(winners: Sequence[ReleasedWinner], findings: Sequence[Verification]) -> None:
    def figures(time_ms: float | None, speedup: float | None) -> str:
        return f"{time_text(time_ms)} ({gain_text(speedup)})" if speedup else "-"

    rows: list[list[Cell]] = []
    notes = []
    for released, finding in zip(winners, findings, strict=True):
        subject, winner = released.record.subject, released.record.winner
        about: list[Cell] = [plain(subject.task, "bold"), label_of(subject.shape), subject.where]
        then, now = (
            figures(winner.time_ms, winner.speedup),
            figures(finding.time_ms, finding.speedup),
        )
        rows.append([*about, then, now, state(finding.state)])
        said = filter(
            None, [finding.detail, winner.oracle.caveat * (finding.state is VerifyStatus.HOLDS)]
        )
        notes += [plain(f"{title_of(released)}: {each.rstrip('.')}.", "yellow") for each in said]
    show(table("~Task,~Shape,~Device,>Then,>Now,State", rows), *notes)
