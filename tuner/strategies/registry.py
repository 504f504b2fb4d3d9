"""Finds strategies by name, built in or from entry points, and checks their settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from random import Random
from typing import Any

from pydantic import ValidationError

from tuner.core.config import Config, Value, label_of
from tuner.core.errors import InputError, suggestion
from tuner.space.space import Region, Space
from tuner.space.structure import Structure
from tuner.strategies.base import Result, Settings, Solver, Strategy

DEFAULT = "auto"
GROUP = "fleet.strategies"
BUILT_IN = {
    "auto": "Auto",
    "model": "Model",
    "anneal": "Anneal",
    "evolve": "Evolve",
    "beam": "Beam",
    "mcts": "Mcts",
    "greedy": "Greedy",
    "sequential": "Sequential",
    "downsampled": "Downsampled",
    "random": "RandomSampling",
    "exhaustive": "Exhaustive",
    "dfs": "DepthFirst",
    "dp": "ByGroups",
}

Changes = Mapping[str, Mapping[str, Value]]
"""For each strategy's name, the settings that differ from its defaults."""

_LOCAL_CLASS: ContextVar[type[Strategy] | None] = ContextVar("strategy class", default=None)


@cache
def _plugged_in() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=GROUP) if point.name not in BUILT_IN}


def names() -> list[str]:
    return [*BUILT_IN, *sorted(_plugged_in())]


@contextmanager
def using_class(strategy: str | type[Strategy] | None, place: str) -> Iterator[str | None]:
    """Yields the strategy's name. A class is registered by its name, for this thread and block."""
    if strategy is None or isinstance(strategy, str):
        yield strategy
        return
    if not (isinstance(strategy, type) and issubclass(strategy, Strategy)):
        raise InputError(
            f"{place}: should be a name or a subclass of tuner.Strategy, not {strategy!r:.60}."
        )
    if strategy.__name__ in BUILT_IN:
        raise InputError(f"{place}: {strategy.__name__!r} is a built-in name. Rename the class.")
    token = _LOCAL_CLASS.set(strategy)
    try:
        yield strategy.__name__
    finally:
        _LOCAL_CLASS.reset(token)


def local_class(name: str) -> type[Strategy] | None:
    """The class that `using_class` has given this name, if any."""
    kind = _LOCAL_CLASS.get()
    return kind if kind and kind.__name__ == name else None


def strategy_named(name: str, place: str = "--strategy") -> type[Strategy]:
    if kind := local_class(name):
        return kind
    if name in BUILT_IN:
        point = EntryPoint(name, f"tuner.strategies.{name}:{BUILT_IN[name]}", GROUP)
    elif name in _plugged_in():
        point = _plugged_in()[name]
    else:
        raise InputError(f"{place}: unknown strategy {name!r}. {suggestion(name, names())}")
    with _reporting_errors(name):
        found = point.load()
        if not (isinstance(found, type) and issubclass(found, Strategy)):
            raise TypeError(f"{point.value} is not a subclass of tuner.Strategy")
        for key, setting in found.Settings.model_fields.items():
            if not isinstance(setting.default, Value | None):
                raise TypeError(
                    f"its setting {key!r} needs a number, string or bool as its default"
                )
    return found


def settings_of(name: str, changes: Mapping[str, Value], place: str) -> Settings:
    kind = strategy_named(name, place).Settings
    try:
        return kind.model_validate(changes)
    except ValidationError as error:
        first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        owners = (f"{n}.{key}" for n in BUILT_IN if key in strategy_named(n).Settings.model_fields)
        other = next(owners, None)
        remedy = f"Did you mean {other!r}?" if other else suggestion(key, kind.model_fields)
        raise InputError(f"{place}: {name} has no setting {key!r}. {remedy}")
    what = first["msg"].removeprefix("Input ").removeprefix("Value error, ")
    raise InputError(f"{place}: {name}.{key}: {what}, not {first['input']!r}.")


def in_use(name: str, changes: Changes) -> set[str]:
    """The names of the strategy and of its members, if it has any."""
    if not issubclass(kind := strategy_named(name), Portfolio):
        return {name}
    return {name, *kind.members(settings_of(name, changes.get(name, {}), "settings"))}


@dataclass(frozen=True)
class StrategyFactory:
    """Makes the strategies of one search.

    `host` is extra context for plug-in portfolios. Whoever runs the search supplies it, and this
    package never reads it.
    """

    space: Space
    changes: Changes = field(default_factory=dict)
    host: object = None
    structure: Structure = field(default_factory=Structure)

    def make(self, name: str, rng: Random) -> Strategy:
        kind = strategy_named(name)
        settings = settings_of(name, self.changes.get(name, {}), "settings")
        if issubclass(kind, Portfolio):
            return kind(self.space, rng, settings, self)
        if issubclass(kind, Solver):
            return kind(self.space, rng, settings, self.structure)
        with _reporting_errors(name):
            strategy = kind(self.space, rng, settings)
        return strategy if name in BUILT_IN else _Guarded(name, strategy)


class Portfolio(Strategy):
    """A strategy made of others. `proposer` names the one that made the latest proposal."""

    def __init__(
        self, space: Space, rng: Random, settings: Settings, factory: StrategyFactory
    ) -> None:
        super().__init__(space, rng, settings)
        self.proposer = ""

    @staticmethod
    def members(settings: Any) -> list[str]:
        raise NotImplementedError

    def members_to_ask(self, region: Region) -> Iterator[Strategy | Config]:
        """The members to ask for the next config, in order, or a config that is already chosen.

        It sets `proposer` before each. If a member waits for pending results, the rest wait too.
        """
        raise NotImplementedError

    def ask(self, region: Region) -> Config | None:
        for member in self.members_to_ask(region):
            config = member.ask(region) if isinstance(member, Strategy) else member
            if config is not None or region.pending:
                return config
        return None


def member_named(name: str) -> str:
    """Validates a member's name in a portfolio's settings. Raises `ValueError`, for pydantic."""
    if name not in names():
        raise ValueError(f"should name strategies ({suggestion(name, names())})")
    if issubclass(strategy_named(name), Portfolio):
        raise ValueError("should name strategies that have no members themselves")
    return name


class _Guarded(Strategy):
    """Wraps a plug-in, so that its errors and illegal proposals stop its task, not the agent."""

    def __init__(self, name: str, strategy: Strategy) -> None:
        self._name = name
        self._strategy = strategy

    def ask(self, region: Region) -> Config | None:
        with _reporting_errors(self._name):
            if (config := self._strategy.ask(region)) is not None and config not in region:
                raise ValueError(f"it proposed {label_of(config)}, which is not in the region")
        return config and dict(config)

    def tell(self, result: Result) -> None:
        with _reporting_errors(self._name):
            self._strategy.tell(replace(result, config=dict(result.config)))

    def hear(self, source: str, result: Result) -> None:
        with _reporting_errors(self._name):
            self._strategy.hear(source, result)


@contextmanager
def _reporting_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if name in BUILT_IN or isinstance(error, InputError):
            raise
        origin = kind.__module__ if (kind := local_class(name)) else _plugged_in()[name].value
        raise InputError(
            f"the strategy {name!r} ({origin}) failed: "
            f"{type(error).__name__}: {error}. Fix it, or choose another."
        ) from error
