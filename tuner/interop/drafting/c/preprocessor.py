"""Runs a C preprocessor over a source whose knobs have no values yet.

A macro that is a whole number decides each `#if` as usual, but stays a name in the code. So the
code still shows where a size or a knob is used.
"""

import io
import posixpath
import re
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import pcpp

from tuner.core.errors import InputError
from tuner.interop.drafting.c.syntax import whole_number

MAX_EXPANSIONS = 100_000
# What the parser is told in place of words that its grammars lack.
KERNEL, LOCAL, CONSTANT = "__kernel_mark", "__local_mark", "__constant_mark"
_COMMON = {"__GNUC__": "12", "__align__(n)": "__attribute__((aligned(n)))", "__extension__": ""}
_CPP = {"__cplusplus": "201703L"}
_CUDA = _CPP | {
    "__global__": f"__attribute__(({KERNEL}))",
    "__constant__": f"__attribute__(({CONSTANT}))",
    "__launch_bounds__(...)": "__attribute__((launch_bounds(__VA_ARGS__)))",
    **dict.fromkeys(["__device__", "__host__", "__managed__", "__shared__"], ""),
    **dict.fromkeys(["__grid_constant__", "__forceinline__", "__cluster_dims__(...)"], ""),
}
_SPACES = {"global": "", "private": "", "read_only": "", "write_only": ""} | {
    word: f"__attribute__(({mark}))"
    for word, mark in [("kernel", KERNEL), ("local", LOCAL), ("constant", CONSTANT)]
}
# After a `*`, the grammars take no attribute, and no macro from a header that was not read.
_POINTER_EXTRAS = re.compile(r"\*\s*(\w*RESTRICT\b|__attribute__\s*\(\((\([^()]*\)|[^()])*\)\))")
_PREDEFINED = {
    "c": {"_Complex": "__attribute__((_Complex))", "_Thread_local": ""},
    "c++": _CPP,
    "cuda": _CUDA | {"__CUDACC__": "1", "__CUDACC_RTC__": "1", "__CUDA_ARCH__": "900"},
    "hip": _CUDA | {"__HIPCC__": "1", "__HIP_DEVICE_COMPILE__": "1", "__HIP_PLATFORM_AMD__": "1"},
    "opencl": {"__OPENCL_VERSION__": "120"}
    | {f"__{word}": text for word, text in _SPACES.items()}
    | {word: text for word, text in _SPACES.items() if not word.endswith("only")},
}


@dataclass
class Expansion:
    """The source as one choice of macros leaves it.

    `numbers` are the macros that it defines as whole numbers, and `defaults` those of them that it
    defines only if they are undefined. `asked` are the other names that an `#if` evaluated, and
    `switches` those that it found undefined. `conditions` has each `#if`, taken or not.
    `before_else` has, for each `#else` without an `#error`, the conditions that it follows.
    """

    text: str = ""
    defined: set[str] = field(default_factory=set)
    numbers: dict[str, int] = field(default_factory=dict)
    defaults: dict[str, int] = field(default_factory=dict)
    asked: list[str] = field(default_factory=list)
    switches: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    before_else: list[list[str]] = field(default_factory=list)
    pragmas: list[str] = field(default_factory=list)


def expand(
    path: str, files: Mapping[str, bytes], language: str, given: Mapping[str, int | str]
) -> Expansion:
    """Reads only `files`. Any other header is left out."""
    try:
        return _Preprocessor(files, language, given).run(path)
    except RecursionError:
        raise InputError(f"{path}: its macros or headers nest too deeply. Simplify them.") from None
    except (IndexError, AttributeError, TypeError, ValueError):  # pcpp does not check for it.
        raise InputError(f"{path}: a directive or macro call is incomplete. Compile it.") from None


