"""`tuner.tune_kernel`: takes Kernel Tuner's arguments, and returns its shape of results."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from numbers import Integral
from typing import Any

from fleet.api import DEFAULT_BUDGET, MAX_BUDGET
from fleet.api.background import run_in_background
from fleet.api.kernel import print_line, results_of, run_tasks
from fleet.api.kernel_tuner_cache import CacheFile
from fleet.api.options import KEYWORDS, SearchOptions, timing_table
from fleet.control.reader import FieldReader
from fleet.core.text import printable
from fleet.field import open_field
from fleet.results.exports.results import cache_entry
from fleet.results.report import Report
from tuner.api.kernel_task import ArrayFiles, task_from
from tuner.api.kernel_tuner.arguments import argument_keys
from tuner.api.kernel_tuner.formulas import PLACE, macros_of, rules_of, sizes_of
from tuner.api.kernel_tuner.metrics import (
    ONLY_TIME,
    Result,
    add_metrics,
    check_objective,
    metrics_of,
    refuse_unknown_keys,
)
from tuner.api.kernel_tuner.source import launch_of, read_kernel_source
from tuner.api.knobs import plain, plain_mapping
from tuner.core.config import Value, key_of
from tuner.core.errors import InputError, suggestion
from tuner.core.objective import TIME
from tuner.core.trial import Status, Trial
from tuner.measure.gaps import AS_INOUT, AS_SCRATCH
from tuner.strategies import registry
from tuner.task.check import check_task
from tuner.task.spec import BY_BASELINE, MAX_NAME
from tuner.task.task import Task

Size = int | str | Callable[..., Any] | Iterable[Any]

DEFAULT_FRACTION = 0.1
MAX_COUNTED = 10**6
_COSTS = tuple(
    f"{k}_time" for k in ("compile", "verification", "benchmark", "strategy", "framework")
)
_FIGURES = "time", "times", "timestamp", *_COSTS
# Kernel Tuner's strategies, with the nearest of Fleet's.
_STRATEGIES = {
    "brute_force": "exhaustive",
    "random_sample": "random",
    "genetic_algorithm": "evolve",
    "simulated_annealing": "anneal",
    **dict.fromkeys(["greedy_ils", "greedy_mls", "mls", "ordered_greedy_mls"], "greedy"),
    **dict.fromkeys(["basinhopping", "bayes_opt", "diff_evo", "dual_annealing"], registry.DEFAULT),
    **dict.fromkeys(["firefly_algorithm", "minimize", "pso", "skopt"], registry.DEFAULT),
}
_NAMES = replace(
    KEYWORDS, budget="strategy_options: max_fevals", time="strategy_options: time_limit"
)
_RESUMING = "Only what Fleet has measured with the same source and arrays is not measured again."
# For each argument that is not supported: the values that ask for nothing, and a remedy.
_UNSUPPORTED: dict[str, tuple[Sequence[object], str]] = {
    "platform": ([0], 'Name a device that `fleet devices` lists: device="opencl:1".'),
    "texmem_args": ([{}], "Pass the array as an argument."),
    "compiler": (["g++"], "Name the compiler in the variable CXX."),
    "log": ([], "Remove it."),
    "simulation_mode": ([False], "Replay the cache with `fleet simulate`."),
    "parallel": ([False], "Run `fleet agent` on each device."),
    "observers": ([[]], "Remove them."),
    "objectives": ([{}, {"time": False}], ONLY_TIME),
}


def tune_kernel(
    kernel_name: str,
    kernel_source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    problem_size: Size,
    arguments: Sequence[Any],
    tune_params: Mapping[str, Iterable[Value]],
    grid_div_x: Size | None = None,
    grid_div_y: Size | None = None,
    grid_div_z: Size | None = None,
    restrictions: Any = None,
    answer: Sequence[Any] | None = None,
    atol: float | None = None,
    verify: Callable[..., Any] | None = None,
    verbose: bool = False,
    lang: str | None = None,
    device: int | str = 0,
    *,
    smem_args: Mapping[str, Size] | None = None,
    cmem_args: Mapping[str, Any] | None = None,
    compiler_options: Sequence[str] | None = None,
    iterations: int | None = None,
    block_size_names: Sequence[str] | None = None,
    quiet: bool = False,
    strategy: str | None = None,
    strategy_options: Mapping[str, Any] | None = None,
    cache: str | os.PathLike[str] | None = None,
    metrics: Mapping[str, str | Callable[[Result], Any]] | None = None,
    defines: Mapping[str, Any] | None = None,
    objective: str | None = None,
    objective_higher_is_better: bool | None = None,
    seed: int | None = None,
    baseline: Mapping[str, Value] | None = None,
    constant: bool | Sequence[str] = False,
    timing: Iterable[str] = (),
    **unsupported: Any,
) -> tuple[list[Result], Result]:
    """Tunes a kernel that was written for Kernel Tuner, from that tuner's arguments.

    Returns a dict for each config that was tried, and one that describes the run, in which
    `best_config` is the gate's winner. `baseline`, `constant` and `timing` are as in `tuner.tune`,
    and the arguments are named arg0, arg1 and so on.

    Raises `InputError` for a bad or unsupported argument, and `TuningError` if there is no winner.
    """
    started = time.monotonic()
    _refuse_unsupported(unsupported)
    knobs, arrays = _knobs_of(tune_params), ArrayFiles()
    source = read_kernel_source(kernel_source, lang, compiler_options)
    launch = launch_of(problem_size, [grid_div_x, grid_div_y, grid_div_z], block_size_names, knobs)
    table = source.table(kernel_name, launch)
    table["macros"] = {**table["macros"], **macros_of(defines, knobs)}
    for key, given in ("cmem_args", cmem_args), ("smem_args", smem_args):
        if given and source.backend not in ("cuda", "hip"):
            raise InputError(f"{PLACE}: {key}: is only for CUDA and HIP. Remove it.")
    if smem_args:
        if not isinstance(smem_args, Mapping) or list(smem_args) != ["size"]:
            raise InputError(f'{PLACE}: smem_args: should be like {{"size": 1024}}.')
        table["shared"] = " * ".join(f"({n})" for n in sizes_of(smem_args["size"], knobs, "size"))
    rules, configs = rules_of(restrictions, knobs)
    figures = metrics_of(metrics, [*knobs, *_FIGURES])
    shown = partial(source.role_shown, kernel_name, knobs)
    keys = argument_keys(arguments, cmem_args or {}, answer, verify, plain(atol), arrays, shown)
    keys |= {
        "name": str(kernel_name)[:MAX_NAME],
        "shapes": [launch.shape],
        "knobs": knobs,
        "rules": rules,
        "configs": configs,
        "baseline": plain_mapping(baseline, f"{PLACE}: baseline", '{"block_size_x": 64}') or None,
        "timing": timing_table([timing] if isinstance(timing, str) else timing, KEYWORDS.timing),
        "kernel": {source.backend: table},
        "files": sorted(arrays.bundled),
    }
    if constant:
        keys["constant"] = True if isinstance(constant, bool) else [*keys["constant"], *constant]
    files = source.files | arrays.files()
    first = next(task_from(keys, files, PLACE).space(source.backend, launch.shape).first(1), None)
    if keys.get("reference") == BY_BASELINE and not baseline:
        keys["baseline"] = first
    check_task(task := task_from(keys, files, PLACE))
    if first:
        sample = _result_of(Trial(first, figures={TIME: 1.0}), 0, knobs)
        refuse_unknown_keys(sample, figures)
        check_objective(objective or "time", objective_higher_is_better, sample, figures, knobs)
    name, options = _search_of(task, strategy, strategy_options or {}, seed)
    size = "callable" if callable(problem_size) else _plain_size(problem_size)
    head = {"device_name": "", "kernel_name": kernel_name, "problem_size": size}
    head |= {"tune_params_keys": list(knobs), "tune_params": knobs, "objective": "time"}
    file = CacheFile(cache, head) if cache else None
    if file and (count := file.import_for(task)):
        print_line(quiet, f"The cache's {count} results steer the search. {_RESUMING}")
    if iterations is not None:
        print_line(
            quiet, "iterations has no effect: each config is timed until its time is steady."
        )

    work = partial(run_tasks, [task], options, name, _selector(device, source.backend), None)
    report = run_in_background(work, partial(print_line, quiet))
    try:
        (winner,) = results_of(report, quiet, "Give `answer`.")[task.name]
    except InputError as error:  # This call has no roles.
        text = str(error).replace(AS_SCRATCH, "make its answer None")
        raise InputError(text.replace(AS_INOUT, "Give `answer` or `verify`")) from None
    results = {key: _result_of(trial, at, knobs) for key, (trial, at) in _trials_of(report).items()}
    timed = (each for each in results.values() if "__reason__" not in each)
    for metric, failure in add_metrics(timed, figures).items():
        print_line(False, f"warning: metrics[{metric!r}] raised {failure!r}. Some results lack it.")
    best = results[key_of(winner.config)]
    if file and (why := file.add(results.values(), winner.device)):
        print_line(False, f"warning: {why}")
    if not quiet:
        columns = [*knobs, "time", *figures]
        for result in (each for each in results.values() if verbose or "__error__" not in each):
            print(_line_of(result, columns))
        print(f"\nBest config ({winner.verdict}, {winner.speedup:.2f}x the baseline):")
        print(_line_of(best, columns))
    totals = {f"total_{key}": sum(each[key] for each in results.values()) for key in _COSTS}
    overhead_ms = max(0.0, 1e3 * (time.monotonic() - started) - sum(totals.values()))
    return list(results.values()), {
        "device_name": winner.device,
        "compiler_options": compiler_options,
        "best_config": best,
        **{key: getattr(winner, key) for key in ("verdict", "speedup", "oracle", "new_trials")},
        **totals,
        "overhead_time": overhead_ms,
    }


def _refuse_unsupported(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name not in _UNSUPPORTED:
            known = tune_kernel.__annotations__.keys() - {"return", "unsupported"}
            raise InputError(
                f"{PLACE}: unknown argument {name!r}. {suggestion(name, sorted(known))}"
            )
        harmless, remedy = _UNSUPPORTED[name]
        if value is not None and value not in harmless:
            raise InputError(f"{PLACE}: {name} is not supported. {remedy}")


def _knobs_of(tune_params: Any) -> dict[str, list[Value]]:
    example = '{"block_size_x": [64, 256]}'
    knobs = {}
    for name, values in plain_mapping(tune_params, f"{PLACE}: tune_params", example).items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        listed = list(map(plain, values)) if is_list else []
        if not listed or not all(isinstance(each, Value) for each in listed):
            raise InputError(
                f"{PLACE}: tune_params[{name!r}]: should be a list of numbers or text, not "
                f"{values!r:.60}."
            )
        if name in _FIGURES:
            raise InputError(f"{PLACE}: tune_params: each result has a {name!r} too. Rename it.")
        knobs[name] = list({key_of(each): each for each in listed}.values())
    return knobs


def _plain_size(size: Any) -> Any:
    if isinstance(size, Iterable) and not isinstance(size, str):
        return ["callable" if callable(each) else plain(each) for each in size]
    return plain(size)


def _selector(device: Any, backend: str) -> str | None:
    if not isinstance(device, Integral):
        return str(device)
    return None if backend == "c" else f"{backend}:{device}"


def _search_of(
    task: Task, strategy: Any, given: Mapping[str, Any], seed: int | None
) -> tuple[str, SearchOptions]:
    """The strategy's name and the limits. As in Kernel Tuner, the default is the whole space."""
    given = plain_mapping(given, f"{PLACE}: strategy_options", '{"max_fevals": 100}')
    budget, time_s = given.pop("max_fevals", None), given.pop("time_limit", None)
    if strategy is None:
        strategy = "brute_force" if budget is None and time_s is None else registry.DEFAULT
    if not isinstance(strategy, str) or strategy not in (
        known := [*_STRATEGIES, *registry.names()]
    ):
        remedy = suggestion(strategy, known) if isinstance(strategy, str) else "Give a name."
        raise InputError(f"{PLACE}: strategy: {strategy!r:.60} is not supported. {remedy}")
    name = _STRATEGIES.get(strategy, strategy)
    if strategy == "random_sample":
        fraction = given.pop("fraction", DEFAULT_FRACTION)
        if not (isinstance(fraction, int | float) and 0 < fraction <= 1):
            raise InputError(f"{PLACE}: strategy_options: fraction should be above 0, and up to 1.")
        space = task.space(next(iter(task.spec.kernel)), task.spec.shapes[0])
        budget = budget or math.ceil(fraction * space.count_up_to(MAX_COUNTED))
    for key in given:
        raise InputError(
            f"{PLACE}: strategy_options: {key} is not supported. Keep only max_fevals and "
            "time_limit."
        )
    if budget is None:
        budget = MAX_BUDGET if name == "exhaustive" or time_s else DEFAULT_BUDGET
    return name, SearchOptions(budget, time_s, None, seed, names=_NAMES)


