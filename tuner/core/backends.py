"""Finds the backends, built in or from the entry-point group `fleet.backends`."""

import logging
import pkgutil
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

GROUP = "fleet.backends"
# In the order that a box prefers. They are listed here so that a bare source tree finds them.
BUILT_IN = "c", "cuda", "hip", "opencl", "wgpu", "python", "command"
# These reach any vendor's GPU, and software devices too. Tables add their name to the device's.
PORTABLE = "opencl", "wgpu"
# The backend of a replayed recording. It builds and runs nothing, and no task file names it.
RECORDED = "recorded"
# The table of a task file that holds what its GPU backends have in common.
EVERY_GPU = "gpu"
PYTHON = "python"
CPU, GPU, ANY = "cpu", "gpu", "any"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backend:
    """The parts of a backend, as import paths, so that each process loads only those it needs.

    `table` is the class of its table in a task file, a `KernelSpec`. `compiler` is a `Compiler`.

    It has a `runtime` or a `program`. A `Runtime` launches builds on Fleet's arrays, and Fleet
    checks and times them. A `Program` checks and measures a build by its own means.

    With a `survey`, a function that lists its devices, it needs the Python `module` and the
    `driver`. With `on_any_device` it uses the other backends' devices. With neither, the CPU.
    """

    table: str
    compiler: str
    runtime: str = ""
    program: str = ""
    survey: str = ""
    module: str = ""
    driver: str = ""
    on_any_device: bool = False
    obstacle: str = ""
    """A function of a task's `Needs` and a `Device`: why this box cannot run it there, or ""."""
    max_builders: int = 16
    kept_builds: int = 128
    builds_at_launch: bool = False
    """Whether the driver may compile when it loads or first launches a build."""
    guard_pages: bool = False
    """Whether its runtime is a `GuardingRuntime`."""
    shares_builds: bool = False
    """Whether its compiler is a `SharedCompiler`, whose builds are kept for every shape."""
    compares_builds: bool = True
    """Whether a knob that changes no binary is idle. If not, the table's `why_idle` decides."""

    def __post_init__(self) -> None:
        if bool(self.runtime) == bool(self.program):
            raise ValueError("a backend has either a runtime or a program")


@dataclass(frozen=True)
class Needs:
    """The backends that a task has kernels for, and the kind of device for one `on_any_device`.

    `packages` are those that its Python kernel and reference import.
    """

    backends: Collection[str]
    device_kind: str = CPU
    packages: Collection[str] = ()


@cache
def backends() -> dict[str, Backend]:
    """The backends by name. A broken plug-in is left out, with a warning."""
    from importlib.metadata import entry_points  # Child processes never call this.

    found = {name: pkgutil.resolve_name(f"tuner.backends.{name}:BACKEND") for name in BUILT_IN}
    for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
        try:
            if point.name in (*found, RECORDED, EVERY_GPU, CPU):
                raise ValueError("its name is taken")
            if not isinstance(backend := point.load(), Backend):
                raise ValueError("it is not a Backend")
            pkgutil.resolve_name(backend.table)
            found[point.name] = backend
        except Exception as error:
            log.warning("Ignoring the backend %r from %s: %s.", point.name, point.value, error)
    return found


def gpu_backends() -> list[str]:
    return [name for name, backend in backends().items() if backend.survey]
