"""Builds C kernels with `$CC` and C++ ones with `$CXX`, and the loop that times them."""

import hashlib
import os
import platform
import re
import resource
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tuner.backends.arguments import (
    ParameterType,
    check_arguments,
    check_globals,
    check_members,
    members_of,
    no_entry,
    unusable,
)
from tuner.backends.base import Binary, Plans, Source, Toolchain
from tuner.backends.c import caller
from tuner.backends.c.guards import GUARD_SOURCE
from tuner.backends.c.probe import Declaration, global_types, globals_probe, member_types
from tuner.backends.macros import C_TYPES, CPP_SUFFIXES, instance, template_knobs, type_macros
from tuner.backends.toolchain import (
    build_error,
    check_disk_space,
    file_hashes,
    search_path,
    system_file_paths,
)
from tuner.core.config import Config, digest_of, flags_of
from tuner.core.errors import DeviceError, InputError
from tuner.core.trial import Refused
from tuner.core.types import STRUCT, kind_of

NATIVE = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
_PROBE = "-w", "-g0", "-fno-lto", "-S", "-x", "cpp-output", "-", "-o", "-"
_SHARED = ["-shared", *(["-Wl,-z,defs"] if sys.platform == "linux" else [])]
_VECTOR_REGISTERS = {"__AVX512F__": 32, "__aarch64__": 32, "__x86_64__": 16}
_LINKER_INPUT = re.compile(r"-l.*|-L.+|-Wl,.*|[^-].*\.(c|cpp|cc|cxx|o|a|so|dylib|s|S)")
_NO_BFLOAT16 = re.compile(r"type name '__bf16'|__bf16'? (does not name|was not decl|is not supp)")
DRIVER_LIBRARY = "driver.so"

_SCALARS = {"float16": "_Float16", "float32": "float", "float64": "double"}
# The launch loop is in C, so that Python's overhead is never timed.
_DRIVER = """
#include <fenv.h>
#include <stdint.h>
#include <time.h>

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

void fleet_reset(void) { fesetenv(FE_DFL_ENV); }

void fleet_launch(void (*kernel)(%(types)s), char **at, int64_t *stride,
                  int64_t copy, int64_t launches, int64_t copies, double *seconds) {
    double cpu = now(CLOCK_PROCESS_CPUTIME_ID), wall = now(WALL);
    while (launches--) {
        kernel(%(arguments)s);
        if (++copy == copies) copy = 0;
    }
    seconds[0] = now(WALL) - wall;
    seconds[1] = now(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    fleet_reset();
}
"""


def find_compiler(cpp: bool = False) -> list[str]:
    variable, usual, name, package = (
        ("CXX", "c++", "C++", "g++") if cpp else ("CC", "cc", "C", "gcc")
    )
    try:
        command = shlex.split(os.environ.get(variable, "")) or [usual]
    except ValueError as error:
        raise InputError(
            f"{variable}: {error}. Set it to a compiler's command, or unset it."
        ) from None
    if (program := shutil.which(command[0])) is None:
        raise InputError(
            f"the {name} compiler {command[0]!r} is not on PATH. Install one (apt-get install "
            f"{package}, or xcode-select --install), or name it in {variable}."
        )
    return [str(Path(program).absolute()) if "/" in command[0] else command[0], *command[1:]]


@dataclass(frozen=True)
class CompilerState:
    """What a C toolchain's digest is made from, apart from the contents of files."""

    version: str
    macros: list[str]
    folders: list[Path]
    openmp: dict[str, str]
    stack_bytes: int

    @classmethod
    def ask(
        cls,
        run: Callable[[list[str]], subprocess.CompletedProcess[str]],
        flags: Sequence[str],
        cpp: bool = False,
    ) -> "CompilerState":
        """`run` runs the compiler with some arguments, on an empty input."""
        language = "c++" if cpp else "c"
        version, target = run(["--version"]), run([*flags, "-E", "-dM", "-v", "-x", language, "-"])
        openmp = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("OMP_", "GOMP_", "KMP_"))
        }
        return cls(
            version.stdout,
            sorted(target.stdout.splitlines()),
            search_path(target.stderr),
            openmp,
            resource.getrlimit(resource.RLIMIT_STACK)[0],
        )

    def defines(self, macro: str) -> bool:
        return any(line.startswith(f"#define {macro} ") for line in self.macros)


