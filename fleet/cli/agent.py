"""`fleet agent`, on a real device or on a recording."""

import logging
import random
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from fleet.cli.tune import search_options
from fleet.core.errors import FieldAway
from fleet.core.status_line import STATUS_LINE
from fleet.core.text import counted, gain_text, sentence, value_text
from fleet.field import open_field, title_of
from fleet.terminal import options as o
from fleet.terminal.logs import log_as_agent
from fleet.terminal.output import stop_on_signals
from tuner.core.config import label_of
from tuner.core.errors import InputError

if TYPE_CHECKING:
    from fleet.agent.agent import Agent
    from fleet.agent.replayed import Replayable
    from fleet.api.options import SearchOptions
    from fleet.field.base import Field
    from fleet.field.records import Submission
    from tuner.backends.base import Device

RETRY_AFTER_S = 1.0, 3.0  # A range, so that a whole fleet does not connect at once.

_MODEL_NAME = re.compile(
    r"gfx\d|sm_\d|[rg]tx|(?<![a-z])((mi|g[bh]|[ahbvlw])\d{2}|m\d\W?(max|pro))", re.I
)
_GPU_NAME = re.compile(rf"{_MODEL_NAME.pattern}|gpu|cuda|rocm|nvidia|radeon", re.I)

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def agent(
    box: Annotated[str, Option(metavar="NAME", help="Your name for this box.")],
    device: o.Device = None,
    until_idle: Annotated[
        bool, Option("--until-idle", help="Exit when no work is left, instead of waiting.")
    ] = False,
    wait_for_field: Annotated[
        bool,
        Option("--wait-for-field", help="If Redis is away at the start, wait instead of exiting."),
    ] = False,
    replay: Annotated[
        str | None,
        Option(metavar="RECORDING", help="Play this recording or sweep, and submit its task."),
    ] = None,
    speed: Annotated[
        float | None, Option(metavar="X", help="Replay X times as fast as recorded.")
    ] = None,
    budget: Annotated[
        int | None,
        Option(min=1, max=o.MAX_BUDGET, metavar="N", help="Configs for each device of the replay."),
    ] = None,
    workload: o.Workload = None,
    total: o.Total = None,
    strategy: o.Strategy = None,
    settings: o.Set = None,
    seed: Annotated[
        int | None, Option(min=0, max=o.MAX_SEED, metavar="S", help="Seeds the replay's strategy.")
    ] = None,
    url: o.FieldUrl = None,
    log: o.Log = None,
) -> None:
    """Hold a box, and search on it for every task in the field."""
    o.check_box_name(box)
    log_as_agent(box)
    given = replace(search_options(budget, None, strategy, seed, settings), total=total)
    if replay is None:
        if given.any_given or speed is not None or workload is not None:
            raise typer.BadParameter(
                "--speed, --budget, --workload, --total, --strategy, --set and --seed go with "
                "--replay. For a real device, give all but the first to `fleet submit`."
            )
        work = partial(run_agent, box, _routes(box, device), until_idle, url)
        raise typer.Exit(_run(work, wait_for_field))
    if device is not None:
        raise typer.BadParameter("--replay is the device. Leave out --device.")
    if speed is not None and not speed > 0:
        raise InputError(f"--speed: {speed:g} should be above 0, such as 10.")
    from fleet.api.simulate import read_kernels

    (kernel,), _ = read_kernels([replay], workload=workload)
    work = partial(run_replay, box, kernel, speed or 1, given, until_idle, url)
    raise typer.Exit(_run(work, wait_for_field))


def _run(work: Callable[[threading.Event], int], wait_for_field: bool) -> int:
    """Once an agent has started, it outlasts an absent field by itself."""
    said = ""
    # It may wait or be idle for days, and its log has its progress.
    with stop_on_signals() as stop, STATUS_LINE.hidden():
        while not stop.is_set():
            try:
                return work(stop)
            except FieldAway as error:
                if not wait_for_field:
                    raise
                if said != (said := sentence(str(error))):
                    log.warning("%s Waiting for it.", said)
            stop.wait(random.uniform(*RETRY_AFTER_S))
    return 0


def _routes(box: str, selector: str | None) -> Sequence["Device"]:
    from tuner.backends.c.compiler import find_compiler
    from tuner.backends.devices import routes_for_box

    routes = routes_for_box(box, selector)
    if routes[0].backend == "c":
        find_compiler()
    return routes


