"""`fleet tune`: see one submission through on one device, whoever holds that device."""

import logging
import socket
import threading
from collections.abc import Callable
from contextlib import closing

from fleet.agent.agent import Agent
from fleet.agent.device_lock import DeviceTaken
from fleet.errors import BoxTaken
from fleet.field.base import Field
from fleet.field.codec import fetch, fetch_all
from fleet.field.records import Progress, Submission
from fleet.report import Report, report_of
from fleet.tasks import Terms, submit
from tuner.backends.base import Device
from tuner.config import key_of
from tuner.errors import InputError
from tuner.task.task import Task

WATCH_S = 0.3

log = logging.getLogger(__name__)


def require_kernel(task: Task, device: Device) -> None:
    if device.backend not in task.spec.kernel:
        raise InputError(
            f"{task.place}: there is no [kernel.{device.backend}], which {device.selector} needs. "
            "Add one."
        )


def box_name(device: Device) -> str:
    """The host's name; with the device's where several may be tuned side by side."""
    host = socket.gethostname()
    return host if device.selector == "cpu" else f"{host}/{device.selector}"


def tune(
    field: Field,
    task: Task,
    terms: Terms,
    device: Device,
    stop: threading.Event,
    on_progress: Callable[[Progress], None],
) -> Report:
    submission = submit(field, task, terms)
    searches: list[Progress] = []
    holder = None
    while not stop.is_set():
        try:
            agent = Agent(field, box_name(device), device, stop, only=submission)
        except DeviceTaken as taken:
            occupant = taken.occupant
            if occupant.serves not in ("", field.name):
                raise BoxTaken(f"{taken} It serves another field, {occupant.serves}.") from None
            if occupant != holder:
                plan = "watching it tune" if occupant.serves else "waiting for it to finish"
                log.info("Box %r holds %s; %s.", occupant.box, occupant.selector, plan)
                holder = occupant
            searches = _watch(field, submission, device, on_progress) if occupant.serves else []
            if sum(search.stopped for search in searches) == len(submission.shapes):
                break
            stop.wait(WATCH_S)
            continue
        with closing(agent):
            agent.run(until_idle=True, on_progress=on_progress)
        searches = list(agent.results.values())
        break
    return report_of(field, task, searches)


def _watch(
    field: Field, submission: Submission, device: Device, on_progress: Callable[[Progress], None]
) -> list[Progress]:
    current = fetch(field, Submission, submission.name)
    if current is None or (current.version, current.shapes) != (
        submission.version,
        submission.shapes,
    ):
        raise BoxTaken(
            f"another version of {submission.name!r} was submitted meanwhile, and the agent that "
            f"holds {device.selector} works on that. Run this command again."
        )
    searches = {
        key_of(progress.subject.shape): progress
        for progress in fetch_all(field, Progress)
        if progress.run == current.run and progress.subject.device == device.name
    }
    for progress in searches.values():
        on_progress(progress)
    return list(searches.values())
