"""Builds C kernels with `$CC`, or else `cc`, and the C loop that launches and times them."""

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
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tuner.backends.arguments import ParameterType, check_arguments
from tuner.backends.base import Binary, Plans, Source, Toolchain
from tuner.backends.c.guards import GUARD_SOURCE
from tuner.backends.c.probe import Declaration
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

NATIVE = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
_SHARED = ["-shared", *(["-Wl,-z,defs"] if sys.platform == "linux" else [])]
_VECTOR_REGISTERS = {"__AVX512F__": 32, "__aarch64__": 32, "__x86_64__": 16}
_LINKER_INPUT = re.compile(r"-l.*|-L.+|-Wl,.*|[^-].*\.(c|o|a|so|dylib|s|S)")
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


def find_compiler() -> list[str]:
    try:
        command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise InputError(f"CC: {error}. Set it to a compiler's command, or unset it.") from None
    if (program := shutil.which(command[0])) is None:
        raise InputError(
            f"the C compiler {command[0]!r} is not on PATH. Install one (apt-get install gcc, or "
            "xcode-select --install), or name it in CC."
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
        cls, run: Callable[[list[str]], subprocess.CompletedProcess[str]], flags: Sequence[str]
    ) -> "CompilerState":
        """`run` runs the compiler with some arguments, on an empty input."""
        version, target = run(["--version"]), run([*flags, "-E", "-dM", "-v", "-x", "c", "-"])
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
        self._cc = find_compiler()
        self._parameters: dict[str, list[ParameterType]] = {}
        self._paths: list[Path] = []

    @cached_property
    def _flags(self) -> list[str]:
        """The task's flags, without those for the linker."""
        openmp = ["-fopenmp"] if self._source.table["openmp"] and self._has_openmp() else []
        if self._source.flags is not None:
            return [*(f for f in self._source.flags if not _LINKER_INPUT.fullmatch(f)), *openmp]
        native = self._run([NATIVE, "-E", "-x", "c", os.devnull]).returncode == 0
        return ["-O3", *([NATIVE] if native else []), *openmp]

    def _has_openmp(self) -> bool:
        """Clang takes the flag even where it has no library to link."""
        code = "#include <omp.h>\nint main(void) { return omp_get_max_threads(); }"
        return self._run(["-fopenmp", "-x", "c", "-", "-o", os.devnull], code).returncode == 0

    @property
    def _libraries(self) -> list[str]:
        return [*filter(_LINKER_INPUT.fullmatch, self._source.flags or []), "-lm"]

    def set_up(self, scratch: Path) -> Toolchain:
        library = str(scratch / DRIVER_LIBRARY)
        code = driver_source(self._source.argument_types)
        built = self._run(["-O2", "-fPIC", *_SHARED, "-x", "c", "-", "-o", library, "-lm"], code)
        if built.returncode:
            raise DeviceError(
                f"{shlex.join(self._cc)} cannot build a plain C file: "
                f"{build_error(built.stderr).detail}. Repair the toolchain, or name another in CC."
            )
        state = CompilerState.ask(self._run, self._flags)
        self._paths = self._system_paths(state)
        limits = {"local_bytes": state.stack_bytes} if 0 < state.stack_bytes < 2**62 else {}
        version, flags = state.version.partition("\n")[0], [*self._flags, *self._libraries]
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
        paths = self._paths or self._system_paths(CompilerState.ask(self._run, self._flags))
        return sorted({*map(str, paths), *filter(None, map(shutil.which, self._cc))})

    def _system_paths(self, state: CompilerState) -> list[Path]:
        flags = [*self._flags, *self._libraries]
        return system_file_paths(self._source.system_headers, state.folders, flags)

    def identify(self, config: Config) -> str:
        text = self._run_or_reject([*self._compile_flags(config), "-E", "-P", self._source.path])
        self._check_arguments(text)
        # A knob that survives preprocessing, as in a pragma, may be expanded by the compiler.
        # Source files that the flags add are not seen here at all.
        opaque = any(flag.endswith((".c", ".S")) for flag in self._libraries)
        unexpanded = {k: v for k, v in config.items() if opaque or k in text}
        return digest_of(text, unexpanded)

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        assembly, usage, library = (folder / f"kernel.{suffix}" for suffix in ("s", "su", "so"))
        flags = self._compile_flags(config)
        self._run_or_reject(
            [*flags, "-fno-lto", "-fstack-usage", "-S", self._source.path, "-o", assembly]
        )
        quiet = "-Wno-unused-command-line-argument"
        self._run_or_reject([*flags, quiet, *_SHARED, assembly, "-o", library, *self._libraries])
        statistics = statistics_of(
            assembly.read_text(errors="replace"),
            usage.read_text(errors="replace") if usage.exists() else "",
        )
        assembly.unlink()
        return Binary(str(library), hashlib.sha256(library.read_bytes()).hexdigest(), statistics)

    def command(self, config: Config) -> list[str]:
        source, flags = self._source, self._compile_flags(config)
        return [*self._cc, *flags, *_SHARED, source.path, "-o", "kernel.so", *self._libraries]

    def sanitized_commands(self, config: Config, main: Path, program: Path) -> list[list[str]]:
        """The commands that build the config, and a C file that calls it, with AddressSanitizer."""
        cc, kernel, caller = [*self._cc, "-fsanitize=address", "-g"], f"{program}.o", f"{main}.o"
        flags = [*self._compile_flags(config), "-w", "-fno-lto", "-Dmain=fleet_main"]
        return [
            [*cc, *flags, "-c", self._source.path, "-o", kernel],
            [*cc, "-w", "-c", str(main), "-o", caller],
            [*cc, *flags, kernel, caller, "-o", str(program), *self._libraries],
        ]

    def _check_arguments(self, preprocessed: str) -> None:
        """Most configs share one declaration, and so one probe."""
        source = self._source
        if (declaration := Declaration.find(preprocessed, source.entry)) is None:
            return
        if (key := declaration.key()) not in self._parameters:
            is_cpp = source.path.endswith((".cc", ".cpp", ".cxx", ".C"))
            language = "c++-cpp-output" if is_cpp else "cpp-output"
            flags = [*self._flags, "-w", "-g0", "-fno-lto", "-S", "-x", language, "-", "-o", "-"]
            done = self._run(flags, declaration.probe(is_cpp))
            if done.returncode:  # The build will say what is wrong with the source.
                return
            self._parameters[key] = declaration.types(done.stdout)
        check_arguments(source.entry, self._parameters[key], source.args, in_registers=True)

    def _compile_flags(self, config: Config) -> list[str]:
        return [*self._flags, "-fPIC", *flags_of(config)]

    def _run_or_reject(self, arguments: list[str | Path]) -> str:
        done = self._run(arguments)
        if "<command-line>: error" in done.stderr:  # gcc blames a knob's -D. Ask where it is used.
            done = self._run([*arguments, "-ftrack-macro-expansion=0"])
        if done.returncode:
            check_disk_space(done.stderr)
            output = done.stderr or f"the compiler's status is {done.returncode}"
            raise Refused(build_error(output, done.returncode))
        return done.stdout

    def _run(
        self, arguments: Sequence[str | Path], text: str = ""
    ) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [*self._cc, *arguments],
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


def driver_source(argument_types: Sequence[str | None]) -> str:
    types = [_SCALARS.get(name, f"{name}_t") if name else "void *" for name in argument_types]
    arguments = [
        f"*({types[i]} *)at[{i}]" if name else f"at[{i}] + copy * stride[{i}]"
        for i, name in enumerate(argument_types)
    ]
    # The raw clock is not slewed by NTP, and on macOS it alone resolves nanoseconds.
    fields = {"types": ", ".join(types), "arguments": ", ".join(arguments)}
    return "#define WALL CLOCK_MONOTONIC_RAW\n" + _DRIVER % fields + GUARD_SOURCE
