"""Finds a kernel's entry point, its parameters, and how its body uses each array."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from tuner.core.errors import InputError, suggestion
from tuner.task.tokens import Tokens, Unit, closing, names_in, split, subscripts, token_at

_KERNEL_MARKS = {"__global__", "__kernel", "kernel"}
_ATTRIBUTES = {"__attribute__", "__launch_bounds__", "__declspec", "alignas", "__align__"}
_CONSTANT = {"const", "constant", "__constant"}
QUALIFIERS = _CONSTANT | {
    *("volatile", "restrict", "__restrict", "__restrict__", "register", "static", "std", "::"),
    *("global", "__global", "private", "__private", "__grid_constant__"),
}
_TYPES = {
    **dict.fromkeys(["half", "__half", "_Float16", "__fp16", "float16_t"], "float16"),
    **dict.fromkeys(["__bf16", "__nv_bfloat16", "nv_bfloat16", "__hip_bfloat16"], "bfloat16"),
    **dict.fromkeys(["bool", "_Bool", "uchar"], "uint8"),
    **dict.fromkeys(["size_t", "ulong"], "uint64"),
    **dict.fromkeys(["long", "ssize_t", "ptrdiff_t"], "int64"),
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float": "float32",
    "double": "float64",
    "char": "int8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
}
MAX_ALIASES = 8
MAX_WORDS = 10_000


@dataclass(frozen=True)
class Parameter:
    """A parameter of a kernel.

    `type` is None if tasks have no such type. `lanes` is 4 for a `float4`. `dimensions` are the
    sizes in its square brackets.
    """

    name: str
    spelt: str
    type: str | None
    is_array: bool
    is_constant: bool
    lanes: int
    dimensions: list[Tokens]


@dataclass(frozen=True)
class Signature:
    """A kernel's entry point."""

    name: str
    parameters: list[Parameter]
    body: Tokens


@dataclass(frozen=True)
class _Function:
    name: str
    head: Tokens
    parameters: Tokens
    body: Tokens


def is_type(word: str) -> bool:
    return word in ("void", "unsigned", "signed", "auto") or _vector(word)[0] in _TYPES


def entry_of(unit: Unit, on_gpu: bool, wanted: str | None, likely: str, place: str) -> Signature:
    """The entry point named `wanted`, or else the only candidate, or else `likely`."""
    macros = {each.name: each.body for each in reversed(unit.defines) if each.parameters is None}
    functions = [replace(f, head=_expanded(f.head, macros)) for f in _functions(unit.code)]
    if on_gpu:
        found = {each.name: each for each in functions if _KERNEL_MARKS & set(each.head)}
    else:
        found = {f.name: f for f in functions if "static" not in f.head and f.name != "main"}
    if not found:
        kind = "__global__ or __kernel function" if on_gpu else "function that is not static"
        raise InputError(f"{place}: it defines no {kind}, so there is nothing to call. Add one.")
    if wanted is not None and wanted not in found:
        raise InputError(f"{place}: it has no entry point {wanted!r}. {suggestion(wanted, found)}")
    outermost = [n for n in found if not any(n in f.body for f in found.values() if f.name != n)]
    name = wanted or (outermost[0] if len(outermost) == 1 else likely)
    if name not in found:
        raise InputError(
            f"{place}: it has several entry points: {', '.join(found)}. Name one as the entry."
        )
    if "template" in found[name].head:
        raise InputError(f"{place}: {name} is a template. Call it from a plain kernel.")
    aliases, parts = macros | _aliases(unit), split(_expanded(found[name].parameters, macros), ",")
    parameters = [
        _parameter(part, aliases, f"{place}: {name}")
        for part in parts
        if list(part) not in ([], ["void"])
    ]
    return Signature(name, parameters, found[name].body)


def _functions(code: Tokens) -> Iterator[_Function]:
    start = at = 0
    while at < len(code):
        if code[at] == "{":
            head = _without_attributes(code[start:at])
            if "(" in head and "=" not in head[: head.index("(")]:
                opening, end = head.index("("), closing(code, at)
                parameters = head[opening + 1 : closing(head, opening)]
                name = token_at(head, opening - 1)
                yield _Function(name, head[:opening], parameters, code[at:end])
                at = end
            elif head[:1] not in (["extern"], ["namespace"]):
                at = closing(code, at)
        if code[at] in ";{}":
            start = at + 1
        at += 1