def run_agent(
    box: str, routes: Sequence["Device"], until_idle: bool, url: str | None, stop: threading.Event
) -> int:
    from fleet.agent.agent import Agent
    from fleet.agent.hardware import LocalHardware
    from tuner.backends.devices import is_named

    device = routes[0]
    with (
        closing(open_field(url)) as field,
        closing(LocalHardware(routes, box, f"{field.identity} {field.name}")) as hardware,
        closing(Agent(field, box, hardware, stop)) as agent,
    ):
        where = title_of(field)
        log.info("Box %r took %s (%s) on %s.", box, device.selector, device.name, where)
        names_another = (_GPU_NAME if device.on_host else _MODEL_NAME).search(box)
        if names_another and not is_named(device, box):
            like = "a GPU" if device.on_host else "another GPU"
            log.warning("%r sounds like %s, but results will be %s's.", box, like, device.name)
        return _serve(agent, field, until_idle, stop)


def run_replay(
    box: str,
    kernel: "Replayable",
    speed: float,
    given: "SearchOptions",
    until_idle: bool,
    url: str | None,
    stop: threading.Event,
) -> int:
    """Replays a recording. If its task is already running, only the given options change."""
    from fleet.agent.agent import Agent
    from fleet.agent.replayed import ReplayedHardware, lock_replay, submit_recorded, submitted
    from fleet.api.options import check_total
    from fleet.field.records import RunState
    from tuner.interop.sweep_replay import SweptKernel

    with (
        closing(open_field(url)) as field,
        closing(lock_replay(kernel, box, field.name)) as lock,
        closing(Agent(field, box, ReplayedHardware(kernel, lock.id, speed), stop)) as agent,
    ):
        run = submitted(field, kernel)
        if run and run.order is RunState.CANCELLED:
            log.warning(
                "%s was cancelled. This replay submits it again, for every agent.", run.name
            )
        # A sweep may bring shapes and knob values that the task lacks.
        swept = kernel if isinstance(kernel, SweptKernel) else None
        if run is None or run.order is RunState.CANCELLED or given.any_given or swept:
            terms = given.for_run(run) if run else given.for_task()
            if not (run and run.calls) or (swept and swept.workload):
                check_total(terms, len(kernel.shapes_with_calls))
            run = submit_recorded(field, kernel, terms)
        log.info(
            "Box %r replays %s at %gx on %s: task %r, up to %s.",
            *(box, kernel.recording.device, speed, title_of(field)),
            *(run.name, counted(run.total or run.budget, "config")),
        )
        return _serve(agent, field, until_idle, stop)


def _shares_total(submission: "Submission") -> bool:
    return bool(submission.total and (submission.workload or len(submission.shapes) > 1))


def _serve(agent: "Agent", field: "Field", until_idle: bool, stop: threading.Event) -> int:
    from fleet.field.records import Progress, RunState
    from fleet.results.report import ProgressLines
    from fleet.results.tables import abridged, suggested_ban_text
    from fleet.results.workload_watch import WorkloadLines, WorkloadWatch
    from fleet.terminal.progress import best_so_far

    search_lines, workload_lines = ProgressLines(), WorkloadWatch(field, WorkloadLines())
    last_errors: dict[str, str] = {}

    def on_progress(progress: Progress) -> None:
        subject = progress.subject
        # Where shapes share a total, one shape's count is not progress.
        if any(each.name == subject.task and _shares_total(each) for each in agent.submissions):
            workload_lines(progress)
        else:
            search_lines(progress)
        where = f"{subject.task} {label_of(subject.shape)}".strip()
        if progress.failure:
            if last_errors.get(where) != progress.failure.detail:
                log.error("%s: %s", where, progress.failure.detail)
            last_errors[where] = progress.failure.detail
        elif progress.ending:
            last_errors.pop(where, None)
            if won := agent.winner_of(subject):
                figures = f"{value_text(won)}, {gain_text(won.speedup)}, {won.verdict}"
                facts = {"task": subject.task, "shape": subject.shape, "winner": won.config}
                config = label_of(won.config)
                log.info("%s: winner %s: %s", where, config, figures, extra={"facts": facts})
            for hint in progress.hints:
                log.info("%s", suggested_ban_text(subject, hint))

    agent.run(until_idle, on_progress)
    searches = agent.results.values()
    if stop.is_set():
        for line in abridged(filter(None, map(best_so_far, searches)), "shapes."):
            log.info("%s", line)
        return 0
    for each in agent.submissions:
        if each.order is RunState.PAUSED:
            log.info("%s is paused, and was left as it is.", each.name)
    return int(bool(searches) and all(search.failure or not search.best for search in searches))
