"""Writes a kernel's source once for each config, so that all of them compile as one file."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tuner.core.config import Config, macro_of
from tuner.task.files import include_folders, included_names
from tuner.task.task import Task
from tuner.task.tokens import Tokens, closing, split, unit_of, without_comments

_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")
_DECIDES_INCLUDES = re.compile(r"\s*#\s*(if|el|endif|define|undef|include)")
_WITH_ARGUMENTS = {"__attribute__", "__asm__", "__asm", "asm", "_Alignas", "__typeof__", "typeof"}
_WORD = re.compile(
    r"""(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|__attribute__\s*\(\s*\(\s*\w+)"""
    r"|(?P<member>(?:\.|->)\s*)?(?P<name>\w+)"
)
_TAGS = "struct", "union", "enum"


def whole_source(task: Task, backend: str, source: str, flags: Sequence[str]) -> str:
    """The source, with the task's own headers in place of the lines that include them."""
    own, folders = task.sources(backend).paths, [*include_folders(flags), ""]

    def lines_of(path: str, open_paths: list[str]) -> Iterator[str]:
        text = re.sub(r"\r\n?", "\n", task.files[path].content.decode("utf-8-sig", "replace"))
        pairs = list(zip(text.split("\n"), without_comments(text).split("\n"), strict=True))
        guard = f"FLEET_ONCE_{own.index(path)}"
        is_once = any(_ONCE.match(code) for _, code in pairs)
        yield from [f"#ifndef {guard}", f"#define {guard}"] if is_once else []
        for line, code in pairs:
            places = (
                posixpath.normpath(posixpath.join(folder, name))
                for name in included_names(code.encode())
                for folder in [posixpath.dirname(path), *folders]
            )
            header = next((place for place in places if place in own), None)
            if header and header not in open_paths:
                yield from lines_of(header, [*open_paths, header])
            if not (header or _ONCE.match(code)):
                yield line
            elif "/*" in line and "*/" not in line:  # A comment that goes on below.
                yield "/*"
        yield from ["#endif"] if is_once else []

    source = posixpath.normpath(source)
    return "\n".join(lines_of(source, [source]))


def includes_of(text: str) -> str:
    """Only the directives that decide which headers it includes. Empty if it includes none."""
    lines = without_comments(re.sub(r"\\\n", " ", text)).split("\n")
    kept = [line.strip() for line in lines if _DECIDES_INCLUDES.match(line)]
    return "\n".join(kept) if included_names("\n".join(kept).encode()) else ""


def with_config(text: str, config: Config, renamed: Collection[str], index: int) -> str:
    """The text with its knobs defined and its names made its own. It leaves no macro behind."""
    changes = (each for each in unit_of(text).directives if each[0] in ("define", "undef"))
    macros = list(dict.fromkeys(name for each in changes for name in each[1:2]))
    values = {name: macro_of(value) for name, value in config.items()}
    values |= {name: own_name(name, index) for name in sorted(renamed)}
    macros = [name for name in macros if name not in values]
    sets_options = re.search(r"pragma\s+GCC\s+(optimize|target)", text)
    lines = [f'#pragma push_macro("{name}")' for name in macros]
    lines += [f"#define {name} {value}" for name, value in values.items()]
    lines += (
        ["#pragma GCC push_options", text, "#pragma GCC pop_options"] if sets_options else [text]
    )
    lines += ["", *(f"#undef {name}" for name in values)]
    return "\n".join([*lines, *(f'#pragma pop_macro("{name}")' for name in macros), ""])


def own_name(name: str, index: int) -> str:
    return f"{name}_fleet{index}"


def with_own_names(preprocessed: str, index: int) -> str:
    """The task's own part of a compiler's -E output, with its file's names made the variant's.

    No macro is left in it, so a new name cannot change what one expands to.
    """
    code = own_code(preprocessed)
    names, ours, all_words = defined_names(code), _counts(code), _counts(preprocessed)

    def renamed(word: re.Match[str]) -> str:
        name = word["name"]
        is_of_a_header = word["member"] and all_words[name] > ours[name]
        return own_name(word[0], index) if name in names and not is_of_a_header else word[0]

    return re.sub(r"\n\s*\n", "\n", _WORD.sub(renamed, code)).strip()


def _counts(code: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", re.sub(r"(?m)^# \d.*", "", code)))


def own_code(preprocessed: str) -> str:
    """The lines of a compiler's -E output that are from the task's files: the relative paths."""
    parts = re.split(r'^# \d+ "(.*)".*$', preprocessed, flags=re.M)
    pairs = zip(parts[1::2], parts[2::2], strict=True)
    return "".join(text for path, text in pairs if not path.startswith(("/", "<")))


def defined_names(code: str) -> set[str]:
    """The functions, variables, types and constants that preprocessed C defines at file scope."""
    names: set[str] = set()
    for tokens, has_body in _declarations(without_attributes(unit_of(code).code)):
        for at, token in enumerate(tokens):
            if token == "{" and tokens[at - 2] in _TAGS:
                names.add(tokens[at - 1])
            if token == "{" and "enum" in tokens[max(0, at - 2) : at]:
                items = split(tokens[at + 1 : closing(tokens, at)], ",")
                names.update(item[0] for item in items if item)
        is_own = has_body or "static" in tokens or "typedef" in tokens
        for declarator in split(tokens, ","):
            name, is_function = _declared(split(declarator, "=")[0])
            if is_own or "=" in declarator or not (is_function or "extern" in tokens):
                names.add(name)
    return {name for name in names if name.isidentifier() and name not in _TAGS}


def function_names(text: str, mark: str) -> set[str]:
    """The functions of a CUDA or HIP source that are `__global__`, or have another mark."""
    tokens, names = unit_of(text).code, set[str]()
    for start in (at for at, token in enumerate(tokens) if token == mark):
        called = (at for at in range(start, len(tokens)) if _token_at(tokens, at + 1) == "(")
        names.update([next((tokens[at] for at in called if not tokens[at].startswith("__")), "")])
    return {name for name in names if name.isidentifier()}


def _token_at(tokens: Tokens, at: int) -> str:
    return tokens[at] if 0 <= at < len(tokens) else ""


def without_attributes(tokens: Tokens) -> list[str]:
    kept, at = [], 0
    while at < len(tokens):
        if tokens[at] in _WITH_ARGUMENTS and _token_at(tokens, at + 1) == "(":
            at = closing(tokens, at + 1)
        else:
            kept.append(tokens[at])
        at += 1
    return kept


def _declarations(tokens: Tokens) -> Iterator[tuple[Tokens, bool]]:
    """Each declaration at file scope, and whether a function's body follows it."""
    start = at = 0
    while at < len(tokens):
        is_body = tokens[at] == "{" and tokens[at - 1] in ")]" and "=" not in tokens[start:at]
        end = closing(tokens, at) if tokens[at] in "([{" else at
        if is_body or tokens[at] == ";":
            yield tokens[start:at], is_body
            start = end + 1
        at = end + 1


def _declared(tokens: Tokens) -> tuple[str, bool]:
    """The name that a declarator declares, if any, and whether it is a function's."""
    name, at = "", 0
    while at < len(tokens):
        token = tokens[at]
        if token == "{":
            name, at = "", closing(tokens, at)
        elif token in "[)" or (token == "(" and _token_at(tokens, at + 1) != "*"):
            return name, token == "("
        elif token.isidentifier():
            name = "" if _token_at(tokens, at - 1) in _TAGS else token
        at += 1
    return name, False
