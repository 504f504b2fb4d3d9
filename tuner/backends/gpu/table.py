"""The tables of the GPU backends, and the launches that they describe."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from tuner.backends.gpu.compiler import AXES
from tuner.backends.macros import instance
from tuner.backends.source_table import SourceTable
from tuner.core.config import Config, Shape, at_shape, key_of
from tuner.core.problem import Launch
from tuner.core.trial import Refused, Rejection, Status
from tuner.space.expression import Expression, Scope, Undefined
from tuner.task.kernel_table import Launcher, Need
from tuner.task.keys import Entry, Formula, SpecTable
from tuner.task.task import Task

MAX_EXTENT = 2**62

Extents = Annotated[list[Formula], Field(min_length=1, max_length=3)]


class LaunchSpec(SpecTable):
    entry: Entry
    grid: Extents
    block: Extents
    shared: Formula | None = None
    when: str | None = None


class GpuTable(SourceTable):
    STATISTICS: ClassVar[tuple[str, ...]] = (
        "threads", "shared_bytes", "registers", "spills", "local_bytes", "occupancy",
        "static_shared_bytes",
    )  # fmt: skip
    DEFAULT_LIMITS: ClassVar[dict[str, int]] = {"spills": 0}

    grid: Extents | None = Field(None, description="How many blocks, on up to three axes.")
    block: Extents | None = Field(None, description="The threads of a block, on up to three axes.")
    then: list[LaunchSpec] = []  # noqa: RUF012  pydantic copies it.

    def errors(self, task: Task, backend: str) -> Iterator[str]:
        key = f"kernel.{backend}"
        if not isinstance(self, StreamTable) and any(launch.shared for launch in self.then):
            yield f"{key}: 'shared' is for [kernel.cuda] and [kernel.hip]. Remove it."
        yield from super().errors(task, backend)
        if not (self.grid and self.block):
            yield (
                f"{key}: {'block' if self.grid else 'grid'!r} is missing. A GPU kernel needs both, "
                'such as: grid = ["ceil(N / BLOCK)"] and block = ["BLOCK"]'
            )

    @property
    def entries(self) -> list[str]:
        return [self.function, *(launch.entry for launch in self.then)]

    def launcher(self, task: Task, backend: str) -> Launcher:
        names, place = [*task.knobs(backend), *task.variables], f"{task.place}: kernel.{backend}"
        steps = [_LaunchFormula(spec, names, place + key) for key, spec in self.launch_specs()]

        def launches(config: Config, shape: Shape) -> list[Launch]:
            scope = {**task.sizes(shape), **config}
            try:
                return [
                    s.launch(scope, config) for s in steps if s.when is None or s.when.holds(scope)
                ]
            except _BadSize as error:
                detail = at_shape(shape, f"{error}. Fix it, or add a rule.")
                raise Refused(Rejection(Status.STATIC_REJECT, "no such launch", detail)) from None

        return launches

    def least_needs(self) -> Iterator[Need]:
        for key, launch in self.launch_specs():
            yield key, "threads", " * ".join(f"({each})" for each in launch.block), launch.when
            for name, extents in ("block", launch.block), ("grid", launch.grid):
                for axis, extent in zip(AXES, extents, strict=False):
                    yield key, f"{name}_{axis}", extent, launch.when
            if launch.shared:
                yield key, "shared_bytes", launch.shared, launch.when
        yield from super().least_needs()

    def launch_specs(self) -> list[tuple[str, LaunchSpec]]:
        """The launches, each with its key in the table."""
        own = self.model_dump(include={"grid", "block", "shared"}) | {"entry": self.function}
        later = [(f".then[{at}]", each) for at, each in enumerate(self.then)]
        return [("", LaunchSpec.model_validate(own)), *later]


class StreamTable(GpuTable):
    """CUDA and HIP can add shared memory at launch. Elsewhere the kernel declares its size."""

    FILLS_SYMBOLS: ClassVar[bool] = True

    shared: Formula | None = None

    @property
    def is_cpp(self) -> bool:
        return True


class ShaderTable(GpuTable):
    def errors(self, task: Task, backend: str) -> Iterator[str]:
        served = (shape for shape in task.spec.shapes if not task.why_unserved(backend, shape))
        if len({key_of(task.types(shape)) for shape in served}) > 1:
            yield f"kernel.{backend}: a shader takes no type. Give it a rule that allows only one."
        for key in (key for key in ("flags", "macros") if getattr(self, key)):
            yield f"kernel.{backend}: {backend} takes no {key}. Remove them."
        written = {arg.name for arg in task.spec.args if arg.role != "in"}
        for arg in (arg for arg in task.spec.args if arg.same_as in written):
            yield (
                f"kernel.{backend}: {backend} cannot bind the written array {arg.same_as} again "
                f"as {arg.name}. Remove 'same_as'."
            )
        yield from super().errors(task, backend)


class _BadSize(Exception):
    pass


class _LaunchFormula:
    def __init__(self, spec: LaunchSpec, names: Sequence[str], place: str) -> None:
        self._entry = spec.entry
        self._grid = [Expression(text, names, f"{place}.grid") for text in spec.grid]
        self._block = [Expression(text, names, f"{place}.block") for text in spec.block]
        self._shared = Expression(spec.shared or "0", names, f"{place}.shared")
        self.when = None if spec.when is None else Expression(spec.when, names, f"{place}.when")

    def launch(self, scope: Scope, config: Config) -> Launch:
        grid = [_size("grid", each, scope, 0) for each in self._grid]
        block = [_size("block", each, scope, 1) for each in self._block]
        if math.prod(block) > MAX_EXTENT:
            raise _BadSize(f"a block of {block} is too large")
        shared = _size("shared", self._shared, scope, 0)
        return Launch(instance(self._entry, config), [*grid, 1, 1][:3], [*block, 1, 1][:3], shared)


def _size(key: str, expression: Expression, scope: Scope, least: int) -> int:
    what = f"{key}: {expression.text!r}"
    try:
        value = expression(scope)
    except Undefined:
        raise _BadSize(f"{what} has no value") from None
    except KeyError as name:
        raise _BadSize(f"{what} names {name}, which is not active") from None
    if isinstance(value, str) or not least <= value <= MAX_EXTENT or value % 1:
        raise _BadSize(f"{what} is {value!r}, and should be a whole number from {least} up")
    return int(value)
