"""Makes a task's dispatch for each device, from a sweep or from the field."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fleet.agent.agent import Agent
from fleet.agent.device_lock import DeviceTaken, box_name
from fleet.agent.hardware import LocalHardware
from fleet.api.verify import local_devices
from fleet.control.dispatches import (
    STRATEGY,
    answer_to,
    live_bans,
    post,
    request_for,
    tuned_searches,
)
from fleet.control.reader import FieldReader
from fleet.control.releases import release_named
from fleet.control.tasks import task_at
from fleet.core.text import counted
from fleet.field.base import Field
from fleet.field.records import (
    Ban,
    DispatchFailure,
    DispatchRecord,
    DispatchRequest,
    DispatchTarget,
    Progress,
)
from fleet.results.exports.dispatch.summary import Missing
from fleet.results.exports.selection import WinnerFilter
from tuner.backends.base import Device
from tuner.core.backends import RECORDED
from tuner.core.config import Shape, key_of, label_of
from tuner.core.errors import Halted, InputError, TuningError, suggestion
from tuner.interop.dispatch.conditions import variant_of
from tuner.interop.dispatch.constraints import constraints_of
from tuner.interop.dispatch.fit import MIN_SHAPES, learn, scores_of
from tuner.interop.dispatch.rule import Chooser, Goal
from tuner.interop.dispatch.table import table_of_sweep
from tuner.interop.formats.sweep import Sweep, read_sweep
from tuner.interop.sweep_replay import NAME, Workload, read_swept_workload
from tuner.task.file import load_tasks

POLL_S = 0.2
# An agent that takes requests is at work within a few ticks.
PATIENCE_S = 8.0
LOG_EVERY_S = 15.0
_NOUNS = "cell", "config"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dispatches:
    records: list[DispatchRecord] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)


def of_sweeps(
    paths: Sequence[str], workload: str | None, goal: Goal, device: str | None
) -> Dispatches:
    sweeps = list(map(read_sweep, dict.fromkeys(paths)))
    for sweep in sweeps[1:]:
        if (sweep.variables, set(sweep.knobs)) != (sweeps[0].variables, set(sweeps[0].knobs)):
            raise InputError(
                f"{sweep.path}: its columns are not those of {sweeps[0].path}, in the same order. "
                "A dispatch is of one task: give them the same columns, or dispatch them apart."
            )
        if [each.device for each in sweeps].count(sweep.device) > 1:
            raise InputError(f"{sweep.path}: another file is of {sweep.device} too. Rename one.")
    targets = {DispatchTarget(NAME, each.device, RECORDED, 0): each for each in sweeps}
    sweeps = [targets[each] for each in _named(list(targets), device)]
    calls = read_swept_workload(workload, sweeps) if workload else ()
    return Dispatches([_of_sweep(each, calls, goal) for each in sweeps])


def _of_sweep(sweep: Sweep, workload: Workload, goal: Goal) -> DispatchRecord:
    whole = table_of_sweep(sweep, workload)
    table, dead = whole.rows(np.isfinite(whole.best)), np.flatnonzero(np.isinf(whole.best))
    if len(table.sizes) < MIN_SHAPES:
        raise InputError(f"{sweep.path}: {_too_few(len(table.sizes))} Add rows for more shapes.")
    try:
        rule = learn(table, goal)
    except TuningError as error:
        raise TuningError(f"{sweep.path}: {error}") from None
    scores, notes = scores_of(rule, table), []
    if len(dead):
        failed = whole.sizes[dead].tolist()
        rule = replace(rule, variants=[replace(v, failed=v.failed + failed) for v in rule.variants])
        notes.append(
            f"No config works at {counted(len(dead), 'shape')}, such as {whole.label(dead[0])}, "
            "so there is no legal answer there. Measure other configs, or remove those rows."
        )
    target = DispatchTarget(NAME, sweep.device, RECORDED, 0)
    return DispatchRecord(target, goal, rule, scores, notes=notes, at=time.time())


def task_names(field: Field, words: Sequence[str]) -> list[str]:
    """Each word is a task's name, or else its file or folder, or a folder from `fleet capture`."""
    known, names = FieldReader(field).submissions(), list[str]()
    for word in words:
        is_path = word not in known and Path(word).exists()
        names += [task.name for task in load_tasks([word])] if is_path else [word]
    return list(dict.fromkeys(names))


def of_release(
    field: Field, names: Sequence[str], version: str, device: str | None, backend: str | None
) -> Dispatches:
    release = release_named(field, version)
    records = {each.target: each for each in release.dispatches if each.target.task in names}
    for name in sorted(set(names) - {each.task for each in records}):
        raise InputError(
            f"release {release.version} has no dispatch of {name!r}. Make one with `fleet "
            "dispatch`, and then a new release."
        )
    found = [records[each] for each in _able(_named(list(records), device), backend)]
    for record in found:
        _warn_of_later_bans(field, record)
    return Dispatches(found)


