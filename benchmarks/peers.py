"""Other tuners on a recording. Each gives the times of the distinct configs that it tried."""

import contextlib
import copy
import io
import json
import random
import tempfile
import warnings
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.scores import Times, kernel_in

# Annealing cools to its end after three quarters of the evaluations that it is allowed.
EVALUATIONS_FOR_200 = {"simulated_annealing": 270}

_spaces: dict[str, Any] = {}


@lru_cache(maxsize=1)
def _cache_text(path: str) -> str:
    """Without the single launches, which Kernel Tuner would only take time to read."""
    recording = kernel_in(path).recording
    entries = {
        ",".join(str(each.config[name]) for name in recording.knobs): each.config
        | {"time": each.time_ms or "RuntimeFailedConfig"}
        for each in recording.measurements
    }
    head = {"device_name": "Simulation", "kernel_name": "k", "problem_size": [1]}
    knobs = {"tune_params_keys": list(recording.knobs), "tune_params": recording.knobs}
    return json.dumps(head | knobs | {"objective": "time", "cache": entries}, indent=0)


def kernel_tuner(strategy: str, path: str, seed: int, budget: int) -> Times:
    """In its simulation mode, with its default settings."""
    from kernel_tuner import interface

    kernel, build = kernel_in(path), interface.Searchspace
    knobs = kernel.recording.knobs

    def is_recorded(*values: Any) -> bool:
        config = values[0] if isinstance(values[0], dict) else dict(zip(knobs, values, strict=True))
        return config in kernel.space

    def space(*arguments: Any, **options: Any) -> Any:
        """Building it takes longer than a search, so each search gets a copy of a new one."""
        if path not in _spaces:
            _spaces.clear()
            _spaces[path] = build(*arguments, **options)
        built = _spaces[path]
        shared = {id(part): part for part in (built.list, *built.list)}
        return copy.deepcopy(built, shared)

    random.seed(seed)
    np.random.seed(seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(interface, "Searchspace", space),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        (cache := Path(folder) / "cache.json").write_text(_cache_text(path))
        results, _ = interface.tune_kernel(
            "k",
            "__global__ void k() {}",
            [1],
            [],
            copy.deepcopy(knobs),
            restrictions=is_recorded,
            strategy=strategy,
            strategy_options={"max_fevals": budget * EVALUATIONS_FOR_200.get(strategy, 200) // 200},
            cache=str(cache),
            simulation_mode=True,
            lang="CUDA",
            quiet=True,
        )
    tried = dict.fromkeys(tuple(result[name] for name in knobs) for result in results)
    configs = (dict(zip(knobs, values, strict=True)) for values in tried)
    return [kernel.measurement(config).time_ms for config in configs if config in kernel.space]


def optuna_tpe(path: str, seed: int, budget: int) -> Times:
    """Its default sampler, over each knob's ranks.

    It knows no hard rules, so an illegal or repeated proposal goes to the nearest open config.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    kernel, rng = kernel_in(path), np.random.default_rng(seed)
    knobs, measurements = kernel.recording.knobs, kernel.recording.measurements
    ranks = np.array([kernel.space.places(each.config) for each in measurements])
    axes = {name: optuna.distributions.IntDistribution(0, len(v) - 1) for name, v in knobs.items()}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    closed, times = np.zeros(len(ranks)), []
    for _ in range(min(budget, len(ranks))):
        asked = study.ask(axes)
        study.tell(asked, state=optuna.trial.TrialState.FAIL)  # Such a trial is never looked at.
        apart = np.abs(ranks - [asked.params[name] for name in knobs]).sum(axis=1)
        closed[nearest := np.argmin(apart + closed + rng.random(len(ranks)))] = np.inf
        times.append(time_ms := measurements[nearest].time_ms)
        chosen = dict(zip(knobs, ranks[nearest].tolist(), strict=True))
        trial = optuna.trial.create_trial(
            params=chosen, distributions=axes, value=time_ms or np.inf
        )
        study.add_trial(trial)
    return times


def random_mutation(path: str, seed: int, budget: int) -> Times:
    """From a random config, tries a random one of those that differ least from the best so far.

    That is a change of one knob, for as long as any is left.
    """
    kernel, rng = kernel_in(path), np.random.default_rng(seed)
    measurements = kernel.recording.measurements
    ranks = np.array([kernel.space.places(each.config) for each in measurements])
    distances, closed = np.zeros(len(ranks)), np.zeros(len(ranks))
    times, best_ms = [], np.inf
    for _ in range(min(budget, len(ranks))):
        closed[chosen := np.argmin(distances + closed + rng.random(len(ranks)))] = np.inf
        times.append(time_ms := measurements[chosen].time_ms)
        if time_ms and time_ms < best_ms:
            best_ms, distances = time_ms, (ranks != ranks[chosen]).sum(axis=1)
    return times


PEERS = {
    **{
        f"Kernel Tuner {name}": partial(kernel_tuner, name)
        for name in (
            "simulated_annealing",
            "adaptive_tabu_greywolf",
            "genetic_algorithm",
            "bayes_opt",
        )
    },
    "Optuna TPE": optuna_tpe,
    "random mutation": random_mutation,
}