def _without_attributes(tokens: Tokens) -> list[str]:
    kept, at = [], 0
    while at < len(tokens):
        if tokens[at] in _ATTRIBUTES:
            at = closing(tokens, at + 1)
        else:
            kept.append(tokens[at])
        at += 1
    return kept


def _expanded(tokens: Tokens, aliases: dict[str, Tokens]) -> list[str]:
    """Expands aliases. A macro for a plain number stays, because it may be a knob's default."""
    words = list(tokens)
    aliases = {name: body for name, body in aliases.items() if not "".join(body).isdecimal()}
    for _ in range(MAX_ALIASES):
        words = [part for word in words[:MAX_WORDS] for part in aliases.get(word, [word])]
    return words


def _aliases(unit: Unit) -> dict[str, Tokens]:
    """The `typedef` and `using` aliases. If a type is defined several times, the first counts."""
    aliases: dict[str, Tokens] = {}
    for at, token in enumerate(unit.code):
        if token == "typedef":
            words = split(unit.code[at + 1 :], ";")[0]
            if words and not {"(", "{", "["} & set(words):
                aliases.setdefault(words[-1], words[:-1])
        elif token == "using" and token_at(unit.code, at + 2) == "=":
            aliases.setdefault(unit.code[at + 1], split(unit.code[at + 3 :], ";")[0])
    return aliases


def _parameter(tokens: Tokens, aliases: dict[str, Tokens], place: str) -> Parameter:
    spelt, tokens = " ".join(tokens), _without_attributes(tokens)
    end = tokens.index("[") if "[" in tokens else len(tokens)
    dimensions: list[Tokens] = [
        [word for word in each if word not in QUALIFIERS] for each in subscripts(tokens, end)[0]
    ]
    *words, name = [word for word in tokens[:end] if word not in "()"] or [""]
    words = _expanded(words, aliases)
    stars = words.count("*")
    if not name.isidentifier() or not words or is_type(name):
        raise InputError(f"{place}: the parameter '{spelt}' has no name. Give it one.")
    to_rows = "(" in tokens[:end]  # As in `float (*a)[n]`.
    nested = stars > 1 or (stars and dimensions and not to_rows) or (to_rows and not dimensions)
    if nested or {"&", "struct", "local", "__local"} & set(words):
        raise InputError(
            f"{place}: the parameter '{spelt}' cannot be passed. A kernel takes numbers, and "
            "pointers to arrays of numbers: call it from one that does."
        )
    base = words[: words.index("*")] if stars else words
    kind, lanes = _type_of([word for word in base if word not in QUALIFIERS])
    dimensions = [[], *dimensions] if to_rows else dimensions
    constant = bool(_CONSTANT & set(base))
    return Parameter(name, spelt, kind, bool(stars or dimensions), constant, lanes, dimensions)


def _type_of(words: list[str]) -> tuple[str | None, int]:
    core = {word for word in words if word not in ("signed", "unsigned")} or {"int"}
    core -= {"int"} if core & {"short", "long"} else set()
    if len(core) > 1:
        return None, 1
    word, lanes = _vector(core.pop())
    return _TYPES.get(word) and ("u" if "unsigned" in words else "") + _TYPES[word], lanes


def _vector(word: str) -> tuple[str, int]:
    found = re.fullmatch(r"(\w+?)(2|4|8|16)", word)
    return (found[1], int(found[2])) if found and found[1] in _TYPES else (word, 1)


_UPDATES = {"+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"}


def role_of(parameter: Parameter, body: Tokens) -> str | None:
    """The role that the body shows. None if the array is unused, or passed on and not written."""
    if parameter.is_constant:
        return "in"
    uses = list(_uses(parameter.name, body))
    if "write" in uses or "update" in uses:
        return "out" if uses[0] == "write" else "inout"
    return "in" if set(uses) == {"read"} else None


def roles_of(entry: Signature) -> dict[str, str]:
    """Each array's role. An unclear one is an output if others are const, or none is an output."""
    arrays = [each for each in entry.parameters if each.is_array]
    roles = {each.name: role_of(each, entry.body) for each in arrays}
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
            yield "passed on"
        elif token_at(body, after) == "=":
            yield "update" if name in split(body[after:], ";")[0] else "write"
        else:
            updated = token_at(body, after) in _UPDATES or before in ("++", "--")
            yield "update" if updated else "read"


def extents_of(parameter: Parameter, body: Tokens, sizes: Collection[str]) -> list[str] | None:
    """The array's extents in terms of `sizes`, if each subscript is like `a[i * n + j]`."""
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
    """The size that bounds each index, for the indices that have exactly one."""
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