def _warn_of_later_bans(field: Field, record: DispatchRecord) -> None:
    target, rule = record.target, record.rule
    task = task_at(field, target.task, record.version)
    spare = {name: values[0] for name, values in task.knobs(target.backend).items()}
    for ban in live_bans(FieldReader(field).records(Ban), target, task):
        bans = [(ban.where, ban.shape or {})]
        constraints = constraints_of(task, target.backend, {}, bans, rule.values)
        for each in rule.variants:
            if not set(variant_of(each.config, spare, constraints).forbid) <= set(each.forbid):
                log.warning(
                    "%s: the release has %s, and does not obey the later ban %r. Dispatch again, "
                    "and make a new release.",
                    target.title,
                    label_of(each.config),
                    ban.where,
                )


def of_tasks(
    field: Field,
    names: Sequence[str],
    goal: Goal,
    device: str | None,
    backend: str | None,
    stop: threading.Event,
) -> Dispatches:
    """Has the agents make each device's dispatch, and helps where the device is here.

    With a `backend`, it is only for the one device that has that. Raises `Halted`.
    """
    reader, found, requests = FieldReader(field), Dispatches(), list[DispatchRequest]()
    submissions = {name: reader.submissions(name)[name] for name in names}
    searches = {k: own for name in names for k, own in tuned_searches(reader, name).items()}
    tune = "Tune it on more shapes first: fleet tune TASK --workload FILE"
    for name in sorted(set(names) - {target.task for target in searches}):
        found.missing.append(Missing(name, None, f"{_too_few(0)} {tune}"))
    for target in _able(_named(list(searches), device), backend) if searches else []:
        if len(timed := [each for each in searches[target] if each.best]) < MIN_SHAPES:
            why = f"{_too_few(len(timed))} {tune}"
            found.missing.append(Missing(target.task, target.where, why))
        else:
            requests.append(request_for(reader, submissions[target.task], target, timed, goal))
    if not requests:
        raise InputError(str(found.missing[0]))
    answers = _Waiter(field, stop).answers(requests)
    for target, answer in zip((each.target for each in requests), answers, strict=True):
        if isinstance(answer, str):
            found.missing.append(Missing(target.task, target.where, answer))
        else:
            notes = _notes_on(answer, searches[target], submissions[target.task].shapes)
            found.records.append(replace(answer, notes=[*answer.notes, *notes]))
    return found


def _able(targets: list[DispatchTarget], backend: str | None) -> list[DispatchTarget]:
    """For a file with the variants: the one target with such a backend. With none, all targets."""
    if backend is None:
        return targets
    own = [each for each in targets if each.backend == backend]
    if not own:
        have = ", ".join(sorted({each.backend for each in targets}))
        raise InputError(
            f"--to: such a file is for a {backend} kernel, and this one is {have}. "
            "Write a .py, .h or .json."
        )
    if len(own) > 1:
        raise InputError(
            f"--to: such a file is for one device, and there are {len(own)}: "
            f"{', '.join(each.where for each in own)}. Choose with --device."
        )
    return own


def _named(targets: list[DispatchTarget], device: str | None) -> list[DispatchTarget]:
    if device is None:
        return targets
    model = WinnerFilter(device=device).model
    named = [each for each in targets if each.where == device]
    if not (named := named or [each for each in targets if each.device == model]):
        remedy = suggestion(device, [each.where for each in targets])
        raise InputError(f"--device: nothing was measured on {device!r}. {remedy}")
    return named


def _too_few(count: int) -> str:
    have = "only 1 shape has" if count else "no shape has"
    return f"too few shapes: {have} a working config, and a rule needs at least {MIN_SHAPES}."


def _notes_on(
    record: DispatchRecord, searches: Sequence[Progress], submitted: Sequence[Shape]
) -> list[str]:
    """Warnings about the task's shapes that the rule has not learned from."""
    rule, notes = record.rule, []
    shapes = {key_of(each): each for each in [*submitted, *(s.subject.shape for s in searches)]}
    timed = {key_of(search.subject.shape) for search in searches if search.best}
    index = Chooser(rule).index
    sized = ((shape, rule.sizes_of(shape)) for shape in shapes.values())
    if none := [shape for shape, sizes in sized if -1 in sizes.values() or index(sizes) is None]:
        notes.append(
            f"No kept config is legal at {counted(len(none), 'shape')} of the task, such as "
            f"{label_of(none[0])}. Tune those, lift a ban, or raise --configs."
        )
    if untimed := [shape for key, shape in shapes.items() if key not in timed]:
        notes.append(
            f"No config has worked yet at {counted(len(untimed), 'shape')} of the task, such as "
            f"{label_of(untimed[0])}. `fleet status` shows why. Tune on, and dispatch again."
        )
    return notes


