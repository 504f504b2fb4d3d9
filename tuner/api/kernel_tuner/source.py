"""The kernel's table of the task: its source, flags, launch and macros.

The macros are Kernel Tuner's: kernel_tuner, and grid_size_x and block_size_x for each axis. In CUDA
and HIP, a knob with loop_unroll_factor in its name is a constexpr int instead, and at 0 a GPU
kernel's `#pragma unroll` with that name is removed.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.api.kernel_tuner.formulas import PLACE, Menus, sizes_of
from tuner.core.config import Shape
from tuner.core.errors import InputError, suggestion
from tuner.core.reading import read_whole
from tuner.interop.drafting.c.reader import kernel_of
from tuner.interop.formats.t1 import BLOCK_NAMES, axis_name, kernel_tuner_macros
from tuner.task.files import MAX_BYTES, is_inside, source_closure

DEFAULT_BLOCK = 256, 1, 1
_BACKENDS = {"C": "c", "OpenCL": "opencl", "HIP": "hip"}
_BACKENDS |= dict.fromkeys(["CUDA", "NVCUDA", "CuPy", "PyCUDA"], "cuda")
# Kernel Tuner compiles "C" as C++.
_SUFFIXES = {"c": ".cpp", "cuda": ".cu", "hip": ".hip", "opencl": ".cl"}
_ANY_SPILLS = 2**62


@dataclass(frozen=True)
class KernelSource:
    """`files` has the source, at `path`, and the local headers that it includes."""

    backend: str
    path: str
    files: dict[str, bytes]
    flags: list[str] | None

    def role_shown(self, entry: str, knobs: Menus, at: int) -> str | None:
        """The role of the kernel's parameter number `at`, if the code shows it."""
        known = {"kernel_tuner": 1} | {
            k: str(v[0]) for k, v in knobs.items() if isinstance(v[0], str)
        }
        with suppress(InputError, IndexError):
            kernel = kernel_of(self.path, self.files, [], entry, PLACE, known)
            return kernel.shown_roles.get(kernel.entry.parameters[at].name)
        return None

    def table(self, entry: str, launch: "Launch") -> dict[str, Any]:
        table = {"source": self.path, "entry": entry, "flags": self.flags, "macros": launch.macros}
        if self.backend == "c":
            uses_openmp = re.search(rb"#\s*pragma\s+omp|<omp\.h>", b"".join(self.files.values()))
            return table | {"openmp": bool(uses_openmp)}
        return table | {
            "grid": launch.grid,
            "block": launch.block,
            "limits": {"spills": _ANY_SPILLS},
        }


def read_kernel_source(given: Any, lang: str | None, options: Sequence[str] | None) -> KernelSource:
    """Headers are looked for beside the source's file, and then in the working folder."""
    main, *_ = given if isinstance(given, list | tuple) and given else [given]
    if not isinstance(main, str | os.PathLike):
        raise InputError(
            f"{PLACE}: kernel_source: {main!r:.60} is not supported. Give the source as text or as "
            "a file, with the knobs as macros."
        )
    is_text = isinstance(main, str) and re.search(r"[{;\n]", main)
    code = os.fsencode(main) if is_text else _content(Path(main))
    backend, flags = _backend_of(lang, code), _flags_of(options)
    path = ("kernel" if is_text else Path(main).stem) + _SUFFIXES[backend]
    folders = [Path()] if is_text else [Path(main).parent, Path()]

    def read(name: str) -> bytes | None:
        if name == path:
            return code
        file = next((each / name for each in folders if (each / name).is_file()), None)
        if file and not is_inside(name):
            raise InputError(
                f"{PLACE}: kernel_source: includes {name}, which is outside its folder. Include "
                f"it as {file.name}, and add -I{file.parent} to compiler_options."
            )
        return _content(file) if file else None

    paths = source_closure(path, flags or [], read).paths
    return KernelSource(backend, path, {name: read(name) or b"" for name in paths}, flags)


def _content(file: Path) -> bytes:
    try:
        return read_whole(file, MAX_BYTES, "Name a kernel's source.")
    except OSError as error:
        raise InputError(f"{PLACE}: {file}: cannot be read: {error.strerror}.") from None


def _backend_of(lang: str | None, code: bytes) -> str:
    if lang is None:
        return "cuda" if b"__global__" in code else "opencl" if b"__kernel" in code else "c"
    for name, backend in _BACKENDS.items():
        if name.lower() == str(lang).lower():
            return backend
    raise InputError(
        f"{PLACE}: lang: {lang!r} is not supported. {suggestion(str(lang), _BACKENDS)}"
    )


def _flags_of(options: Sequence[str] | None) -> list[str] | None:
    """The builds run in another folder, so a folder outside this one gets its full path."""
    if not options:
        return None
    if isinstance(options, str) or not all(isinstance(each, str) for each in options):
        raise InputError(f'{PLACE}: compiler_options: should be like ["-O3"], not {options!r:.60}.')
    flags: list[str] = []
    for option in options:
        flag = flags.pop() + option if flags[-1:] in (["-I"], ["-L"]) else option
        if flag[2:] and (flag.startswith("-L") or (flag[:2] == "-I" and not is_inside(flag[2:]))):
            flag = f"{flag[:2]}{Path(flag[2:]).resolve()}"
        flags.append(flag)
    return flags


@dataclass(frozen=True)
class Launch:
    """`shape` has the axes of the problem size that are plain numbers."""

    shape: Shape
    grid: list[str]
    block: list[str]
    macros: Mapping[str, str]


def launch_of(
    problem_size: Any, divisors: Sequence[Any], block_names: Sequence[str] | None, knobs: Menus
) -> Launch:
    given = list(block_names or [])
    if len(given) > 3 or any(name not in knobs for name in given):
        raise InputError(
            f"{PLACE}: block_size_names: should have up to three of {', '.join(knobs)}, not "
            f"{block_names!r:.60}."
        )
    names = [*given, *BLOCK_NAMES[len(given) :]]
    if not 0 < len(sizes := sizes_of(problem_size, knobs, "problem_size")) <= 3:
        raise InputError(f"{PLACE}: problem_size: has {len(sizes)} axes. Give one to three.")
    shape, grid = Shape(), []
    for axis, size, divisor, name in zip("XYZ", [*sizes, "1", "1"], divisors, names, strict=False):
        if isinstance(size, int):
            shape[axis_name(axis, knobs)], size = size, axis_name(axis, knobs)
        factors = [name] * (name in knobs) if divisor is None else divisor
        factors = sizes_of(factors, knobs, f"grid_div_{axis.lower()}")
        product = " * ".join(map(_grouped, factors))
        grid.append(f"ceil({_grouped(size)} / {_grouped(product)})" if factors else size)
    block = [k if k in knobs else str(n) for k, n in zip(names, DEFAULT_BLOCK, strict=True)]
    return Launch(shape, grid, block, kernel_tuner_macros(grid, block, knobs, names))


def _grouped(size: int | str) -> str:
    return str(size) if re.fullmatch(r"\w+", str(size)) else f"({size})"
