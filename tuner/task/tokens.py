"""A tokeniser for C and its GPU dialects."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Tokens = Sequence[str]

_COMMENT_OR_TEXT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S
)
_TOKEN = re.compile(
    r"[^\W\d]\w*|\.?\d(?:[eEpP][-+]|[\w.])*|->|::|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S"
)
_OPENING, _CLOSING = "([{", ")]}"


@dataclass(frozen=True)
class Define:
    """A `#define`. `parameters` is None unless it is a function-like macro."""

    name: str
    parameters: Tokens | None
    body: Tokens


@dataclass(frozen=True)
class Unit:
    """A source as tokens. `code` has both sides of every `#if`. A directive omits its `#`."""

    code: Tokens
    directives: Sequence[Tokens]
    defines: Sequence[Define]


def unit_of(text: str) -> Unit:
    text = re.sub(r"\\\n", "", re.sub(r"\r\n?", "\n", text))
    text = _COMMENT_OR_TEXT.sub(lambda found: " " if found[0][0] == "/" else " 0 ", text)
    code: list[str] = []
    directives, defines = [], []
    for line in text.split("\n"):
        tokens = _TOKEN.findall(line)
        if tokens[:1] != ["#"]:
            code += tokens
        elif len(tokens) > 1:
            directives.append(tokens[1:])
        if found := re.match(r"\s*#\s*define\s+(\w+)(?:\(([^)]*)\))?(.*)", line):
            parameters = None if found[2] is None else _TOKEN.findall(found[2])
            defines.append(Define(found[1], parameters, _TOKEN.findall(found[3])))
    return Unit(code, directives, defines)


def without_comments(text: str) -> str:
    """Keeps strings, and each line's number."""

    def kept(found: re.Match[str]) -> str:
        return " " + "\n" * found[0].count("\n") if found[0][0] == "/" else found[0]

    return _COMMENT_OR_TEXT.sub(kept, re.sub(r"\r\n?", "\n", text))


def closing(tokens: Tokens, at: int) -> int:
    """The index of the bracket that closes the one at `at`, or else the last index."""
    depth = 0
    for index in range(at, len(tokens)):
        depth += (tokens[index] in _OPENING) - (tokens[index] in _CLOSING)
        if depth == 0:
            return index
    return len(tokens) - 1


def split(tokens: Tokens, separator: str) -> list[Tokens]:
    """Splits at each separator that is outside all brackets."""
    parts: list[Tokens] = []
    start = at = 0
    while at < len(tokens):
        if tokens[at] == separator:
            parts.append(tokens[start:at])
            start = at + 1
        at = (closing(tokens, at) if tokens[at] in _OPENING else at) + 1
    return [*parts, tokens[start:]]


def subscripts(tokens: Tokens, at: int) -> tuple[list[Tokens], int]:
    """The contents of the square brackets from `at` on, and the index after them."""
    found = []
    while token_at(tokens, at) == "[":
        end = closing(tokens, at)
        found.append(tokens[at + 1 : end])
        at = end + 1
    return found, at


def token_at(tokens: Tokens, at: int) -> str:
    return tokens[at] if 0 <= at < len(tokens) else ""


def names_in(tokens: Tokens) -> Iterator[tuple[int, str]]:
    """Each identifier with its index, except members such as the `x` of `a.x`."""
    for at, token in enumerate(tokens):
        if token.isidentifier() and token_at(tokens, at - 1) not in (".", "->", "::"):
            yield at, token
