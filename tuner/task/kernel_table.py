"""The base class of the `[kernel.NAME]` tables, which each backend extends."""

# ruff: noqa: RUF012  (pydantic copies a mutable default)

import pkgutil
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, ClassVar

from pydantic import ConfigDict

from tuner.core.backends import CPU, RECORDED, backends
from tuner.core.config import Config, Shape, digest_of
from tuner.core.problem import Launch
from tuner.core.trial import Oracle
from tuner.task.files import Closure, Read
from tuner.task.keys import Count, Formula, Knobs, KnobValue, SpecTable

if TYPE_CHECKING:
    from tuner.task.task import Task

# In format 1, every kernel table has these keys, whatever its backend. Stored tasks have them,
# and they are part of a task's version.
FORMAT_1_KERNEL: dict[str, object] = {"source": "", "openmp": False, "then": []} | dict.fromkeys(
    "entry flags grid block shared build check measure version pattern repeats device".split()  # noqa: SIM905
)

Launcher = Callable[[Config, Shape], list[Launch]]
"""Gives the launches of one call of a kernel, or raises `Refused` if a size is impossible."""
Need = tuple[str, str, str, str | None]
"""A key in the table, a statistic, an expression for its least value, and when that applies."""


class KernelSpec(SpecTable):
    """The keys that every `[kernel.NAME]` table has. Each backend's subclass adds its own.

    `STATISTICS` are those that its compiler reports, which `limits` and `needs` may name.
    """

    STATISTICS: ClassVar[tuple[str, ...]] = ()
    DEFAULT_LIMITS: ClassVar[dict[str, int]] = {}

    knobs: Knobs = {}
    rules: list[str] = []
    baseline: dict[str, KnobValue] | None = None
    limits: dict[str, Count] = {}
    needs: dict[str, Formula] = {}
    flops: Formula | None = None
    bytes: Formula | None = None

    @property
    def function(self) -> str:
        """The name of the kernel's entry point, if it has one."""
        return ""

    @property
    def device_kind(self) -> str:
        """For a backend that is `on_any_device`: "cpu", "gpu" or "any"."""
        return CPU

    @property
    def runs(self) -> int:
        """For a backend that has a `program`: how many runs make one trial."""
        return 3

    def required_files(self) -> dict[str, str]:
        """The path in each key that must name a file of the task."""
        return {}

    def sources(self, read: Read) -> Closure:
        """The files that travel with the task for this backend, and are in its results' key."""
        return Closure(list(map(posixpath.normpath, self.required_files().values())), [])

    def packages(self, task: "Task") -> list[str]:
        """The Python packages without which a box leaves the task to the others."""
        return []

    def oracle(self, task: "Task") -> Oracle | None:
        """What a config's correctness is checked against."""
        return Oracle.TESTS

    def errors(self, task: "Task", backend: str) -> Iterator[str]:
        """The table's errors, beyond its types. Only the first is reported."""
        return iter(())

    def why_idle(self, task: "Task", knob: str) -> str:
        """For a backend whose builds are not compared: why the knob has no effect, if known."""
        return ""

    def code(self, task: "Task") -> list[object] | None:
        """What identifies a kernel that takes the task's `args`, whatever their sizes."""
        return None

    def digest(self, task: "Task", backend: str) -> str:
        """A digest of everything in the task that could change what this backend measures."""
        spec, ranking = task.spec, {"knobs", "rules", "baseline", "flops", "bytes"}
        return digest_of(
            spec.name,
            backend,
            self.model_dump(exclude_defaults=True, exclude=ranking),
            task.hashes([*spec.files, *self.sources(task.read).paths]),
            spec.timing.model_dump(exclude_defaults=True),
            spec.check_shapes,
            list(filter(None, [task.objective and asdict(task.objective), spec.variables])),
        )

    def launcher(self, task: "Task", backend: str) -> Launcher | None:
        """Computes the launches, for a backend whose kernels have a grid and a block."""
        return None

    def with_macros(self, task: "Task", backend: str, config: Config, shape: Shape) -> Config:
        """What the compiler gets for a config. Raises `Refused` if a macro has no value."""
        return config

    def least_needs(self) -> Iterator[Need]:
        """Lower bounds on a config's statistics, which are known without a build."""
        for statistic, need in self.needs.items():
            yield f".needs.{statistic}", statistic, need, None


class RecordedTable(KernelSpec):
    """The table of a recording's task. `source` is the recording's digest."""

    source: str = ""

    def oracle(self, task: "Task") -> None:
        return None

    def digest(self, task: "Task", backend: str) -> str:
        return self.source


class UnknownTable(KernelSpec):
    """The table of a backend that is not installed here. Its task can be listed, but not run."""

    model_config = ConfigDict(extra="allow")

    def oracle(self, task: "Task") -> None:
        return None


def table_class(backend: str) -> type[KernelSpec]:
    if backend not in backends():
        return RecordedTable if backend == RECORDED else UnknownTable
    found: type[KernelSpec] = pkgutil.resolve_name(backends()[backend].table)
    return found