class _Waiter:
    """Posts requests, works on those for this machine's devices, and waits for the others."""

    def __init__(self, field: Field, stop: threading.Event) -> None:
        self._field, self._reader, self._stop = field, FieldReader(field), stop
        self._tried_here: set[str] = set()
        self._active_at: dict[str, float] = {}
        self._logged_at = -math.inf

    def answers(self, requests: Sequence[DispatchRequest]) -> list[DispatchRecord | str]:
        """Each request's dispatch, or why there is none."""
        found = {each.id: self._answer(each) for each in requests}
        pending = [each for each in requests if found[each.id] is None]
        for request in pending:
            self._log_earlier_failure(request)
            post(self._field, request)
        backends = {each.target.backend for each in pending} - {RECORDED}
        devices = local_devices(None, backends) if backends else []
        while pending:
            for request in pending:
                here = next(filter(request.target.is_on, devices), None)
                waits = here is not None and not self._work_here(request, here)
                if self._stop.is_set():
                    raise Halted
                found[request.id] = self._answer(request) or self._why_not(request, waits)
            if pending := [each for each in pending if found[each.id] is None]:
                self._stop.wait(POLL_S)
        return [found[each.id] or "" for each in requests]

    def _answer(self, request: DispatchRequest) -> DispatchRecord | str | None:
        answer = answer_to(self._field, request, self._reader.records(Ban))
        return answer.detail if isinstance(answer, DispatchFailure) else answer

    def _log_earlier_failure(self, request: DispatchRequest) -> None:
        name = request.target.task
        for earlier in self._reader.submissions(name)[name].dispatches:
            if earlier.inputs == request.inputs and isinstance(why := self._answer(earlier), str):
                log.info("Trying %s again. The last time, %s", request.target.where, why)

    def _work_here(self, request: DispatchRequest, device: Device) -> bool:
        """Returns false if another command has the device, and will soon let it go."""
        if request.id in self._tried_here or self._answer(request):
            return True
        try:
            hardware = LocalHardware([device], box := box_name(device))
        except DeviceTaken as taken:
            if not taken.occupant.serves:
                self._log(f"Box {taken.occupant.box!r} holds {device.selector}; waiting for it.")
            return bool(taken.occupant.serves)
        log.info("Measuring and checking %s on %s.", request.target.task, device.selector)
        only = list(self._reader.submissions(request.target.task).values())
        with (
            closing(hardware),
            closing(
                Agent(self._field, box, hardware, self._stop, only, for_dispatch=True)
            ) as agent,
        ):
            agent.run(True, lambda progress: None, time.monotonic() + PATIENCE_S)
        self._tried_here.add(request.id)
        return True

    def _why_not(self, request: DispatchRequest, waits: bool) -> str | None:
        """None while a box may still answer."""
        target, now = request.target, time.monotonic()
        submission = self._reader.submissions(target.task)[target.task]
        own = [each for each in submission.dispatches if each.target.id == target.id]
        if not any(each.inputs == request.inputs for each in own):
            return "the task was submitted or dispatched again meanwhile. Run this again."
        boxes = [b for b in self._reader.boxes() if b.device == target.device and b.state != "lost"]
        if request.id in self._tried_here and not boxes:
            return "this machine could not use its trials. Tune it again."
        if not (boxes or waits):
            return (
                "it is not here, and no agent of it is running. Its missing cells and checks wait "
                "for one: start `fleet agent` there, and run this again."
            )
        for box in (each for each in boxes if each.state != "idle"):
            self._active_at[request.id] = now
            doing = f"{box.state}: {box.detail}" if box.detail else box.state
            if box.strategy == STRATEGY and box.total:
                doing = f"at {box.tried + 1} of {counted(box.total, _NOUNS[box.state == 'gating'])}"
            self._log(f"Waiting for {target.where}. Box {box.box!r} is {doing}.")
        if waits or now - self._active_at.setdefault(request.id, now) < PATIENCE_S:
            return None
        return (
            f"box {boxes[0].box!r} does not take the work. It needs this release of Fleet, and the "
            f"backend, compiler and {target.cores} cores or units that the task was tuned with."
        )

    def _log(self, message: str) -> None:
        if time.monotonic() > self._logged_at + LOG_EVERY_S:
            log.info("%s", message)
            self._logged_at = time.monotonic()
