"""For those who read the same records again and again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from fleet.field.base import Documents
from fleet.field.codec import Record, decode

R = TypeVar("R", bound=Record)


class Cache:
    """Only what has changed is read, and an unchanged record is the same object as before."""

    def __init__(self, field: Documents) -> None:
        self._field = field
        self._kept: dict[str, dict[str, tuple[int, Any]]] = {}
        self._fresh: set[str] | None = None

    @contextmanager
    def at_one_moment(self) -> Iterator[None]:
        """Within it, each kind is asked for only once."""
        outer, self._fresh = self._fresh, set() if self._fresh is None else self._fresh
        try:
            yield
        finally:
            self._fresh = outer

    def all(self, kind: type[R]) -> list[R]:
        """Oldest revision first."""
        kept = self._kept.get(kind.KIND, {})
        if kind.KIND not in (self._fresh or ()):
            listed = self._field.revisions(kind.KIND)
            kept = {id: each for id, each in kept.items() if listed.get(id) == each[0]}
            if changed := listed.keys() - kept.keys():
                for each in self._field.documents(kind.KIND, changed):
                    kept[each.id] = each.revision, decode(kind, each.body)
            self._kept[kind.KIND] = kept
        if self._fresh is not None:
            self._fresh.add(kind.KIND)
        return [record for _, record in sorted(kept.values(), key=lambda pair: pair[0]) if record]
