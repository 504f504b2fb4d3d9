"""The interface between a search and its strategies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from tuner.core.config import Config, key_of
from tuner.core.trial import Trial
from tuner.space.space import Region, Space
from tuner.space.structure import Structure

BASELINE = "baseline"


@dataclass(frozen=True)
class Result:
    """The outcome of one trial. `cost` is positive, lower is better, and None means a failure.

    `seconds` is how long the trial used its box, and `origin` names what proposed the config.
    """

    config: Config
    cost: float | None
    seconds: float = 1.0
    origin: str = ""


def result_of(trial: Trial) -> Result:
    return Result(trial.config, trial.cost, trial.seconds, trial.strategy)


class Settings(BaseModel):
    """A strategy's settings: pydantic fields, each with a default and a description."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Strategy:
    """Proposes configs. The budget, the clock and the memo belong to the search.

    The first line of a subclass's docstring is what `fleet strategies` says of it.
    """

    Settings: ClassVar[type[Settings]] = Settings

    def __init__(self, space: Space, rng: Random, settings: BaseModel) -> None:
        self.space = space
        self.rng = rng
        self.settings = settings

    def ask(self, region: Region) -> Config | None:
        """Returns a config in the region, or None if there is none or it awaits `pending`."""
        raise NotImplementedError("it has no method `ask`")

    def tell(self, result: Result) -> None:
        """Receives a result, which may be late, a twin's, an earlier run's, or a correction.

        A proposal may never get a result.
        """

    def hear(self, source: str, result: Result) -> None:
        """Receives a result of another device, shape or version of the task. It may mislead.

        Its cost compares only with those of the same source, and its config may break a rule.
        """


@dataclass(frozen=True)
class BasinOption:
    """A basin that the next config could come from.

    `promise` is the gain expected there, as a share of the gain in the best basin. `config` is the
    proposal for the basin, if the strategy has already made one.
    """

    basin: Config
    promise: float = 1.0
    banned: bool = False
    config: Config | None = None


@dataclass(frozen=True)
class BasinOffer:
    """The basins to choose among for one proposal. At least one is not banned.

    `likeness` says, by the key of each peer search, how much of this search's results the peer
    explains, from 0 to 1. `restarts` is true if the strategy starts over in another basin.
    """

    options: Sequence[BasinOption]
    likeness: Mapping[str, float] = field(default_factory=dict)
    restarts: bool = False


class GlobalStrategy(Strategy):
    """A strategy that always gets the whole space. The search never restricts it to a basin."""

    def offer(self, region: Region, basin_knobs: Sequence[str]) -> BasinOffer | Config | None:
        """Like `ask`, but a strategy that can compare basins returns a proposal for each."""
        return self.ask(region)


class Enumeration(GlobalStrategy):
    """A strategy that goes through a sequence of configs, and skips those that are not open."""

    _rest: Iterator[Config] | None = None

    def configs(self, region: Region) -> Iterator[Config]:
        """The sequence, from its start."""
        raise NotImplementedError

    def ask(self, region: Region) -> Config | None:
        if (config := next(filter(region.__contains__, self._rest or ()), None)) is None:
            # Start over before giving up: a skipped config may be open again.
            self._rest = self.configs(region)
            config = next(filter(region.__contains__, self._rest), None)
        return config


class Solver(Enumeration):
    """A strategy that uses what the task declares to leave out configs that cannot be the best."""

    def __init__(
        self, space: Space, rng: Random, settings: BaseModel, structure: Structure
    ) -> None:
        super().__init__(space, rng, settings)
        self.structure = structure
        self.results: dict[str, Result] = {}

    def tell(self, result: Result) -> None:
        self.results[key_of(result.config)] = result

    def is_proven(self) -> bool:
        """Whether the best result is the optimum of the whole space."""
        raise NotImplementedError
