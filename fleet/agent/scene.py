"""What an agent can tell a strategy, beyond what a search does."""

from collections.abc import Callable
from dataclasses import dataclass

from fleet.field.base import Field
from fleet.field.records import BanText, Subject
from tuner.search.memo import Memo
from tuner.task.task import Task


@dataclass(frozen=True)
class Scene:
    """The `host` of a factory. `memo` may be called once the search is open.

    `date` and `aside` are the agent's clock's.
    """

    task: Task
    subject: Subject
    toolchain: str
    bans: list[BanText]
    memo: Callable[[], Memo]
    field: Field
    date: Callable[[], float]
    aside: Callable[[Callable[[], None]], None]
