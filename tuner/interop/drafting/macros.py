"""Finds a source's knobs, which are the macros it uses but does not define, and guesses values."""

import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tuner.backends.c.compiler import find_compiler
from tuner.core.config import Value
from tuner.core.errors import InputError
from tuner.interop.drafting.signature import QUALIFIERS, is_type
from tuner.task.tokens import Tokens, Unit, closing, names_in, split, token_at

_STATEMENTS = {"return", "else", "case", "goto", "do", "sizeof", "new", "delete", "throw"}
_KEYWORDS = {
    *_STATEMENTS,
    *QUALIFIERS,
    *("if", "for", "while", "switch", "default", "break", "continue", "true", "false", "defined"),
    *("struct", "union", "enum", "class", "typedef", "typename", "template", "using", "namespace"),
    *("extern", "inline", "constexpr", "nullptr", "this", "kernel", "local", "asm", "operator"),
    *("threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize", "dim3", "public", "protected"),
    *("GCC", "clang", "loop", "unroll", "ivdep", "omp", "parallel", "simd"),
    *("full", "enable", "disable", "assume_safety"),
    *("NULL", "INFINITY", "NAN", "MAXFLOAT", "HUGE_VAL", "HUGE_VALF"),
}
_RESERVED = re.compile(
    r"_[_A-Z].*|.*_t|.*_cast|(CLK?|CUDART|FLT|DBL|cl|memory)_.*|hip[A-Z]\w*_[xyz]"
    r"|M_(PI|E|LN|LOG|SQRT|\d)\w*|U?(INT|LONG|CHAR|SHRT)\d*_(MAX|MIN)"
)
_PRAGMAS = {"unroll", "unroll_count", "vectorize_width", "simdlen", "num_threads", "collapse"}
_SMALL_KNOB = re.compile(r"unroll|vec|width|lane|simd|per_|tile_size|^[a-z]{1,2}$", re.I)
_SWITCH = re.compile(r"^(use|with|do|enable)_", re.I)
_THREADS = re.compile(r"block|thread|local|group", re.I)


@dataclass(frozen=True)
class Macro:
    """A knob found in the source. `default` is its value under an `#ifndef`."""

    name: str
    values: list[Value]
    default: Value | None = None


def knobs_of(unit: Unit, system_headers: Sequence[str], on_gpu: bool) -> list[Macro]:
    defaults = _defaults(unit)
    defined = {each.name for each in unit.defines} - defaults.keys()
    texts = [unit.code, *_directive_texts(unit)]
    for define in unit.defines:
        texts.append(["0" if t in (define.parameters or ()) else t for t in define.body])
    declared = {name for text in texts for name in _declared(text)}
    known = defined | declared | _KEYWORDS | _system_names(system_headers)
    used = dict.fromkeys(name for text in texts for name in _used(text))
    return [
        Macro(name, _values(name, defaults.get(name), unit, on_gpu), defaults.get(name))
        for name in used
        if name in defaults or not (name in known or is_type(name) or _RESERVED.fullmatch(name))
        if name.isascii()
    ]


def switches_of(unit: Unit) -> list[str]:
    """The macros that are only tested for being defined. They cannot be knobs, which always are."""
    defined = {each.name for each in unit.defines}
    tested = [name for each in unit.directives for name in _ifdef_names(each)]
    return [n for n in dict.fromkeys(tested) if n not in defined and not _RESERVED.fullmatch(n)]


def _ifdef_names(directive: Tokens) -> list[str]:
    """The names that `#ifdef`, `#ifndef` or `defined` tests."""
    if directive[0] in ("ifdef", "ifndef"):
        return list(directive[1:2])
    words = [each for each in directive if each != "("]
    return [token_at(words, at + 1) for at, each in enumerate(words) if each == "defined"]


def _defaults(unit: Unit) -> dict[str, Value]:
    defaults: dict[str, Value] = {}
    for guard, following in zip(unit.directives, unit.directives[1:], strict=False):
        negated = guard[0] == "ifndef" or "!" in guard
        if negated and following[0] == "define" and list(following[1:2]) == _ifdef_names(guard):
            match [token for token in following[2:] if token not in "()"]:
                case [number] if number.isdecimal() and len(number) < 10:
                    defaults[following[1]] = int(number)
    return defaults


def _directive_texts(unit: Unit) -> Iterator[Tokens]:
    for directive in unit.directives:
        if directive[0] in ("if", "elif"):
            yield [token for token in directive[1:] if token not in _ifdef_names(directive)]
        elif directive[0] == "pragma":
            words = [token for token in directive if token != "("]
            yield from (words[at + 1 : at + 2] for at, w in enumerate(words) if w in _PRAGMAS)


def _used(tokens: Tokens) -> Iterator[str]:
    hidden_until = -1
    for at, name in names_in(tokens):
        if name == "__attribute__":  # Of the words in it, only the arguments are values.
            hidden_until = closing(tokens, at + 1)
        is_attribute = at < hidden_until and name.islower() and "size" not in name
        if token_at(tokens, at + 1) not in ("(", "::") and not is_attribute:
            yield name


