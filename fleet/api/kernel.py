"""`tuner.tune`: makes a task from a kernel's source and a program's arrays, and tunes it."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, overload

from fleet.api import tune as engine
from fleet.api.background import Post, run_in_background
from fleet.api.options import KEYWORDS, SearchOptions, check_seconds, timing_table
from fleet.core.errors import BoxTaken, FieldError
from fleet.field import open_field
from fleet.field.records import Fault, Progress, WinnerRecord
from fleet.results.report import ProgressLines, Report
from fleet.results.workload_watch import WorkloadLines, WorkloadWatch
from tuner.api.function_task import FunctionDefinition
from tuner.api.kernel_task import Arguments, Expected, KernelDefinition, calls_of
from tuner.api.knobs import Knobs, plain_mapping
from tuner.core.config import Config, Shape, Value, flags_of
from tuner.core.errors import DeviceError, InputError, TuningError
from tuner.core.trial import Oracle, Trial
from tuner.strategies.base import Strategy
from tuner.strategies.registry import using_class
from tuner.task.task import Task

# A shape whose time has run out still gets its baseline checked and timed.
MIN_TIME_S = 1e-3


class TritonKernel(Protocol):
    arg_names: list[str]


Kernel = str | os.PathLike[str] | Callable[..., Any] | TritonKernel
Grid = Sequence[str | int] | Callable[[Any], Sequence[int]]


@dataclass(frozen=True)
class TunedTrial:
    """One config that was tried. Unless its `status` is "ok", `detail` says why it has no time."""

    config: Config
    status: str
    time_ms: float | None
    detail: str
    strategy: str


@dataclass(frozen=True)
class TuningProgress:
    """The state of one shape's search. `best` is the fastest trial, before the gate checks it."""

    shape: Shape
    tried: int
    total: int
    failed: int
    best: TunedTrial | None
    done: bool


@dataclass(frozen=True)
class Tuned:
    """The winner for one shape.

    If `verdict` is "tied", no gain was proven and the config is the baseline. `oracle` is
    "baseline" if `expected` was not given: the config then only matches the baseline's output.
    `trials` has the latest attempt at each config, oldest first, and `new_trials` counts those
    that did not come from the cache.
    """

    config: Config
    time_ms: float
    speedup: float
    verdict: str
    oracle: str
    device: str
    shape: Shape
    new_trials: int
    trials: Sequence[TunedTrial] = field(default=(), repr=False, compare=False)

    @property
    def flags(self) -> list[str]:
        """The config as compiler flags."""
        return flags_of(self.config)


@overload
def tune(
    source: Kernel,
    args: Arguments,
    knobs: Knobs,
    *,
    expected: Expected | Callable[..., Any] | None = ...,
    rules: Iterable[str] = ...,
    baseline: Mapping[str, Value] | None = ...,
    tolerance: float | None = ...,
    roles: Mapping[str, str] | None = ...,
    entry: str | None = ...,
    flags: Sequence[str] | None = ...,
    grid: Grid | None = ...,
    block: Sequence[str | int] | None = ...,
    name: str | None = ...,
    budget: int | None = ...,
    time_s: float | None = ...,
    strategy: str | type[Strategy] | None = ...,
    seed: int | None = ...,
    device: str | None = ...,
    timing: Iterable[str] = ...,
    retry: Sequence[str] = ...,
    quiet: bool = ...,
    settings: Mapping[str, Value] | None = ...,
    progress: Callable[[TuningProgress], object] | None = ...,
    atol: float | None = ...,
    constant: bool | list[str] = ...,
) -> Tuned: ...


@overload
def tune(
    source: Kernel,
    args: Callable[..., Arguments],
    knobs: Knobs,
    *,
    shapes: Iterable[Mapping[str, int]],
    **options: Any,
) -> list[Tuned]: ...


def tune(  # type: ignore[misc]
    source: Kernel,
    args: Arguments | Callable[..., Arguments],
    knobs: Knobs,
    *,
    expected: Expected | Callable[..., Any] | None = None,
    rules: Iterable[str] = (),
    baseline: Mapping[str, Value] | None = None,
    tolerance: float | None = None,
    roles: Mapping[str, str] | None = None,
    entry: str | None = None,
    flags: Sequence[str] | None = None,
    grid: Grid | None = None,
    block: Sequence[str | int] | None = None,
    name: str | None = None,
    budget: int | None = None,
    time_s: float | None = None,
    strategy: str | type[Strategy] | None = None,
    seed: int | None = None,
    device: str | None = None,
    timing: Iterable[str] = (),
    retry: Sequence[str] = (),
    quiet: bool = False,
    settings: Mapping[str, Value] | None = None,
    progress: Callable[[TuningProgress], object] | None = None,
    shapes: Iterable[Mapping[str, int]] | None = None,
    atol: float | None = None,
    constant: bool | list[str] = False,
) -> Tuned | list[Tuned]:
    """Finds the fastest correct config of a kernel.

    That is C, CUDA, HIP or OpenCL, as text or a path; or a Python function or a Triton kernel.
    `args` are arrays, tensors and numbers, in call order or by name. None of them is changed.
    `expected` has the correct values of each output, or is a function of the arguments that returns
    them. With `shapes`, `args` is a function of a shape's variables, and the result is a list.

    Raises `InputError` for a bad argument, and `TuningError` if there is no winner.
    """
    timings = timing_table([timing] if isinstance(timing, str) else timing, KEYWORDS.timing)
    checks = {"tolerance": tolerance, "atol": atol, "constant": constant}
    keys = {"name": name or None, **checks, "timing": timings}
    kernel: KernelDefinition | FunctionDefinition
    if isinstance(source, str | os.PathLike):
        launch: dict[str, Any] = {"flags": flags, "grid": grid, "block": block}
        kernel = KernelDefinition(source, entry, knobs, rules, baseline, roles, launch, keys)
    elif entry or flags or block:
        raise InputError("tune: entry, flags and block are not for a Python kernel. Remove them.")
    else:
        kernel = FunctionDefinition(source, knobs, rules, baseline, roles, grid, keys)
    calls = calls_of(args, shapes)
    settings = plain_mapping(settings, KEYWORDS.settings, '{"offspring": 32}')
    options = SearchOptions(budget, None, None, seed, settings, KEYWORDS, retry=retry)
    limit_s = None if time_s is None else check_seconds(time_s, KEYWORDS.time)
    started, results = time.monotonic(), list[Tuned]()
    for shape, arguments in calls:
        if limit_s:
            share_s = (limit_s - (time.monotonic() - started)) / (len(calls) - len(results))
            options = replace(options, time_s=max(round(share_s, 2), MIN_TIME_S))
        task = kernel.task(shape, arguments(), expected)
        selector = device
        if device is None and isinstance(kernel, FunctionDefinition):
            selector = kernel.selector
        work = partial(run_tasks, [task], options, strategy, selector, progress)
        report = run_in_background(work, partial(print_line, quiet))
        results += results_of(report, quiet, "Give `expected`.")[task.name]
    return results[0] if shapes is None else results


