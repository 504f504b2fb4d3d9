"""Stores bans. Each write names the revision that it changes, so no concurrent change is lost."""

import ast
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from itertools import chain, count

from fleet.core.errors import FieldError
from fleet.core.identity import author
from fleet.field.base import Documents
from fleet.field.codec import decode, fetch_all, store
from fleet.field.records import Ban, BanChange, BanText, DismissedHint, Subject
from tuner.core.config import digest_of
from tuner.search.hints import Hint

ID_LENGTH = 6


class Conflict(Exception):
    """Someone else has changed the ban in a way that cannot be merged."""


def region_of(text: BanText) -> str:
    """A digest that is equal for bans that differ only in their reason and their spacing."""
    return digest_of(_respaced(text.where), text.task, text.device, text.shape or None)


@lru_cache(maxsize=8192)
def _respaced(where: str) -> str:
    where = " ".join(where.splitlines()).strip()
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        where = ast.unparse(ast.parse(where, mode="eval"))
    return where


def suggested(subject: Subject, hint: Hint) -> BanText:
    reason = f"all {hint.failed} tried have failed ({hint.cause})"
    return BanText(hint.where, subject.task, reason, subject.device, subject.shape or None)


class BanStore:
    """Adds, changes and lifts the bans in a field."""

    def __init__(self, field: Documents) -> None:
        self._field = field

    def bans(self) -> list[Ban]:
        """All bans, including lifted ones, oldest first."""
        return sorted(fetch_all(self._field, Ban), key=lambda ban: ban.changes[0].at)

    def ids_by_region(self) -> dict[str, list[str]]:
        """The ids of each region's bans, active ones first."""
        ids: dict[str, list[str]] = {}
        for ban in sorted(self.bans(), key=lambda ban: ban.lifted):
            ids.setdefault(region_of(ban.text), []).append(ban.id)
        return ids

    def add(self, text: BanText, id: str | None = None, known: list[str] | None = None) -> Ban:
        """Adds or updates a ban. With no id, the same region always gives the same ban.

        `known` is the region's entry in `ids_by_region`, which saves reading every ban again.
        """
        if id is not None:
            return self._change(id, lambda now: text)
        known = self.ids_by_region().get(region_of(text), []) if known is None else known
        return self._add_at(text, known, lambda now: region_of(now.text) == region_of(text))

    def add_beside(self, text: BanText) -> Ban:
        """Adds a ban without changing any other, even one of the same region."""
        return self._add_at(text, [], lambda now: now.text == text and not now.lifted)

    def _add_at(self, text: BanText, known: list[str], may_replace: Callable[[Ban], bool]) -> Ban:
        """Stores the ban under the first id that is free or replaceable. `known` ids go first."""

        def if_free(now: Ban | None) -> BanText:
            if now and not may_replace(now):
                raise Conflict
            return text

        ids = chain(known, (digest_of(region_of(text), salt)[:ID_LENGTH] for salt in count()))
        while True:
            with suppress(Conflict):
                return self._change(next(ids), if_free)

    def amend(self, seen: Ban, text: BanText) -> Ban:
        """Applies the changes from `seen` to `text`, and keeps others' changes to other keys."""

        def merged(now: Ban | None) -> BanText:
            if now is None or now.lifted:
                raise Conflict(f"{_last_author(now)} lifted it meanwhile")
            before, theirs = asdict(seen.text), asdict(now.text)
            mine = {key: value for key, value in asdict(text).items() if value != before[key]}
            for key, value in mine.items():
                if theirs[key] not in (before[key], value):
                    raise Conflict(f"{_last_author(now)} changed its {key!r} meanwhile")
            return replace(now.text, **mine)

        return self._change(seen.id, merged)

    def dismiss(self, text: BanText, dismissed: bool = True) -> None:
        """Hides a suggested ban from everyone."""
        store(self._field, region_of(text), DismissedHint(region_of(text), dismissed, author()))

    def lift(self, seen: Ban) -> Ban:
        def if_unchanged(now: Ban | None) -> BanText:
            if now and not now.lifted and now.text != seen.text:
                raise Conflict(f"{_last_author(now)} changed it meanwhile")
            return (now or seen).text

        return self._change(seen.id, if_unchanged, lifted=True)

    def _change(
        self, id: str, text_of: Callable[[Ban | None], BanText], lifted: bool = False
    ) -> Ban:
        while True:
            document = self._field.get(Ban.KIND, id)
            now = decode(Ban, document.body) if document else None
            if document and not now:
                raise FieldError(f"ban {id} cannot be read here, so it is left as it is.")
            text = text_of(now)
            if now and (now.text, now.lifted) == (text, lifted):
                return now
            change = BanChange(text, lifted, author(), time.time())
            ban = replace(now, changes=[*now.changes, change]) if now else Ban(id, [change])
            if store(self._field, id, ban, over=document.revision if document else 0):
                return ban


def _last_author(ban: Ban | None) -> str:
    return ban.changes[-1].author if ban else "someone"
