"""The figures that a program derives from each result."""

from collections.abc import Callable, Iterable
from typing import Any

from tuner.api.kernel_tuner.formulas import PLACE, Menus
from tuner.api.knobs import plain, plain_mapping
from tuner.core.errors import InputError, suggestion
from tuner.space.expression import Expression

ONLY_TIME = "It tunes for the least time; see `fleet tune` for other objectives."

Result = dict[str, Any]
Metrics = dict[str, Callable[[Result], Any]]


def metrics_of(metrics: Any, known: Iterable[str]) -> Metrics:
    figures: Metrics = {}
    example = '{"GB/s": lambda p: 1e-6 * size / p["time"]}'
    for name, metric in plain_mapping(metrics, f"{PLACE}: metrics", example).items():
        place = f"{PLACE}: metrics[{name!r}]"
        if not (isinstance(metric, str) or callable(metric)):
            raise InputError(f"{place}: should be a function or text, not {metric!r:.60}.")
        names = [*known, *figures]
        figures[name] = Expression(metric, names, place) if isinstance(metric, str) else metric
    return figures


def add_metrics(results: Iterable[Result], metrics: Metrics) -> dict[str, Exception]:
    """Returns what each metric that fails has raised, since that must not cost the results."""
    failures = {}
    for result in results:
        for name, metric in metrics.items():
            try:
                result[name] = plain(metric(result))
            except Exception as error:
                failures[name] = error
    return failures


def refuse_unknown_keys(sample: Result, metrics: Metrics) -> None:
    """Finds a typo before the search. Another error may be due to the sample's made-up time."""
    for name, error in add_metrics([sample], metrics).items():
        if isinstance(error, KeyError | NameError):
            remedy = (
                suggestion(str(error).strip("'"), sample) if type(error) is KeyError else "Fix it."
            )
            raise InputError(f"{PLACE}: metrics[{name!r}]: raised {error!r}. {remedy}") from error
        return


def check_objective(name: Any, higher: Any, sample: Result, metrics: Metrics, knobs: Menus) -> None:
    """An objective must rank the configs as their time does. It is tried on made-up results."""
    name, higher = (v[0] if isinstance(v, list) and len(v) == 1 else v for v in (name, higher))
    if name not in ["time", *metrics]:
        raise InputError(f"{PLACE}: objective: {name!r} is not the time or a metric. {ONLY_TIME}")

    bare = {key: value for key, value in sample.items() if key not in metrics}

    def values(change: Result) -> list[Any]:
        results = [bare | change | {"time": 10.0**n, "times": [10.0**n]} for n in range(-3, 4)]
        add_metrics(results, metrics)
        return [each.get(name) for each in results]

    found = values({})
    ranks = len(set(found) - {None}) == len(found) and any(
        found == sorted(found, reverse=falls) for falls in (False, True) if higher in (None, falls)
    )
    changes = ({knob: value} for knob in knobs for value in knobs[knob] if name != "time")
    if not ranks or any(values(each) != found for each in changes):
        raise InputError(
            f"{PLACE}: objective: {name!r} with objective_higher_is_better={higher} does not rank "
            f"the configs as the time does. {ONLY_TIME}"
        )
