"""Reads a kernel's source once for each branch that its macros can take."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from tuner.backends.macros import CPP_SUFFIXES
from tuner.core.errors import InputError
from tuner.interop.drafting.c.accesses import Trace, Tracer, role_shown
from tuner.interop.drafting.c.preprocessor import Expansion, expand
from tuner.interop.drafting.c.signature import (
    Parameter,
    Signature,
    entries_of,
    entry_of,
    signature_of,
)
from tuner.interop.drafting.c.syntax import Unit, comparisons, descendants, parse, text_of
from tuner.interop.drafting.draft import read_source

BACKENDS = dict.fromkeys([".c", *CPP_SUFFIXES], "c")
BACKENDS |= {".cu": "cuda", ".cl": "opencl", ".hip": "hip"}
# Kernel Tuner defines it, and kernels written for it give their knobs values where it is undefined.
KERNEL_TUNER = "kernel_tuner"
MAX_BRANCHES = 48
MAX_BYTES_READ = 2**19
RESERVED = re.compile(
    r"_[_A-Z].*|.*_t|(CLK?|CUDART|FLT|DBL|HALF|cl|memory)_.*|hip[A-Z]\w*_[xyz]|true|false"
)
_CPU_FEATURE = re.compile(r"__(AVX|SSE|FMA|ARM|x86|aarch64).*|_OPENMP")

Defined = Mapping[str, int | str]


@dataclass(frozen=True)
class Branch:
    """The source with the macros `given`, of which `changed` differ from the first branch's."""

    given: Defined
    changed: Defined
    expansion: Expansion
    unit: Unit
    entry: Signature

    @cached_property
    def trace(self) -> Trace:
        return Tracer(self.unit, {}).follow(self.entry)


@dataclass(frozen=True)
class KernelFile:
    """A parsed kernel. `files` has its source and local headers.

    `choices` has the values that were tried for each macro that an `#if` evaluates. `defaults` are
    the source's own values for macros that a task may define.
    """

    path: str
    language: str
    files: dict[str, bytes]
    system_headers: list[str]
    branches: list[Branch]
    choices: dict[str, list[int]]
    defaults: dict[str, int]

    @property
    def backend(self) -> str:
        return self.language.removesuffix("++")

    @property
    def entry(self) -> Signature:
        return self.branches[0].entry

    def tests_of(self, name: str) -> list[tuple[str, int] | None]:
        lines = (line for each in self.branches for line in each.expansion.conditions)
        return _tests_of(name, dict.fromkeys(lines))

    def else_value(self, name: str) -> list[int]:
        return _else_value(name, [each.expansion for each in self.branches])

    @property
    def uses_openmp(self) -> bool:
        return any(line.startswith("omp ") for b in self.branches for line in b.expansion.pragmas)

    @cached_property
    def shown_roles(self) -> dict[str, str | None]:
        """Each array's role, where the code shows it."""
        arrays = (each for each in self.entry.parameters if each.is_array)
        return {each.name: self._role_shown(each) for each in arrays}

    def _role_shown(self, array: Parameter) -> str | None:
        if array.is_local or array.is_constant:
            return "local" if array.is_local else "in"
        branches = {each.expansion.text: each for each in reversed(self.branches)}.values()
        if any(role_shown(each.trace.accesses, array.name) == "inout" for each in branches):
            return "inout"
        role = role_shown((a for each in branches for a in each.trace.accesses), array.name)
        return "out" if role == "inout" else role

    @property
    def roles(self) -> dict[str, str]:
        """An array whose role is unclear is an output if others are const, or none is an output."""
        roles = dict(self.shown_roles)
        has_constant = any(each.is_array and each.is_constant for each in self.entry.parameters)
        for name in [name for name, role in roles.items() if role is None]:
            has_output = any(role in ("out", "inout") for role in roles.values())
            is_used = name in self.entry.function.words
            roles[name] = "out" if (has_constant and is_used) or not has_output else "in"
        return {name: role or "in" for name, role in roles.items()}


def read_kernel(file: Path, entry: str | None, known: Defined | None = None) -> KernelFile:
    if file.suffix.lower() not in BACKENDS:
        raise InputError(f"{file}: its name should end in one of {', '.join(BACKENDS)}.")
    files, system_headers = read_source(file.parent, file.name)
    return kernel_of(file.name, files, system_headers, entry, str(file), known or {})


def kernel_of(
    path: str,
    files: Mapping[str, bytes],
    system_headers: Iterable[str],
    entry: str | None,
    place: str,
    known: Defined,
) -> KernelFile:
    """`known` are the macros that the build will define, with a value that each may have."""
    for name, content in files.items():
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{name}: is UTF-16, which compilers do not read. Save it as UTF-8.")
    return _read(path, (*files.items(),), (*system_headers,), entry, place, (*known.items(),))


@lru_cache(maxsize=16)
def _read(
    path: str,
    files: tuple[tuple[str, bytes], ...],
    system_headers: tuple[str, ...],
    entry: str | None,
    place: str,
    known: tuple[tuple[str, int | str], ...],
) -> KernelFile:
    reader = _Reader(path, dict(files), entry, place, dict(known))
    branches = reader.branches()
    about = path, reader.language, reader.files, list(system_headers)
    return KernelFile(*about, branches, reader.choices, reader.defaults)


