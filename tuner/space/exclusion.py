"""What a rule of a space is, and a ban's expression as one."""

from collections.abc import Callable
from typing import Protocol

from tuner.core.errors import InputError
from tuner.space.bounds import Spans
from tuner.space.expression import Expression, Scope


class Exclusion:
    """Holds wherever `where` does not match. That matches no config which lacks a knob of it."""

    def __init__(self, where: Expression) -> None:
        self._where = where
        self.text = f"not ({where.text})"
        self.reason = f"banned: {where.text}"
        self.place = where.place
        self.names = where.names

    def holds(self, scope: Scope, inactive: bool = True) -> bool:
        try:
            return not (self.names <= scope.keys() and self._where.holds(scope))
        except InputError:
            return True  # An edit of the task has given a knob values of another type.

    def truth(self, spans: Spans) -> bool | None:
        matches = self._where.truth(spans) if all(map(spans.get, self.names)) else None
        return None if matches is None else not matches


class Rule(Protocol):
    """See `Expression`."""

    text: str
    place: str
    reason: str
    names: set[str]

    def holds(self, scope: Scope, inactive: bool = ...) -> bool: ...

    @property
    def truth(self) -> Callable[[Spans], bool | None]: ...
