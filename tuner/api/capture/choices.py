"""The configs of a Python kernel: a list such as Triton's, or a product of knobs."""

import math
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, product
from typing import Any

from tuner.api.knobs import Knobs, knob_tables, plain, rule_texts
from tuner.core.config import Config, Shape, Value, key_of
from tuner.core.errors import InputError, suggestion
from tuner.space.expression import shared_expression
from tuner.space.space import Space
from tuner.task.captured import CapturedGrid

# The knob for a `triton.Config`'s own hook, and the value of one that a config leaves out.
HOOK = "pre_hook"
LEFT_OUT = "<unset>"
MAX_GRIDS = 10_000
MAX_FALLBACKS = 32
_TRITON_DEFAULTS = {"num_ctas": 1, "maxnreg": None, "ir_override": None, HOOK: None}
_PRUNING_KEYS = "early_config_prune", "perf_model", "top_k"


@dataclass(frozen=True)
class Candidate:
    """A config as the field has it, and as the kernel takes it. `given` is the program's object."""

    config: Config
    keywords: dict[str, Any]
    hook: Callable[[dict[str, Any]], object] | None
    given: Any


class Choices:
    """`objects` has, by knob and by label, the values that a task cannot hold, such as dtypes."""

    def __init__(
        self,
        place: str,
        configs: Iterable[Any] | None,
        knobs: Knobs | None,
        rules: Iterable[str],
        pruning: Mapping[str, Any] | None,
    ) -> None:
        if (configs is None) == (knobs is None):
            raise InputError(f"{place}: give either configs or knobs.")
        if pruning and knobs:
            raise InputError(f"{place}: prune_configs_by goes with configs. With knobs, use rules.")
        for key in (key for key in pruning or {} if key not in _PRUNING_KEYS):
            raise InputError(
                f"{place}: prune_configs_by: {key!r}? {suggestion(key, _PRUNING_KEYS)}"
            )
        self._place, self._pruning = place, pruning or {}
        self.rules = rule_texts(rules, place)
        self.knobs = {} if knobs is None else knob_tables(knobs, place)
        self.given = [] if configs is None else list(configs) or [{}]
        self.objects: dict[str, dict[str, Any]] = {}
        self._labels: dict[str, dict[str, Any]] = {}
        every = [self._settings(each) for each in self.given]
        names = dict.fromkeys(name for each in every for name in each)
        self.names = list(self.knobs) or [
            name
            for name in names
            if name not in _TRITON_DEFAULTS
            or any(
                each.get(name, _TRITON_DEFAULTS[name]) != _TRITON_DEFAULTS[name] for each in every
            )
        ]
        self.listed = self._distinct(self.given)

    @property
    def is_pruned(self) -> bool:
        return bool(self._pruning)

    @property
    def keys(self) -> dict[str, Any]:
        """As a task has them."""
        own = {"knobs": self.knobs} if self.knobs else {"configs": [c.config for c in self.listed]}
        return own | ({"rules": self.rules} if self.rules else {})

    def allowed(
        self, shape: Shape, by_place: dict[str, Any], named: dict[str, Any]
    ) -> list[Candidate]:
        """The listed configs that pruning and the rules leave for a call, as Triton prunes."""
        left = self.given
        if prune := self._pruning.get("early_config_prune"):
            left = list(prune(left, by_place, **named))
        if model := self._pruning.get("perf_model"):
            top = self._pruning.get("top_k", 1.0)
            top = max(1, int(len(left) * top)) if isinstance(top, float) else top
            if len(left) > top:
                estimate = partial(model, **by_place, **named)
                left = sorted(left, key=lambda c: estimate(**self.candidate(c).keywords))[:top]
        known = (*self.names, *shape)
        rules = [shared_expression(text, known, f"{self._place}: rules") for text in self.rules]
        found = self._distinct(left) if self._pruning else self.listed
        return [each for each in found if all(rule.holds(shape | each.config) for rule in rules)]

    def first_of(self, space: Space) -> list[Candidate]:
        """The first legal configs of the knobs."""
        return list(map(self.candidate, space.first(MAX_FALLBACKS)))

    def _distinct(self, configs: Iterable[Any]) -> list[Candidate]:
        return list({key_of(each.config): each for each in map(self.candidate, configs)}.values())

    def candidate(self, given: Any) -> Candidate:
        settings = _TRITON_DEFAULTS | self._settings(given)
        config = {name: self._label(name, settings.get(name, LEFT_OUT)) for name in self.names}
        keywords = self._settings(given)
        return Candidate(config, keywords, keywords.pop(HOOK, None), given)

    def _settings(self, given: Any) -> dict[str, Any]:
        if isinstance(given, Mapping):
            return {name: plain(value) for name, value in given.items()}
        if not hasattr(given, "all_kwargs"):
            raise InputError(
                f'{self._place}: a config is a triton.Config, or like {{"BLOCK": 64}}, not '
                f"{given!r:.60}."
            )
        return dict(given.all_kwargs()) | ({HOOK: given.pre_hook} if given.pre_hook else {})

    def _label(self, name: str, value: Any) -> Value:
        value = plain(value)
        if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        known, stem = self._labels.setdefault(name, {}), str(getattr(value, "__name__", value))
        labels = (stem if number == 1 else f"{stem}.{number}" for number in count(1))
        label = next(each for each in labels if known.setdefault(each, value) == value)
        if not (isinstance(value, str) and label == value):
            self.objects.setdefault(name, {})[label] = value
        return label


