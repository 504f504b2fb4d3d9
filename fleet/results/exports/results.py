"""A winner with the trials of its search, as T4 results or as a Kernel Tuner cache."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from fleet.control.tasks import task_at
from fleet.field.base import Field
from fleet.field.records import ReleasedWinner, TrialRecord
from fleet.results.exports.plain import date_of, entry_of
from fleet.results.exports.selection import Selection, in_knob_order
from tuner.core.config import Config, Value, key_of
from tuner.core.objective import TIME
from tuner.core.trial import Status, Trial
from tuner.interop.formats.results import NOT_TRIED
from tuner.task.task import Task

MAX_ENTRIES = 50_000
_FAILURES = {
    Status.STATIC_REJECT: ("constraints", "InvalidConfig"),
    Status.BUILD_ERROR: ("compile", "CompilationFailedConfig"),
    Status.BUILD_TIMEOUT: ("compile", "CompilationFailedConfig"),
    Status.CRASH: ("runtime", "RuntimeFailedConfig"),
    Status.TIMEOUT: ("timeout", "RuntimeFailedConfig"),
    Status.WRONG: ("correctness", "RuntimeFailedConfig"),
}

log = logging.getLogger(__name__)


def _records(
    field: Field, selection: Selection, released: ReleasedWinner, task: Task
) -> list[TrialRecord]:
    """A search's trials: the winner's, then the others from best to worst, then the failures."""
    subject, winner = released.subject, released.winner
    space = task.space(subject.backend, subject.shape)
    records = selection.trials_of(field, released)
    latest = {key_of(each.trial.config): each for each in records if each.trial.config in space}
    own = latest.pop(key_of(winner.config), None)
    if own is None or own.trial.rejection:  # The gate alone has timed it.
        figures = winner.figures | {TIME: winner.time_ms}
        trial = Trial(winner.config, figures=figures, objective=winner.objective)
        own = TrialRecord("", subject.key, "", "", released.record.at, trial)
    rest = sorted(latest.values(), key=lambda record: record.trial.cost or math.inf)
    return [
        replace(each, trial=replace(each.trial, config=in_knob_order(each.trial.config, released)))
        for each in [own, *rest]
    ]


def _figures(trial: Trial) -> dict[str, float]:
    """A trial's figures, with the time corrected for drift so that trials are comparable."""
    others = {name: value for name, value in trial.figures.items() if name != TIME}
    return {"time": trial.figures[TIME] / trial.drift} | others


def _objective(released: ReleasedWinner) -> str:
    return "time" if released.winner.figure == TIME else released.winner.figure


def _costs_ms(trial: Trial) -> list[float]:
    return [1e3 * trial.rung_costs_s.get(rung, 0) for rung in ("static", "correctness", "timing")]


def as_t4(field: Field, selection: Selection) -> str:
    """T4 results. T4 cannot say "unchecked", so such a result is valid with `correctness` 0."""
    released, results = selection.only("a T4 file"), []
    task, oracle = task_at(field, released.subject.task, released.version), released.winner.oracle
    for record in _records(field, selection, released, task):
        trial = record.trial
        build_ms, check_ms, _ = _costs_ms(trial)
        invalidity, failure = _FAILURES.get(trial.status, ("correct", ""))
        figures = {"time": failure} if failure else _figures(trial)
        results.append(
            {
                "timestamp": date_of(record.at),
                "configuration": trial.config,
                "times": {"compilation_time": build_ms, "validation": check_ms},
                "invalidity": invalidity,
                "correctness": int(not (failure or oracle.caveat)),
                "oracle": oracle,
                "measurements": [
                    {"name": name, "value": value, "unit": "ms" if name == "time" else ""}
                    for name, value in figures.items()
                ],
                "objectives": [_objective(released)],
            }
        )
    metadata = {"timeunit": "milliseconds", "winner": entry_of(released)}
    head = {"schema_version": "1.0.0", "metadata": metadata}
    return json.dumps(head | {"results": results}, indent=1) + "\n"


def as_kernel_tuner(field: Field, selection: Selection) -> str:
    """A Kernel Tuner cache. It lists every combination of values, or it cannot be replayed."""
    released = selection.only("a Kernel Tuner cache")
    subject = released.subject
    task = task_at(field, subject.task, released.version)
    trials = [record.trial for record in _records(field, selection, released, task)]
    menus = task.knobs(subject.backend)
    if math.prod(map(len, menus.values())) <= MAX_ENTRIES:
        knobs = {name: list(values) for name, values in menus.items()}
    else:
        knobs = _reduced_knobs({name: values[0] for name, values in menus.items()}, trials)
    entries = {
        _key(config): config | _entry(trial)
        for trial in trials
        for config in _completions(trial, knobs)
    }
    if left_out := sum(not any(_completions(trial, knobs)) for trial in trials):
        log.warning("The space is too large for a cache, so %d trials are left out.", left_out)
    untried = _entry(None)
    cache = {_key(c): entries.get(_key(c)) or c | untried for c in _combinations(knobs)}
    head = {
        "device_name": subject.device,
        "kernel_name": task.spec.kernel[subject.backend].function or subject.task,
        "problem_size": [size for size in subject.shape.values() if isinstance(size, int)][:3]
        or [1],
        "tune_params_keys": list(knobs),
        "tune_params": knobs,
        "objective": _objective(released),
        "winner": entry_of(released),
    }
    lines = ",\n".join(json.dumps({key: entry})[1:-1] for key, entry in cache.items())
    # Kernel Tuner treats a file with any other ending as truncated.
    return f'{json.dumps(head)[:-1]},\n"cache": {{\n{lines}}}\n}}'


def _reduced_knobs(firsts: Config, trials: Sequence[Trial]) -> dict[str, list[Value]]:
    """The values of the winner, and of as many of the next best as there is room for."""
    knobs = {name: [value] for name, value in (firsts | trials[0].config).items()}
    for config in (trial.config for trial in trials):
        wider = {
            name: values if config.get(name, values[0]) in values else [*values, config[name]]
            for name, values in knobs.items()
        }
        if math.prod(map(len, wider.values())) <= MAX_ENTRIES:
            knobs = wider
    return {
        name: sorted(values, key=lambda v: (isinstance(v, str), v))
        for name, values in knobs.items()
    }


def _combinations(knobs: dict[str, list[Value]]) -> Iterator[Config]:
    return (dict(zip(knobs, values, strict=True)) for values in product(*knobs.values()))


def _completions(trial: Trial, knobs: dict[str, list[Value]]) -> Iterator[Config]:
    """The trial's config with every value of each inactive knob."""
    fitting = {
        name: [v for v in values if key_of(v) == key_of(trial.config.get(name, v))]
        for name, values in knobs.items()
    }
    return _combinations(fitting)


def _key(config: Config) -> str:
    return ",".join(map(str, config.values()))


def _entry(trial: Trial | None) -> dict[str, Any]:
    names = "compile_time", "verification_time", "benchmark_time"
    costs = dict(zip(names, _costs_ms(trial) if trial else [0, 0, 0], strict=True))
    if trial is None:
        return {"time": "InvalidConfig", "__error__": "InvalidConfig", NOT_TRIED: True} | costs
    if trial.rejection:
        return dict.fromkeys(["time", "__error__"], _FAILURES[trial.status][1]) | costs
    return _figures(trial) | costs