def _declared(tokens: Tokens) -> Iterator[str]:
    """The declared names: variables, functions, types, labels and members of enumerations."""
    for at, name in names_in(tokens):
        following = token_at(tokens, at + 1)
        if name == "enum" and "{" in tokens[at : at + 3]:
            start = tokens.index("{", at)
            members = split(tokens[start + 1 : closing(tokens, start)], ",")
            yield from (member[0] for member in members if member)
        elif name == "typedef":
            words = split(tokens[at:], ";")[0]
            yield words[words.index("__attribute__") - 1] if "__attribute__" in words else words[-1]
        elif name == "goto":
            yield following
        elif following == "(" and not _begins_a_declaration(tokens, at):
            yield name
        elif name not in _STATEMENTS and _begins_a_declaration(tokens, at):
            if not name.isupper():  # In capitals it may be a knob that names a type.
                yield name
            yield from _declarators(tokens, at + 1)
    for at, token in enumerate(tokens):  # As after `vector<float>` or `__align__(16)`.
        if token in (">", ")", "}") and token_at(tokens, at + 2) in ("=", "["):
            yield tokens[at + 1]


def _begins_a_declaration(tokens: Tokens, at: int) -> bool:
    following = token_at(tokens, at + 1)
    if following not in ("*", "&", "("):
        return following.isidentifier()
    if following == "(":
        return is_type(tokens[at]) and token_at(tokens, at + 2) == "*"
    before = token_at(tokens, at - 1)
    surely_a_type = is_type(tokens[at]) or tokens[at].endswith("_t") or before in QUALIFIERS
    starts = before in ("", ";", "{", "}") and token_at(tokens, at + 3) == "="
    return surely_a_type or starts


def _declarators(tokens: Tokens, at: int) -> Iterator[str]:
    """The names that one declaration declares, such as `a` and `b` in `int a = 1, b;`."""
    wanted = True
    while at < len(tokens) and tokens[at] not in (";", ")", "}"):
        token = tokens[at]
        if wanted and token.isidentifier() and token not in QUALIFIERS:
            if not token_at(tokens, at + 1).isidentifier() or not token.isupper():
                yield token
            wanted = False
        elif token == ",":
            wanted = True
        elif token in "([{" and not wanted:
            if token == "{" and tokens[at - 1] == ")":
                return
            at = closing(tokens, at)
        at += 1


def _system_names(headers: Collection[str]) -> set[str]:
    """The macros and variables that these headers define, by this machine's C compiler."""
    probe = "".join(f"#if __has_include(<{h}>)\n#include <{h}>\n#endif\n" for h in headers)
    with suppress(InputError, OSError, subprocess.TimeoutExpired):
        command = [*find_compiler(), "-E", "-P", "-dD", "-x", "c", "-"]
        done = subprocess.run(command, input=probe.encode(), capture_output=True, timeout=60)
        text = done.stdout.decode(errors="replace")
        names = r"#define (\w+)|^(?:extern|typedef) [^(\n]*\b(\w+);|^\s+([A-Z_]\w{3,}) *[=,]"
        return {name for found in re.findall(names, text, re.M) for name in found}
    return set()


def _values(name: str, default: Value | None, unit: Unit, on_gpu: bool) -> list[Value]:
    conditions = [each for each in unit.directives if each[0] in ("if", "elif")]
    around = [
        (token_at(text, at - 1), token_at(text, at + 1), token_at(text, at + 2))
        for text in [unit.code, *conditions]
        for at, token in enumerate(text)
        if token == name
    ]
    if any(after.isidentifier() for _, after, _ in around):
        return ["float", "double"]
    own = {default} if isinstance(default, int) else set()
    if around and all(after in ("==", "!=") and n.isdecimal() for _, after, n in around):
        return sorted({0, 1, *own, *(int(number) for *_, number in around)})
    tested = around and all(
        before in ("if", "elif", "!", "&&", "||") or after in ("?", "&&", "||")
        for before, after, _ in around
    )
    in_if = f" if ( {name} ) " in f" {' '.join(unit.code)} "
    if (tested or in_if or _SWITCH.search(name)) and own <= {0, 1}:
        return [0, 1]
    if isinstance(default, int):
        return sorted({default // 2 or default, default, 2 * default or 1, 4 * default})
    if on_gpu and is_block(name):
        return [1, 2, 4] if re.search("_[yz]$", name, re.I) else [32, 64, 128, 256]
    return [1, 2, 4, 8] if _SMALL_KNOB.search(name) else [8, 16, 32, 64, 128]


def is_block(name: str) -> bool:
    """Whether the name suggests the number of threads in a GPU block."""
    return bool(_THREADS.search(name)) and not re.search("per|use", name, re.I)
