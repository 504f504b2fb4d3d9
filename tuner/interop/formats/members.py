"""Takes the members of another tuner's JSON, and says which is missing or misspelt."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}
# Other tools add keys of their own, so only a key this near to one of ours is taken for a slip.
NEARNESS = 0.88


class Flaw(Exception):
    """An `InputError` that still lacks its place."""


def member(holder: Any, key: str, kind: type, default: Any = ...) -> Any:
    if not isinstance(holder, dict):
        raise Flaw(f"{holder!r:.40} should be an object.")
    if default is not ... and holder.get(key) is None:
        return default
    if key not in holder:
        raise Flaw(f"{key!r} is missing.")
    if not isinstance(holder[key], kind):
        raise Flaw(f"{key!r} should be {_KINDS[kind]}, not {holder[key]!r:.40}.")
    return holder[key]


def refuse_slips(holder: Any, known: Collection[str], others: Collection[str] = ()) -> None:
    """A key that is nearly a known one which is not there. `others` are right as they are."""
    if not isinstance(holder, dict):
        return
    if strange := [key for key in holder if key not in known and key not in others]:
        absent = {name.lower(): name for name in known if name not in holder}
        for key in strange:
            if near := get_close_matches(key.strip().lower(), absent, 1, NEARNESS):
                raise Flaw(f"unknown key {key!r}. Did you mean {absent[near[0]]!r}?")
