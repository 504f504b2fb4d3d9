"""The interface for plug-in strategies that need the task and the field, not only the space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleet.field.base import Field
from fleet.field.records import BanText, Progress, Subject
from tuner.search.memo import Memo
from tuner.strategies.registry import BUILT_IN, Changes, Portfolio, strategy_named
from tuner.task.task import Task


@dataclass(frozen=True)
class SearchContext:
    """What an agent tells a plug-in about its search. The plug-in finds it in `host`.

    `memo` may be called once the search is open. `date` and `in_background` are methods of the
    agent's clock.
    """

    task: Task
    subject: Subject
    toolchain: str
    bans: list[BanText]
    memo: Callable[[], Memo]
    field: Field
    date: Callable[[], float]
    in_background: Callable[[Callable[[], None]], None]


class Plugin(Portfolio):
    """Base class for such a strategy. Its hooks do nothing by default.

    If it sets `proposer` to `STRATEGY:NAME`, `Progress.advised` counts that name's trials. If it
    stores documents under a kind `KIND:TASK`, they are deleted with the task.
    """

    @classmethod
    def check_ready(cls, settings: Changes) -> None:
        """Raises `InputError` if this machine is not set up. Called before a tune or simulation."""

    @classmethod
    def after_tune(cls, searches: Sequence[Progress]) -> None:
        """Called after a tune that ran new trials."""

    @classmethod
    def after_simulation(cls, field: Field) -> None:
        """Called before a simulation's in-memory field is discarded."""


def hooks_of(strategy: str) -> type[Plugin]:
    """The strategy's class if it is a `Plugin`, and otherwise hooks that do nothing."""
    kind = Plugin if strategy in BUILT_IN else strategy_named(strategy)
    return kind if issubclass(kind, Plugin) else Plugin
