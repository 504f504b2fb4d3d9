"""A tokeniser for C and its GPU dialects."""

import re
from collections.abc import Sequence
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
class Unit:
    """A source as tokens. `code` has both sides of every `#if`. A directive omits its `#`."""

    code: Tokens
    directives: Sequence[Tokens]


def unit_of(text: str) -> Unit:
    text = re.sub(r"\\\n", "", re.sub(r"\r\n?", "\n", text))
    text = _COMMENT_OR_TEXT.sub(lambda found: " " if found[0][0] == "/" else " 0 ", text)
    code: list[str] = []
    directives = []
    for line in text.split("\n"):
        tokens = _TOKEN.findall(line)
        if tokens[:1] != ["#"]:
            code += tokens
        elif len(tokens) > 1:
            directives.append(tokens[1:])
    return Unit(code, directives)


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