class _Preprocessor(pcpp.Preprocessor):  # type: ignore[misc]
    def __init__(
        self, files: Mapping[str, bytes], language: str, given: Mapping[str, int | str]
    ) -> None:
        self._found, self._files, self._expansions = Expansion(), files, 0
        self._values = {name: value for name, value in given.items() if isinstance(value, int)}
        self._chains: list[list[str]] = []
        self._last_directive = ""
        super().__init__()
        texts = {name: value for name, value in given.items() if isinstance(value, str)}
        for name, text in (_COMMON | _PREDEFINED[language] | texts).items():
            self.define(f"{name} {text}")
        self.add_path("/")
        self.auto_pragma_once_enabled = False

    def run(self, path: str) -> Expansion:
        self._path, found = path, self._found
        self.parse(self.on_file_open(False, f"/{path}").read(), f"/{path}")
        found.text = _POINTER_EXTRAS.sub("* ", "".join(self._without_pragmas()))
        found.defined = {*self.macros, *found.numbers}
        found.switches = [name for name in found.switches if name not in found.defined]
        return found

    def _without_pragmas(self) -> Iterator[str]:
        tokens = (str(each.value) for each in iter(self.token, None))
        for token in tokens:
            if token == "_Pragma":
                self._found.pragmas.append("".join(iter(tokens.__next__, ")")).strip('( "'))
                if self._found.pragmas[-1].startswith("pack"):
                    yield f"\n#pragma {self._found.pragmas[-1]}\n"
            else:
                yield token

    def define(self, tokens: Any) -> None:
        name, *body = (str(each.value) for each in tokens) if isinstance(tokens, list) else [""]
        if body[:1] == ["("] or (number := whole_number("".join(body))) is None:
            super().define(tokens)
            return
        self._values[name] = self._found.numbers[name] = number
        if name in self._found.switches:
            self._found.defaults[name] = number

    def undef(self, tokens: Any) -> None:
        self._values.pop(tokens[0].value, None)
        super().undef(tokens)

    def expand_macros(self, tokens: list[Any], expanding_from: Any = ()) -> Any:
        self._expansions += 1 + (len(tokens) // 10 if expanding_from else 0)
        if self._expansions > MAX_EXPANSIONS:
            raise InputError(
                f"{self._path}: its macros take over {MAX_EXPANSIONS:,} steps to expand. Write its "
                "task by hand."
            )
        return super().expand_macros(tokens, list(expanding_from))

    def on_file_open(self, is_system_include: bool, path: str) -> io.StringIO:
        if (content := self._files.get(posixpath.normpath(path).lstrip("/"))) is None:
            raise FileNotFoundError(path)
        return io.StringIO(content.decode("utf-8-sig", "replace"), newline=None)

    def on_include_not_found(self, *_: object) -> None:
        raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)

    def on_error(self, *_: object) -> None:
        """The real compiler reports it, when the task is checked."""

    def on_unknown_macro_in_defined_expr(self, token: Any) -> bool:
        if token.value not in self._values and token.value not in self._found.switches:
            self._found.switches.append(token.value)
        return token.value in self._values

    def on_unknown_macro_in_expr(self, name: str) -> int:
        found = self._found
        if name not in found.asked and (name in found.defaults or name not in found.numbers):
            found.asked.append(name)
        return self._values.get(name, int(name == "true"))

    def on_directive_handle(self, directive: Any, tokens: list[Any], *rest: object) -> Any:
        word, found, chains = directive.value, self._found, self._chains
        if word.startswith("if"):  # One that opens an #else continues its chain.
            chains.append([*chains[-1]] if self._last_directive == "else" else [])
        if word in ("if", "elif"):
            found.conditions.append(self._expanded(tokens))
            chains[-1].append(found.conditions[-1])
        elif word == "else":
            found.before_else.append([*chains[-1]])
        elif word == "error" and self._last_directive == "else":
            found.before_else.pop()
        elif word == "endif":
            del chains[-1:]
        self._last_directive = word
        return super().on_directive_handle(directive, tokens, *rest)

    def on_directive_unknown(self, directive: Any, tokens: list[Any], *_: object) -> bool | None:
        if directive.value == "pragma":
            self._found.pragmas.append(text := self._expanded(tokens))
            if text.startswith("pack"):
                return None  # It stays in the text, as its place matters.
        return True

    def _expanded(self, tokens: list[Any]) -> str:
        return "".join(str(each.value) for each in self.expand_macros(list(map(copy, tokens))))