class CCompiler:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._cpp = caller.is_cpp(source.path)
        self._language = "c++" if self._cpp else "c"
        self._cc = find_compiler(self._cpp)
        self._parameters: dict[str, list[ParameterType]] = {}
        self._paths: list[Path] = []

    @cached_property
    def flags(self) -> list[str]:
        """The task's flags, without those for the linker."""
        openmp = ["-fopenmp"] if self._source.table["openmp"] and self._has_openmp() else []
        if self._source.flags is not None:
            return [*(f for f in self._source.flags if not _LINKER_INPUT.fullmatch(f)), *openmp]
        native = self._run([NATIVE, "-E", "-x", self._language, os.devnull]).returncode == 0
        return ["-O3", *([NATIVE] if native else []), *openmp]

    def _has_openmp(self) -> bool:
        """Clang takes the flag even where it has no library to link."""
        code = "#include <omp.h>\nint main(void) { return omp_get_max_threads(); }"
        return not self._run(
            ["-fopenmp", "-x", self._language, "-", "-o", os.devnull], code
        ).returncode

    @property
    def libraries(self) -> list[str]:
        return [*filter(_LINKER_INPUT.fullmatch, self._source.flags or []), "-lm"]

    def set_up(self, scratch: Path) -> Toolchain:
        library = str(scratch / DRIVER_LIBRARY)
        code, cc = driver_source(self._source), find_compiler()
        words = ["-O2", "-fPIC", *_SHARED, "-x", "c", "-", "-o", library, "-lm"]
        if (built := self._run(words, code, cc)).returncode:
            raise DeviceError(
                f"{shlex.join(cc)} cannot build a plain C file: "
                f"{build_error(built.stderr).detail}. Repair the toolchain, or name another in CC."
            )
        words = ["-fPIC", *_SHARED, "-x", "c++", "-", "-o", os.devnull]
        if self._cpp and (built := self._run(words, "int *k() { return new int; }")).returncode:
            raise DeviceError(
                f"{shlex.join(self._cc)} cannot build a plain C++ file: "
                f"{build_error(built.stderr).detail}. Repair the toolchain, or name another in CXX."
            )
        state = CompilerState.ask(self._run, self.flags, self._cpp)
        self._paths = self._system_paths(state)
        limits = {"local_bytes": state.stack_bytes} if 0 < state.stack_bytes < 2**62 else {}
        version, flags = state.version.partition("\n")[0], [*self.flags, *self.libraries]
        openmp = state.openmp if any("_OPENMP" in line for line in state.macros) else {}
        files = file_hashes(self._paths)
        digest = digest_of(version, self._cc[1:], flags, state.macros, files, openmp, limits)
        for macro, count in _VECTOR_REGISTERS.items():
            if state.defines(macro):
                limits.setdefault("registers", count)
        if self._source.table["openmp"] and not state.defines("_OPENMP"):
            version += ", on one thread as it has no OpenMP"
        return Toolchain(version, digest, limits)

    def files(self) -> list[str]:
        paths = self._paths or self._system_paths(
            CompilerState.ask(self._run, self.flags, self._cpp)
        )
        return sorted({*map(str, paths), *filter(None, map(shutil.which, self._cc))})

    def _system_paths(self, state: CompilerState) -> list[Path]:
        flags = [*self.flags, *self.libraries]
        return system_file_paths(self._source.system_headers, state.folders, flags)

    def identify(self, config: Config) -> str:
        if self._cpp:
            words, unit = self._input(config)
            text = self._run_or_reject([*self._compile_flags(config), "-E", "-P", *words], unit)
        else:
            self._check_arguments(text := self._preprocessed(config))
        # A knob that survives preprocessing, as in a pragma, may be expanded by the compiler.
        # Source files that the flags add are not seen here at all.
        opaque = any(flag.endswith((".c", ".S", *CPP_SUFFIXES)) for flag in self.libraries)
        unexpanded = {k: v for k, v in config.items() if opaque or k in text}
        return digest_of(text, unexpanded)

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        assembly, usage, library = (folder / f"kernel.{suffix}" for suffix in ("s", "su", "so"))
        flags, (words, unit) = self._compile_flags(config), self._input(config)
        self._run_or_reject(
            [*flags, "-fno-lto", "-fstack-usage", "-S", *words, "-o", assembly], unit
        )
        if self._cpp:
            code = assembly.read_bytes()
            self._check_cpp_arguments(code.decode(errors="replace"), config)
            # The loader would give every config the first one's statics of inline functions.
            assembly.write_bytes(re.sub(rb"(?m)([@%])gnu_unique_object$", rb"\1object", code))
        quiet = "-Wno-unused-command-line-argument"
        self._run_or_reject([*flags, quiet, *_SHARED, assembly, "-o", library, *self.libraries])
        statistics = statistics_of(
            assembly.read_text(errors="replace"),
            usage.read_text(errors="replace") if usage.exists() else "",
        )
        assembly.unlink()
        return Binary(str(library), hashlib.sha256(library.read_bytes()).hexdigest(), statistics)

    def command(self, config: Config) -> list[str]:
        source, flags = self._source, self._compile_flags(config)
        return [*self._cc, *flags, *_SHARED, source.path, "-o", "kernel.so", *self.libraries]

    def sanitized_commands(self, config: Config, main: Path, program: Path) -> list[list[str]]:
        """The commands that build the config, and a C file that calls it, with AddressSanitizer."""
        checked, kernel, start = ["-fsanitize=address", "-g"], f"{program}.o", f"{main}.o"
        flags = [*checked, *self._compile_flags(config), "-w", "-fno-lto", "-Dmain=fleet_main"]
        words, unit = self._input(config)
        if unit:
            (file := main.with_name("unit")).write_text(unit)
            words = ["-iquote", ".", *words[:-1], str(file)]
        return [
            [*self._cc, *flags, "-c", *words, "-o", kernel],
            [*find_compiler(), *checked, "-w", "-c", str(main), "-o", start],
            [*self._cc, *flags, kernel, start, "-o", str(program), *self.libraries],
        ]

    def _input(self, config: Config) -> tuple[list[str], str]:
        """The words that name what to compile, and its text if it is more than the source."""
        source = self._source
        if not caller.needs_caller(source):
            return [source.path], ""
        if self._cpp:
            return ["-x", "c++", "-"], caller.cpp_unit(source, instance(source.entry, config))
        if (declaration := Declaration.find(self._preprocessed(config), source.entry)) is None:
            raise no_entry(source.path, "function", source.entry)
        check_arguments(source.entry, declaration.types(""), source.args)
        return ["-x", "c", "-"], caller.c_unit(source, declaration.parameters)

    def _preprocessed(self, config: Config) -> str:
        return self._run_or_reject([*self._compile_flags(config), "-E", "-P", self._source.path])

    def _check_arguments(self, preprocessed: str) -> None:
        """Most configs share one declaration, and so one probe."""
        source = self._source
        symbols = [each["symbol"] for each in source.globals]
        if symbols and (answer := self._probe(globals_probe(preprocessed, symbols), "-O0")):
            check_globals(global_types(answer), source.globals)
        if (declaration := Declaration.find(preprocessed, source.entry)) is None:
            return
        if (key := declaration.key()) not in self._parameters:
            structs = [at for at, arg in enumerate(source.args) if kind_of(arg["type"]) == STRUCT]
            if not (answer := self._probe(declaration.probe(structs))):
                return
            self._parameters[key] = declaration.types(answer)
        types, in_registers = self._parameters[key], not caller.needs_caller(source)
        if any(kind_of(arg["type"]) == STRUCT for arg in source.args):
            del self._parameters[key]  # The key does not cover a struct's members.
        check_arguments(source.entry, types, source.args, in_registers)
        self._check_members(declaration)

    def _check_members(self, declaration: Declaration) -> None:
        source = self._source
        absent = set[int]()
        while len(absent) < len(members_of(source.args)):  # Again, without those it refuses.
            done = self._run([*self.flags, *_PROBE], declaration.members_probe(source.args, absent))
            refused = {int(n) - 1 for n in re.findall(r"^member:(\d+):", done.stderr, re.M)}
            if refused <= absent:
                check_members(member_types(done.stdout), source.args)
                break
            absent |= refused

    def _probe(self, text: str, *flags: str) -> str:
        """The assembly. Empty if it fails: the build will say what is wrong with the source."""
        done = self._run([*self.flags, *flags, *_PROBE], text)
        return "" if done.returncode else done.stdout

    def _check_cpp_arguments(self, assembly: str, config: Config) -> None:
        source = self._source
        if found := re.search(r"_Z\d+fleet_signature\w+", assembly):
            check_arguments(
                instance(source.entry, config), caller.PROBE.types(found[0]), source.args
            )
        if found := re.search(r"_Z\d+fleet_members\w+", assembly):
            check_members(caller.PROBE.member_types(found[0]), source.args)
        if found := re.search(r"_Z\d+fleet_symbols\w+", assembly):
            check_globals(caller.PROBE.types(found[0]), source.globals)

    @cached_property
    def _template_knobs(self) -> set[str]:
        return template_knobs(self._source)

    def _compile_flags(self, config: Config) -> list[str]:
        macros = {name: each for name, each in config.items() if name not in self._template_knobs}
        types = {} if self._cpp else type_macros(self._source.types, C_TYPES)
        return [*self.flags, "-fPIC", *flags_of(types | macros)]

    def _run_or_reject(self, arguments: list[str | Path], unit: str = "") -> str:
        done = self._run(arguments, unit)
        if "<command-line>: error" in done.stderr:  # gcc blames a knob's -D. Ask where it is used.
            done = self._run([*arguments, "-ftrack-macro-expansion=0"], unit)
        if done.returncode:
            check_disk_space(done.stderr)
            output = done.stderr or f"the compiler's status is {done.returncode}"
            rejection = build_error(output, done.returncode)
            if _NO_BFLOAT16.search(output):
                detail = (
                    f"{self._cc[0]} has no __bf16, which bfloat16 needs. Name GCC 13, Clang 17 or "
                    f"a later one in {'CXX' if self._cpp else 'CC'}."
                )
                raise Refused(replace(rejection, cause="no bfloat16", detail=detail))
            if unit and rejection.detail.startswith("<stdin>"):
                why = re.sub(r"^<stdin>[\d:]* (error: )?", "", rejection.detail)
                raise unusable(self._source, why, rejection.diagnostic)
            raise Refused(rejection)
        return done.stdout

    def _run(
        self, arguments: Sequence[str | Path], text: str = "", compiler: Sequence[str] = ()
    ) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [*(compiler or self._cc), *arguments],
                input=text,
                capture_output=True,
                errors="replace",
                cwd=self._source.folder,
                env=os.environ | {"LC_ALL": "C"},
            )
        except OSError as error:
            message = f"cannot run {self._cc[0]}: {error.strerror}. Repair the toolchain."
            raise DeviceError(message) from None


