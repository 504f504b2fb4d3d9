"""Identifies a Python kernel's packages, and has Triton compile each config ahead of its trial."""

import importlib
import json
import os
import platform
import sys
import sysconfig
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.backends.base import Binary, Plans, Source, Toolchain, problems_in
from tuner.backends.python.entry import check_signature, load_function
from tuner.backends.python.packages import INTERPRET, is_interpreting, lacking
from tuner.backends.toolchain import file_hashes
from tuner.core.config import Config, digest_of, key_of
from tuner.core.errors import InputError
from tuner.core.modules import ON_MISS

if TYPE_CHECKING:
    from tuner.backends.python.triton_build import TritonBuilder

OLDEST_TRITON = 3, 6
INTERPRETER = "Triton's interpreter"
_ALWAYS_COUNTED = "numpy", "numba", "torch", "triton"
_THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")]
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


class PythonCompiler:
    """A binary is a file that holds the config. Triton's own cache has the machine code."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._triton: TritonBuilder | None = None
        os.environ[ON_MISS] = "default"
        if why := lacking([source.table["arrays"], *source.system_headers]):
            raise InputError(f"{source.path}: {why}.")
        if source.arch and "triton" in source.system_headers:
            os.environ.pop(INTERPRET, None)
            _check_triton()
            from tuner.backends.python import triton_build

            self._triton = triton_build.TritonBuilder(source)

    def set_up(self, scratch: Path) -> Toolchain:
        source, before = self._source, set(sys.modules)
        entry = load_function(source.folder, source.path, source.entry)
        if not source.problems[0]["call"]:
            check_signature(entry, source, [k for k, text in source.variables.items() if not text])
        if not hasattr(self, "_outside"):
            self._outside = _files_outside(source, set(sys.modules) - before)
        names = {*source.system_headers, source.table["arrays"], *_ALWAYS_COUNTED}
        found = {name: getattr(sys.modules.get(name), "__version__", "") for name in sorted(names)}
        versions = [f"{name} {version}" for name, version in found.items() if version]
        parts = [f"Python {platform.python_version()}", *versions]
        if self._triton:
            parts.append(f"for {source.arch}")
        elif "triton" in sys.modules and is_interpreting():
            parts.append(f"in {INTERPRETER}")
        settings = [*map(os.environ.get, _THREAD_VARIABLES), self._triton and self._triton.settings]
        digest = digest_of(parts, settings, file_hashes(self._outside))
        return Toolchain(", ".join(parts), digest, self._triton.limits if self._triton else {})

    def identify(self, config: Config) -> str:
        return key_of(config)

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        (file := folder / "config.json").write_text(json.dumps(config))
        statistics, error = (
            self._triton.compile(config, problems_in(folder)) if self._triton else ({}, "")
        )
        return Binary(str(file), digest_of(config), statistics, error)

    def command(self, config: Config) -> list[str]:
        return []


def _check_triton() -> None:
    version = importlib.import_module("triton").__version__
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TRITON:
        oldest = ".".join(map(str, OLDEST_TRITON))
        raise InputError(f"Triton {version} is too old to build with. Install {oldest} or newer.")


def _files_outside(source: Source, imported: set[str]) -> list[Path]:
    """The modules that the kernel brought in and whose version may not show an edit.

    Those are the ones outside Python's folders, and all of a package that the kernel names.
    """
    own = source.folder, str(Path(__file__).parents[2])
    named = set(source.system_headers).difference(_ALWAYS_COUNTED)
    return [
        Path(file)
        for name in sorted(imported)
        if (file := vars(sys.modules[name]).get("__file__") or "").endswith(".py")
        if not file.startswith(own)
        if name.partition(".")[0] in named or not file.startswith(_LIBRARIES)
    ]