class _Reads(UserDict[str, Any]):
    """Notes which of its keys are read."""

    def __init__(self, values: Mapping[str, Any], read: dict[str, None]) -> None:
        super().__init__(values)
        self._read = read

    def __getitem__(self, key: str) -> Any:
        self._read[key] = None
        return super().__getitem__(key)


def grid_table(
    grid: Any,
    arguments: Mapping[str, Any],
    heuristics: Mapping[str, Callable[[Any], Any]],
    candidates: Sequence[Candidate],
    knobs: Mapping[str, Sequence[Value]],
) -> CapturedGrid:
    """Calls a launch's grid function for the `candidates`, or else for the `knobs` that it reads.

    The function may use any variable of its caller, so only the program can call it.
    """
    if not callable(grid):
        return CapturedGrid(knobs=[], values=[[]], grids=[list(map(int, grid))])
    read: dict[str, None] = {}

    def grid_of(keywords: Mapping[str, Any]) -> list[int]:
        meta = _Reads({**arguments, **keywords}, read)
        for name, heuristic in heuristics.items():
            meta[name] = heuristic(meta)
        return list(map(int, grid(meta)))

    def rows(names: list[str]) -> Iterator[tuple[Config, Mapping[str, Any]]]:
        if not knobs:
            yield from ((each.config, each.keywords) for each in candidates)
            return
        if math.prod(len(knobs[name]) for name in names) > MAX_GRIDS:
            raise InputError(
                f"its grid depends on over {MAX_GRIDS:,} combinations of {', '.join(names)}. "
                "Give those knobs fewer values."
            )
        for values in product(*(knobs[name] for name in names)):
            config = candidates[0].config | dict(zip(names, values, strict=True))
            yield config, config

    grid_of(candidates[0].keywords)  # An error here is the program's own.
    while True:
        names, found = [name for name in candidates[0].config if name in read], {}
        for config, keywords in rows(names):
            with suppress(Exception):  # The rules may forbid this combination.
                values = [config[name] for name in names]
                found[key_of(values)] = values, grid_of(keywords)
        if len(names) == len(read.keys() & candidates[0].config.keys()):
            listed, grids = map(list, zip(*found.values(), strict=True))
            return CapturedGrid(knobs=names, values=listed, grids=grids)
