"""Long computations: they say what they are doing, and look now and then whether to stop.

Both cost almost nothing, and do nothing unless a caller has asked to watch or to halt.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from tuner.core.errors import Halted

T = TypeVar("T")

_halts: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("halts", default=())


@dataclass(eq=False)
class Activity:
    """Work in progress. `total` is 0 if it is unknown."""

    title: str
    total: int = 0
    done: int = 0

    def __str__(self) -> str:
        if self.total > 1:
            return f"{self.title}: {self.done:,} of {self.total:,}"
        return f"{self.title}: {self.done:,}" if self.done else self.title


ACTIVITIES: list[Activity] = []
"""Those of all threads, oldest first."""


@contextmanager
def doing(title: str, total: int = 0) -> Iterator[Activity]:
    ACTIVITIES.append(activity := Activity(title, total))
    try:
        yield activity
    finally:
        ACTIVITIES.remove(activity)


def counting(title: str, items: Collection[T]) -> Iterator[T]:
    """Yields the items, as an activity."""
    with doing(title, len(items)) as activity:
        for activity.done, item in enumerate(items):
            yield item


@contextmanager
def halting(halt: Callable[[], bool]) -> Iterator[None]:
    """Within this context, this thread's checkpoints raise `Halted` if `halt()` is true.

    The error ends every generator that it passes through, so halt only work that will not resume.
    """
    token = _halts.set((*_halts.get(), halt))
    try:
        yield
    finally:
        _halts.reset(token)


def checkpoint() -> None:
    if any(halt() for halt in _halts.get()):
        raise Halted
