"""What a kernel's body shows of its arrays: which it writes, and how long they are."""

from collections.abc import Collection, Iterator, Mapping

from tuner.interop.drafting.signature import Parameter, Signature
from tuner.interop.drafting.tokens import Tokens, names_in, split, subscripts, token_at

_UPDATES = {"+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"}


def role_shown(parameter: Parameter, body: Tokens) -> str | None:
    """None if it is handed on, or never named, and is not seen to be written."""
    if parameter.is_constant:
        return "in"
    uses = list(_uses(parameter.name, body))
    if "write" in uses or "update" in uses:
        return "out" if uses[0] == "write" else "inout"
    return "in" if set(uses) == {"read"} else None


def roles_of(entry: Signature) -> dict[str, str]:
    """Where nothing is shown: one who marks inputs as const has left it off for a reason."""
    arrays = [each for each in entry.parameters if each.is_array]
    roles = {each.name: role_shown(each, entry.body) for each in arrays}
    for name in [name for name, role in roles.items() if role is None]:
        has_output = any(role in ("out", "inout") for role in roles.values())
        roles[name] = "out" if any(a.is_constant for a in arrays) or not has_output else "in"
    return {name: role or "in" for name, role in roles.items()}


def _uses(name: str, body: Tokens) -> Iterator[str]:
    for at in (at for at, each in names_in(body) if each == name):
        indices, after = subscripts(body, at + 1)
        before = token_at(body, at - 1)
        is_prefix = token_at(body, at - 2) in ("(", ",", "=", ";", "{", "}", ")")
        if token_at(body, after) == ".":
            after += 2
        if not (indices or (before == "*" and is_prefix)) or (before == "&" and is_prefix):
            yield "handed on"
        elif token_at(body, after) == "=":
            yield "update" if name in split(body[after:], ";")[0] else "write"
        else:
            updated = token_at(body, after) in _UPDATES or before in ("++", "--")
            yield "update" if updated else "read"


def extents_shown(parameter: Parameter, body: Tokens, sizes: Collection[str]) -> list[str] | None:
    """In terms of `sizes`, if every subscript is a plain one, such as `a[i * n + j]`."""
    declared = parameter.dimensions
    if declared and all(d and all(t in sizes or not t.isidentifier() for t in d) for d in declared):
        return [" ".join(each) for each in declared]
    bounds, found = _bounds(body, sizes), set()
    for at in (at for at, each in names_in(body) if each == parameter.name):
        indices = subscripts(body, at + 1)[0]
        found.add(_extents(indices[0], bounds, sizes) if len(indices) == 1 else None)
    only = found.pop() if len(found) == 1 else None
    return list(only) if only else None


def _bounds(body: Tokens, sizes: Collection[str]) -> dict[str, str]:
    """The size that each index stays under, where it has just one."""
    found: dict[str, set[str]] = {}
    for at, name in names_in(body):
        if token_at(body, at + 1) in ("<", ">=") and token_at(body, at + 2) in sizes:
            found.setdefault(name, set()).add(body[at + 2])
    return {name: each.pop() for name, each in found.items() if len(each) == 1}


def _extents(
    index: Tokens, bounds: Mapping[str, str], sizes: Collection[str]
) -> tuple[str, ...] | None:
    terms = sorted(split(index, "+"), key=len, reverse=True)
    match terms:
        case [[only]] if only in bounds:
            return (bounds[only],)
        case [["0"]]:
            return ("1",)
        case [[a, "*", b], [_]]:
            row, width = (b, a) if a in sizes else (a, b)
            return (bounds[row], width) if row in bounds and width in sizes else None
    return None