def _trials_of(report: Report) -> dict[str, tuple[Trial, float]]:
    """Each timed or rejected config's trial and date. The report's own trials lack their costs."""
    ((search, brief),), record = report.trials.items(), report.winners[0].record
    with closing(open_field(os.environ.get("FLEET_URL"))) as field:
        records = (r for r in FieldReader(field).log(search) if r.trial.status != Status.CONTENDED)
        latest = {key_of(each.trial.config): (each.trial, each.at) for each in records}
    trials = {key: latest[key] for each in brief if (key := key_of(each.config)) in latest}
    winner = record.winner
    if (key := key_of(winner.config)) not in trials or trials[key][0].rejection:
        trials[key] = Trial(winner.config, figures={TIME: winner.time_ms}), record.at  # The gate's.
    return trials


def _result_of(trial: Trial, at: float, knobs: Iterable[str]) -> Result:
    result = {name: trial.config[name] for name in knobs} | cache_entry(trial)
    result |= {key: 0.0 for key in _COSTS if key not in result}
    result["timestamp"] = str(datetime.fromtimestamp(at, UTC))
    if trial.rejection:
        return result | {"__reason__": f"{trial.status}: {trial.rejection.detail}"}
    return result | {"times": [result["time"]]}


def _line_of(result: Result, keys: Iterable[str]) -> str:
    def text(key: str) -> str:
        if not isinstance(value := result[key], float):
            return f"{key}={value}"
        return f"{key}={value:.4g}{'ms' if key == 'time' else ''}"

    texts = [text(key) for key in keys if key in result]
    return printable(", ".join([*texts, *filter(None, [result.get("__reason__")])]))
