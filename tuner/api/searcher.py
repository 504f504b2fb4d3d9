"""An ask-and-tell search, for a program that measures configs in its own loop."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from random import Random

from tuner.api.knobs import Knobs, knob_tables, plain, plain_mapping, rule_texts
from tuner.core.backends import RECORDED
from tuner.core.config import Config, Value, key_of, label_of
from tuner.core.errors import InputError, suggestion
from tuner.core.objective import Objective
from tuner.space.space import Region
from tuner.strategies.base import Result
from tuner.strategies.registry import DEFAULT, StrategyFactory, settings_of
from tuner.task.parse import parse_spec
from tuner.task.task import Task

_PLACE = "Searcher"


class Searcher:
    """Proposes each config at most once. It builds, checks, times and stores nothing.

    `best` and `best_value` are None until a config has been told a value.
    """

    def __init__(
        self,
        knobs: Knobs,
        rules: Iterable[str] = (),
        *,
        strategy: str = DEFAULT,
        settings: Mapping[str, Value] | None = None,
        seed: int = 0,
        maximise: bool = False,
    ) -> None:
        own = {"knobs": knob_tables(knobs, _PLACE), "rules": rule_texts(rules, _PLACE)}
        rest = {"name": _PLACE, "reference": "", "shapes": [{}], "args": []}
        spec = parse_spec(own | rest | {"kernel": {RECORDED: {}}}, _PLACE)
        self._space = Task(spec, {}, _PLACE).space(RECORDED, {})
        if not self._space.count_up_to(1):
            raise InputError(f"{_PLACE}: rules: no config meets them all. Loosen one.")
        settings = plain_mapping(settings, f"{_PLACE}: settings", '{"offspring": 32}')
        settings_of(strategy, settings, _PLACE)
        self._rng = Random(seed)
        factory = StrategyFactory(self._space, {strategy: settings})
        self._strategy = factory.make(strategy, self._rng)
        self._objective = Objective(maximised=maximise)
        self._pending: dict[str, Config] = {}
        self._told: dict[str, tuple[Config, float | None]] = {}

    def ask(self) -> Config | None:
        """The next config, or None once none is left. Several may await their `tell` at a time."""
        region = Region(self._space, self._is_open, list(map(dict, self._pending.values())))
        if (config := self._strategy.ask(region)) is None and self._pending:
            config = region.sample(self._rng)  # The strategy would wait, and the caller cannot.
        if config is None:
            return None
        self._pending[key_of(config)] = dict(config)
        return dict(config)

    def tell(self, config: Mapping[str, Value], value: float | None) -> None:
        """Reports any legal config's value. None, a NaN or an infinity means a failure."""
        told = {name: plain(each) for name, each in config.items()}
        self._require_legal(told)
        if value is not None and not isinstance(value, Real):
            raise InputError(f"{_PLACE}: the value should be a number or None, not {value!r:.60}.")
        number = None if value is None or not math.isfinite(value) else float(value)
        self._pending.pop(key_of(told), None)
        self._told[key_of(told)] = told, number
        cost = None if number is None else self._objective.cost(number)
        self._strategy.tell(Result(dict(told), cost))

    @property
    def best(self) -> Config | None:
        config = self._best()[0]
        return config and dict(config)

    @property
    def best_value(self) -> float | None:
        return self._best()[1]

    def _best(self) -> tuple[Config | None, float | None]:
        works = [(config, value) for config, value in self._told.values() if value is not None]
        sign = -1 if self._objective.maximised else 1
        return min(works, key=lambda each: sign * each[1]) if works else (None, None)

    def _is_open(self, config: Config) -> bool:
        return (key := key_of(config)) not in self._told and key not in self._pending

    def _require_legal(self, config: Config) -> None:
        knobs = self._space.knobs
        for name in config:
            if name not in knobs:
                raise InputError(f"{_PLACE}: unknown knob {name!r}. {suggestion(name, knobs)}")
        for name, values in knobs.items():
            if config.get(name) not in values:
                raise InputError(f"{_PLACE}: {name} = {config.get(name)!r} is not among {values}.")
        if rule := self._space.broken_rule(config):
            raise InputError(f"{_PLACE}: {label_of(config)} breaks the rule {rule.text!r}.")
