"""The tables of a `task.toml`, with their keys and defaults."""

# ruff: noqa: RUF012  (pydantic copies a mutable default)

import posixpath
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    SerializeAsAny,
    StringConstraints,
)

from tuner.core.backends import backends
from tuner.core.config import Shape
from tuner.core.objective import TIME
from tuner.core.types import TYPE_BYTES
from tuner.task.files import Read, module_closure
from tuner.task.kernel_table import KernelSpec
from tuner.task.keys import (
    AnyType,
    Entry,
    Formula,
    Identifier,
    Knobs,
    KnobValue,
    Range,
    Scalar,
    Seconds,
    Setting,
    ShapeSpec,
    SpecTable,
    Tolerance,
    Variable,
    Words,
)

UNLOCK_MARGIN = 1.25
MAX_NAME = 100
MAX_TRIALS = 10**9
MAX_CONFIGS = 10_000
BY_BASELINE = "baseline"


Alignment = Literal[1, 2, 4, 8, 16, 32, 64]


class MemberSpec(SpecTable):
    name: Identifier
    type: AnyType
    shape: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)] | None = None
    range: Range | None = None
    align: Alignment | None = None


class StructSpec(SpecTable):
    members: Annotated[list[MemberSpec], Field(min_length=1)]
    packed: bool = False
    align: Alignment | None = None


def _struct_table(value: Any) -> Any:
    return {"members": value} if isinstance(value, list) else value


Struct = Annotated[
    StructSpec, BeforeValidator(_struct_table, json_schema_input_type=list[MemberSpec] | StructSpec)
]


class ArgSpec(SpecTable):
    name: Identifier
    type: AnyType
    role: Literal["in", "out", "inout", "scratch", "local"] = "in"
    shape: list[Formula] | None = None
    value: Scalar | None = None
    range: Range | None = None
    tolerance: Tolerance | None = None
    data: str | None = None
    same_as: Identifier | None = None
    symbol: Entry | None = None
    strides: list[Formula] | None = None

    @property
    def data_function(self) -> tuple[str, str] | None:
        """The file and the function that generate its data, if it names them."""
        if self.data is None or self.data.lower().endswith(".npy"):
            return None
        return function_of(self.data)

    def data_files(self, read: Read) -> list[str]:
        if self.data_function:
            return module_closure(self.data_function[0], read)
        return [] if self.data is None else [posixpath.normpath(self.data)]


def function_of(text: str) -> tuple[str, str]:
    path, _, function = text.rpartition(":")
    return path and posixpath.normpath(path), function


class LimitsSpec(SpecTable):
    build: Seconds = 60
    run: Seconds = 10


class TimingSpec(SpecTable):
    mode: Literal["queued", "isolated"] = "queued"
    cache: Literal["sustained", "warm"] = "sustained"
    contended: Literal["refuse", "admit"] = "refuse"
    energy: Annotated[float, Field(ge=0, le=60)] | None = None


class SearchSpec(SpecTable):
    wide: bool = False
    keep_fraction: Annotated[float, Field(gt=0, le=1)] = 1
    unlock_margin: Annotated[float, Field(ge=1, allow_inf_nan=False)] = UNLOCK_MARGIN
    groups: list[list[Identifier]] | None = Field(
        default=None, description="Groups of knobs whose costs add up, for the strategy dp."
    )


class ObjectiveSpec(SpecTable):
    figure: Identifier = TIME
    better: Literal["lower", "higher"] = "lower"
    margin: Annotated[float, Field(ge=0, lt=1)] | None = None


class BenchmarkSpec(SpecTable):
    command: Words
    pattern: str | None = None
    better: Literal["lower", "higher"] = "lower"
    pairs: Annotated[int, Field(ge=1)] = 5
    margin: Annotated[float, Field(ge=0, lt=1)] = 0.02
    limit: Seconds = 600


class WorkloadSpec(SpecTable):
    file: str | None = None
    total: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    time_s: Seconds | None = None


def _workload_table(value: Any) -> Any:
    return {"file": value} if isinstance(value, str) else value


def _names(value: Any) -> Any:
    names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    if not (names or isinstance(value, bool | None)):
        raise ValueError('should be true, or a list of outputs such as ["status"]')
    return value or None


class TaskSpec(SpecTable):
    name: Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME)]
    reference: str
    shapes: Annotated[list[ShapeSpec], Field(min_length=1)]
    args: list[ArgSpec]
    knobs: Knobs
    kernel: Annotated[dict[str, SerializeAsAny[KernelSpec]], Field(min_length=1)]
    tolerance: Tolerance | None = None
    atol: Tolerance | None = None
    constant: Annotated[Any, PlainValidator(_names, json_schema_input_type=bool | list[str])] = None
    configs: (
        Annotated[list[dict[Identifier, KnobValue]], Field(min_length=1, max_length=MAX_CONFIGS)]
        | None
    ) = None
    captured: str | None = None
    types: dict[Identifier, Struct] | None = None
    reduce: str | None = None
    check: str | None = None
    rules: list[str] = []
    basin: list[str] | None = None
    baseline: dict[str, KnobValue] | None = None
    check_shapes: list[ShapeSpec] = []
    variables: dict[Identifier, Variable] = {}
    flops: Formula | None = None
    bytes: Formula | None = None
    search: SearchSpec = SearchSpec()
    files: list[str] = []
    sanitize: bool | None = None  # None is not stored, so an older Fleet can read the task.
    limits: LimitsSpec = LimitsSpec()
    timing: TimingSpec = TimingSpec()
    objective: ObjectiveSpec = ObjectiveSpec()
    benchmark: BenchmarkSpec | None = None
    strategy: str | None = None
    strategies: dict[str, dict[str, Setting]] = {}
    # These are terms of a run. Left out of dumps, they reach neither the version nor the field.
    workload: Annotated[
        WorkloadSpec,
        BeforeValidator(_workload_table, json_schema_input_type=str | WorkloadSpec),
        Field(exclude=True),
    ] = WorkloadSpec()

    @property
    def type_variables(self) -> list[str]:
        """The shape variables whose values are element types."""
        given = [name for name, value in self.shapes[0].items() if isinstance(value, str)]
        used = {arg.type for arg in self.args}.difference(self.type_names)
        own = (k for k, text in self.variables.items() if k in used or text in self.type_names)
        return list(dict.fromkeys([*given, *own]))

    @property
    def defaults(self) -> Shape:
        """The variables that a shape may give, or leave out."""
        types = self.type_names
        return {k: v for k, v in self.variables.items() if isinstance(v, int) or v in types}

    @property
    def exported_variables(self) -> tuple[Shape, dict[str, str]]:
        """The defaults, and the expressions of the others.

        A type that no shape gives is a constant. So a task can gain one and keep its exports' form.
        """
        given, defaults = {name for shape in self.shapes for name in shape}, self.defaults
        kept = {k: v for k, v in defaults.items() if isinstance(v, int) or k in given}
        others = {k: v for k, v in self.variables.items() if k not in kept}
        return kept, {k: repr(v) if k in defaults else str(v) for k, v in others.items()}

    @property
    def type_names(self) -> list[str]:
        return [*TYPE_BYTES, *(self.types or {})]


def takes_args(names: Iterable[str]) -> bool:
    """Whether any of these backends needs the task's `args` and `reference`."""
    return any(name not in backends() or backends()[name].runtime for name in names)