class _Reader:
    def __init__(
        self, path: str, files: dict[str, bytes], entry: str | None, place: str, known: Defined
    ) -> None:
        backend = BACKENDS[Path(path).suffix.lower()]
        self.language = "c++" if path.endswith(CPP_SUFFIXES) else backend
        self.files, self.choices, self.defaults = files, dict[str, list[int]](), dict[str, int]()
        self._path, self._wanted, self._place, self._first = path, entry, place, dict(known)
        self._on_gpu = backend != "c"

    def branches(self) -> list[Branch]:
        """Changes one macro at a time, also within a branch that has more, and then all at once."""
        expansion = self._expand({})
        if KERNEL_TUNER in expansion.switches + expansion.asked:
            own, self._first[KERNEL_TUNER] = expansion.numbers, 1
            expansion = self._expand({})
            self.defaults |= {k: v for k, v in own.items() if k not in expansion.numbers}
        while self._learn(expansion):
            expansion = self._expand({})
        found: list[tuple[Defined, Expansion, Unit]] = [({}, expansion, self._parse(expansion))]
        waiting = list(self._changes({}, expansion, seen := set[str]()))
        if len(self.choices) > 1:
            waiting.append({name: values[-1] for name, values in self.choices.items()})
        most = min(MAX_BRANCHES, MAX_BYTES_READ // (1 + sum(map(len, self.files.values()))))
        while waiting and len(found) < most:
            while self._learn(expansion := self._expand(changed := waiting[0])):
                pass
            found.append((changed, expansion, self._parse(expansion)))
            waiting[:1] = self._changes(changed, expansion, seen)
        return self._with_entries(found)

    def _with_entries(self, found: list[tuple[Defined, Expansion, Unit]]) -> list[Branch]:
        first = next((u for *_, u in found if entries_of(u, self._on_gpu)), found[0][2])
        name = entry_of(first, self._on_gpu, self._wanted, Path(self._path).stem, self._place).name
        branches = []
        for changed, expansion, unit in found:
            if function := entries_of(unit, self._on_gpu).get(name):
                given, place = {**self._first, **changed}, f"{self._place}: {name}"
                numbers = expansion.numbers | {k: v for k, v in given.items() if isinstance(v, int)}
                entry = signature_of(unit, function, self._wanted or name, numbers, place)
                branches.append(Branch(given, changed, expansion, unit, entry))
        return branches

    def _expand(self, changed: Defined) -> Expansion:
        return expand(self._path, self.files, self.language, {**self._first, **changed})

    def _parse(self, expansion: Expansion) -> Unit:
        return Unit(parse(expansion.text, self.language not in ("c", "opencl")))

    def _learn(self, expansion: Expansion) -> bool:
        """Gives values to the macros that an `#if` evaluated. False if it needs no second look."""
        self.defaults |= expansion.defaults
        is_stale = False
        for name in expansion.asked:
            if name not in self.choices and not RESERVED.fullmatch(name) and name != KERNEL_TUNER:
                values = _values_tested(name, expansion.conditions) + _else_value(name, [expansion])
                self.choices[name] = values
                if name not in self._first and name not in expansion.defaults:
                    self._first[name] = self.defaults.get(name, values[0])
                    is_stale |= self._first[name] != 0 or name in expansion.switches
        return is_stale

    def _changes(self, changed: Defined, expansion: Expansion, seen: set[str]) -> Iterator[Defined]:
        for name in [*expansion.asked, *expansion.switches]:
            if name not in seen and (not RESERVED.fullmatch(name) or _CPU_FEATURE.fullmatch(name)):
                seen.add(name)
                first = self._first.get(name, self.defaults.get(name))
                yield from ({**changed, name: v} for v in self.choices.get(name, [1]) if v != first)


def _tests_of(name: str, conditions: Iterable[str]) -> list[tuple[str, int] | None]:
    """What each use in the conditions compares the macro with. None for any other use."""
    root = parse("".join(f"#if {each}\n#endif\n" for each in conditions if name in each), False)
    uses = (n for n in descendants(root) if n.type == "identifier" and text_of(n) == name)
    return [comparisons(n) for n in uses if n.parent and n.parent.type != "preproc_defined"]


def _else_value(name: str, expansions: list[Expansion]) -> list[int]:
    """A value that takes an `#else`, if no value that the macro is compared with does."""
    tests = _tests_of(name, {line for each in expansions for line in each.conditions})
    numbers = {number for _, number in filter(None, tests)}
    if len(numbers) > 1 and all(test and test[0] in ("==", "!=") for test in tests):
        for chain in {tuple(chain) for each in expansions for chain in each.before_else}:
            if numbers == {number for _, number in filter(None, _tests_of(name, chain))}:
                return [value_besides(numbers)]
    return []


def value_besides(numbers: set[int]) -> int:
    return min(set(range(1, len(numbers) + 2)) - numbers)


def _values_tested(name: str, conditions: Iterable[str]) -> list[int]:
    """Values that take each of the macro's branches."""
    tests = _tests_of(name, conditions)
    numbers = {number for _, number in filter(None, tests)}
    if not numbers:
        return [1, 2]
    if numbers <= {0, 1} and all(test and test[0] in ("==", "!=") for test in tests):
        return [0, 1]
    if len(numbers) > 1:
        return sorted(numbers)
    (operator, number), *_ = filter(None, tests)
    return [number, 2 * number or 1] if operator in (">", "<=") else [number // 2, number or 1]
