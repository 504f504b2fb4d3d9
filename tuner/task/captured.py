"""A call that a program made to a Python kernel. In a captured task, each shape has one."""

import posixpath
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, ValidationError

from tuner.core.config import Shape, digest_of
from tuner.core.errors import NEWER_FLEET, InputError
from tuner.core.problem import LEVELS, UNKNOWN_ROLE, Argument
from tuner.task.keys import Count, Identifier, KnobValue, ShapeSpec, SpecTable, TypeName

FORMAT = 1
MAX_STEM = 100

Role = Literal["in", "out", "inout", "scratch"]


class CapturedBuffer(SpecTable):
    """The memory of one array, or of several that overlap. Its values are random, or `data`.

    `range` is as `Argument.bounds`.
    """

    name: Identifier
    type: TypeName
    extents: list[Count]
    role: Role | None = None
    range: Annotated[list[int | float], Field(min_length=2, max_length=len(LEVELS))] | None = None
    data: str | None = None


class CapturedArray(SpecTable):
    """A view of a buffer, which starts `offset` bytes into it. `strides` are in bytes too."""

    buffer: Identifier
    library: Literal["numpy", "torch"]
    dtype: Identifier
    shape: list[Count]
    strides: list[int]
    offset: Count = 0
    requires_grad: bool = False


class CapturedGrid(SpecTable):
    """A Triton launch's grid for each combination of the `knobs` that it depends on."""

    knobs: list[Identifier]
    values: list[list[KnobValue]]
    grids: list[list[Count]]


class CapturedCall(SpecTable):
    """Stored as `STEM.json`. `STEM.py` has a function that puts the arguments together.

    `terms` digests the decorator's configs and checks. `allowed` has the configs that its pruning
    left, if that removed any. `kept` are the arguments that it saves or sets to zero.
    """

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: int = FORMAT
    shape: ShapeSpec
    buffers: list[CapturedBuffer]
    arrays: dict[str, CapturedArray]
    grad_enabled: bool = False
    grid: CapturedGrid | None = None
    allowed: Annotated[list[dict[str, KnobValue]], Field(min_length=1)] | None = None
    terms: str = ""
    kept: list[list[str]] = Field(default_factory=list)

    @classmethod
    def parse(cls, content: bytes, place: str) -> "CapturedCall":
        try:
            call = cls.model_validate_json(content)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            cause = f"{key}: {first['msg']}" if key else first["msg"]
            raise InputError(f"{place}: {cause}. Capture the program again.") from None
        if call.format > FORMAT:
            raise InputError(f"{place}: {NEWER_FLEET}")
        return call

    def arguments(self, tolerance: float | None, atol: float | None) -> list[Argument]:
        """Its buffers. Integers are exact."""
        return [
            Argument(
                each.name,
                each.type,
                each.role or UNKNOWN_ROLE,
                each.extents,
                bounds=each.range,
                data=each.data,
                tolerance=tolerance if "float" in each.type else None,
                atol=atol if "float" in each.type else None,
            )
            for each in self.buffers
        ]

    def layout(self) -> Mapping[str, object]:
        """What a result's key covers. The values differ from run to run, and are left out."""
        buffers = [(each.name, each.role, each.type, each.extents) for each in self.buffers]
        grid = self.grid and self.grid.grids[:1]
        return self.model_dump(include={"arrays", "grad_enabled", "kept"}) | {
            "buffers": buffers,
            "grid": grid,
        }


def call_stem(folder: str, shape: Shape) -> str:
    """The path of a shape's files, without their suffix."""
    label = ",".join(f"{name}={shape[name]}" for name in sorted(shape)) or "call"
    return posixpath.normpath(f"{folder}/{label if len(label) <= MAX_STEM else digest_of(shape)}")