_FUNCTION = re.compile(r"^(?!\.L|L)[\w.$]+:", re.M)
_REGISTER = re.compile(r"%[xyz]mm(\d+)|\b[vqz](\d+)[.,]")
_SPILL = re.compile(
    r"^\s*(?:v?mov\w+\s+%[xyz]mm\d+,\s*-?\d*\(%r[sb]p\)|st[rp]\s+[qz]\d+,.*\[(?:sp|x29))", re.M
)


def statistics_of(assembly: str, stack_usage: str) -> dict[str, int]:
    """The worst function's vector registers, vector stores to its stack, and frame if bounded."""
    functions = _FUNCTION.split(assembly)
    statistics = {
        "registers": max(len({a or b for a, b in _REGISTER.findall(each)}) for each in functions),
        "spills": max(len(_SPILL.findall(function)) for function in functions),
    }
    if not re.search(r"\tdynamic$", stack_usage, re.M):
        statistics["local_bytes"] = max(map(int, re.findall(r"\t(\d+)\t", stack_usage)), default=0)
    return statistics


def driver_source(source: Source) -> str:
    names = source.argument_types
    places = [
        f"at[{i}]" if name else f"at[{i}] + copy * stride[{i}]" for i, name in enumerate(names)
    ]
    if caller.needs_caller(source):
        values = [p if name else f"&(void *){{{p}}}" for p, name in zip(places, names, strict=True)]
        types = ["void **"] * 2
        arguments = [f"(void *[]){{{', '.join(each)}}}" for each in (values, places)]
    else:
        types = [_SCALARS.get(name, f"{name}_t") if name else "void *" for name in names]
        arguments = [f"*({types[i]} *){p}" if names[i] else p for i, p in enumerate(places)]
    # The raw clock is not slewed by NTP, and on macOS it alone resolves nanoseconds.
    fields = {"types": ", ".join(types), "arguments": ", ".join(arguments)}
    return "#define WALL CLOCK_MONOTONIC_RAW\n" + _DRIVER % fields + GUARD_SOURCE