def run_tasks(
    tasks: Sequence[Task],
    options: SearchOptions,
    strategy: str | type[Strategy] | None,
    selector: str | None,
    callback: Callable[[TuningProgress], object] | None,
    stop: threading.Event,
    post: Post,
    beside: bool = False,
) -> Report:
    if callback is not None and not callable(callback):
        raise InputError(f"progress: should be a function, not {callback!r:.60}.")
    last = None

    def on_progress(log_line: Callable[[Progress], None], search: Progress) -> None:
        nonlocal last
        log_line(search)
        best = _trial(search.best) if search.best else None
        counts = search.tried, search.total, search.failed
        now = TuningProgress(dict(search.subject.shape), *counts, best, search.stopped)
        if callback is not None and now != last:
            post(partial(callback, last := now))

    selector = None if selector is None else str(selector)
    with using_class(strategy, KEYWORDS.strategy) as name:
        runs = replace(options, strategy=name).for_tasks(tasks)
        url = os.environ.get("FLEET_URL")
        try:
            with _progress_lines(tasks, url) as log_line:
                report = engine.tune(
                    runs, stop, partial(on_progress, log_line), selector, url, KEYWORDS, beside
                )
        except (BoxTaken, DeviceError, FieldError, OSError) as error:
            raise TuningError(str(error)) from error
    engine.log_advice(report, KEYWORDS)
    return report


@contextmanager
def _progress_lines(tasks: Sequence[Task], url: str | None) -> Iterator[Callable[[Progress], None]]:
    if sum(len(task.spec.shapes) for task in tasks) == 1:
        yield ProgressLines()
        return
    with closing(open_field(url)) as field:
        yield WorkloadWatch(field, WorkloadLines())


def results_of(report: Report, quiet: bool, unchecked_remedy: str) -> dict[str, list[Tuned]]:
    """Each task's winners, in the order of its shapes. Raises if a shape has none."""
    if report.exit_status:
        bad_input = any(failure.fault is Fault.INPUT for failure in report.failures)
        cause = " ".join(failure.detail for failure in report.failures)
        if not cause and any(search.contended for search in report.searches):
            cause = f"the device was too busy to time. Try again later, or add {KEYWORDS.admit}."
        if not cause and report.winners:
            cause = f"{report.without_winner} shapes have no winner yet. Call again to go on."
        raise (InputError if bad_input else TuningError)(cause or "no config became a winner.")
    for group in report.census:
        print_line(quiet, f"{group.count} rejected, {group.status}: {group.samples[0].detail}")
    for oracle in {Oracle(str(view.record.winner.oracle)) for view in report.winners}:
        if oracle.caveat:
            print_line(quiet, f"The winner may be wrong: {oracle.caveat}. {unchecked_remedy}")
    results: dict[str, list[Tuned]] = {}
    for view in report.winners:
        results.setdefault(view.record.subject.task, []).append(_tuned(view.record, report))
    return results


def _tuned(record: WinnerRecord, report: Report) -> Tuned:
    subject, winner = record.subject, record.winner
    return Tuned(
        config=winner.config,
        time_ms=winner.time_ms,
        speedup=winner.speedup,
        verdict=winner.verdict.value,
        oracle=Oracle(str(winner.oracle)).value,
        device=subject.device,
        shape=subject.shape,
        new_trials=report.new_by_search.get(subject.key, 0),
        trials=list(map(_trial, report.trials.get(subject.key, ()))),
    )


def _trial(trial: Trial) -> TunedTrial:
    detail = trial.rejection.detail if trial.rejection else ""
    return TunedTrial(dict(trial.config), trial.status.value, trial.time_ms, detail, trial.strategy)


def print_line(quiet: bool, line: str) -> None:
    """Looks up `sys.stderr` for each line, since a notebook may replace it at any time."""
    if not quiet:
        print(line, file=sys.stderr)
