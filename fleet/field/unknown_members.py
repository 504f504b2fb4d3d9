"""Keeps the members that a newer Fleet has added to a record, or to any dataclass within it.

A value that came with such members is of a subclass that carries them. It is equal to the plain
value, `asdict` leaves them out, and `replace` hands them on. A value that is made anew has none,
so they never end up describing something else.
"""

from dataclasses import InitVar, field, fields, is_dataclass, make_dataclass
from functools import cache
from typing import Any

_CARRIED = "unknown_members"


def with_unknown(value: Any, stored: Any) -> Any:
    """The value that was read from `stored`, with the members that reading left out."""
    if is_dataclass(value) and isinstance(stored, dict):
        kind: Any = type(value)
        known = _known_members(value)
        known |= {name: with_unknown(known[name], stored[name]) for name in known.keys() & stored}
        if unknown := {name: each for name, each in stored.items() if name not in known}:
            return _carrier(kind)(**known, **{_CARRIED: unknown})
        return kind(**known)
    if isinstance(value, list | tuple):
        return type(value)(map(with_unknown, value, stored))
    if isinstance(value, dict):
        return dict(zip(value, map(with_unknown, value.values(), stored.values()), strict=True))
    return value


def members_of(value: Any) -> dict[str, Any]:
    """All its members. Unlike `asdict` it copies nothing: msgpack calls it for nested ones."""
    return _known_members(value) | getattr(value, _CARRIED, {})


def _known_members(value: Any) -> dict[str, Any]:
    return {member.name: getattr(value, member.name) for member in fields(value)}


@cache
def _carrier(kind: Any) -> Any:
    compared = [member.name for member in fields(kind) if member.compare]

    def after_init(self: Any, unknown: dict[str, Any]) -> None:
        object.__setattr__(self, _CARRIED, unknown)
        if hasattr(kind, "__post_init__"):
            kind.__post_init__(self)

    def equals(self: Any, other: Any) -> bool:
        return isinstance(other, kind) and all(
            getattr(self, name) == getattr(other, name) for name in compared
        )

    # `fields` does not list an InitVar, and `replace` passes on one that has a default.
    return make_dataclass(
        kind.__name__,
        [(_CARRIED, InitVar, field(default=None, kw_only=True))],
        bases=(kind,),
        namespace={"__post_init__": after_init, "__eq__": equals, "__hash__": kind.__hash__},
        eq=False,
        frozen=kind.__dataclass_params__.frozen,
    )
