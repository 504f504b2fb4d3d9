"""The interface between a search and its strategies."""

from dataclasses import dataclass
from random import Random
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from tuner.core.config import Config
from tuner.core.trial import Trial
from tuner.space.space import Region, Space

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
        raise NotImplementedError

    def tell(self, result: Result) -> None:
        """Receives a result, which may be late, a twin's, an earlier run's, or a correction.

        A proposal may never get a result.
        """

    def hear(self, source: str, result: Result) -> None:
        """Receives a result of another device, shape or version of the task. It may mislead.

        Its cost compares only with those of the same source, and its config may break a rule.
        """
