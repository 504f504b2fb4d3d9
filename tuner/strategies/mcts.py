"""Tree search over prefixes of a config.

A reward is the fraction of the baseline's time that was saved, with a floor of -1, which is also a
failure's. Q is the best reward below a node, and c is `exploration` times the rewards' range. A
node with N visits has about sqrt(N) children.
"""

import math
from collections.abc import Hashable, Iterator
from random import Random
from typing import cast

from pydantic import Field

from tuner.core.config import Config, Value, key_of, label_of
from tuner.space.space import Region, Space
from tuner.strategies import base
from tuner.strategies.base import BASELINE, Result
from tuner.strategies.rounds import InRounds, branches
from tuner.strategies.uct import Path, Uct

# The reward of a failure, and the floor for slow configs, so that no outlier sets the range.
WORST_REWARD = -1.0
MIN_BRANCHES = 2
DRAWS = 8

Action = tuple[str, type, Value]
"""A knob and its value. The type keeps 1, 1.0 and True apart."""


class Mcts(InRounds):
    """UCT over the knobs in order, by the best gain over the baseline under each choice."""

    class Settings(base.Settings):
        rollouts: int = Field(
            default=2, ge=1, description="completions tried of each expanded prefix"
        )
        exploration: float = Field(
            default=0.05, ge=0, description="c, as a share of the rewards' range"
        )
        inherit: float = Field(
            default=0.7,
            ge=0,
            le=1,
            description="the chance that a rollout copies a knob from the best config",
        )

    settings: Settings

    def __init__(self, space: Space, rng: Random, settings: Settings) -> None:
        super().__init__(space, rng, settings)
        self._results: dict[str, Result] = {}
        self._baseline: Result | None = None
        self._rebuild_tree()

    def rounds(self) -> Iterator[Iterator[Config]]:
        self._exhausted: set[Path] = set()
        while () not in self._exhausted:
            spread = max(0.0, self._tree.root.best - self._worst)
            path = self._tree.select(c=self.settings.exploration * spread)
            yield self._rollouts(path)

    def tell(self, result: Result) -> None:
        """Backs up the result along its whole path, so the tree depends on the results alone."""
        super().tell(result)
        corrected = key_of(result.config) in self._results
        self._results[key_of(result.config)] = result
        before = self._baseline
        if result.cost and (before is None or result.origin == BASELINE):
            self._baseline = result
        if corrected or self._baseline is not before:
            self._rebuild_tree()
        else:
            self._back_up(result)

    def graphviz(self, title: str) -> str:
        return self._tree.graphviz(lambda path: label_of(_prefix(path[-1:])) or title)

    def _rebuild_tree(self) -> None:
        self._tree = Uct(self._actions, self.rng, worth=lambda node: node.best)
        self._worst = math.inf
        for result in self._results.values():
            self._back_up(result)

    def _back_up(self, result: Result) -> None:
        reward = WORST_REWARD
        if result.cost and self._baseline and self._baseline.cost:
            reward = max(reward, 1 - result.cost / self._baseline.cost)
            self._worst = min(self._worst, reward)
        path = [_action(name, result.config[name]) for name in self._decided(result.config)]
        self._tree.back_up(tuple(path), reward)

    def _decided(self, config: Config) -> list[str]:
        return [n for n in self.space.order if n in config and len(self.space.knobs[n]) > 1]

    def _actions(self, path: Path) -> list[Hashable]:
        """A node's actions. They grow with its visits, or one long knob would use the budget."""
        names = self._decided(self.space.fitted(_prefix(path)))
        if len(path) == len(names):
            return []
        name, node = names[len(path)], self._tree.node_at(path)
        values = self.region.space.knobs[name]
        tried = [c for c in node.children if cast(Action, c)[2] in values]
        live = [action for action in tried if (*path, action) not in self._exhausted]
        if len(live) >= max(MIN_BRANCHES, math.sqrt(node.visits)):
            return live
        others = (_action(name, value) for value in branches(values, self.rng))
        untried = (action for action in others if action not in node.children)
        return live + [action for action in untried if (*path, action) not in self._exhausted]

    def _rollouts(self, path: Path) -> Iterator[Config]:
        for _ in range(self.settings.rollouts):
            if (config := self._completed(self.region.narrowed(_prefix(path)))) is None:
                self._exhausted.add(path)
                return
            yield config

    def _completed(self, region: Region) -> Config | None:
        config, best = region.sample(self.rng, DRAWS), next(iter(self.best(1)), {})
        for name, value in best.items():
            if config and self.rng.random() < self.settings.inherit:
                closer = region.space.fitted(config | {name: value})
                config = closer if closer in region else config
        return config


def _action(name: str, value: Value) -> Action:
    return name, type(value), value


def _prefix(path: Path) -> Config:
    return {name: value for name, _, value in cast(tuple[Action, ...], path)}
