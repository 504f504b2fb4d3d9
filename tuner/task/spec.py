"""The keys of a `task.toml`, with their types and defaults."""

import math
import posixpath
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
)

from tuner.core.config import Value
from tuner.core.objective import TIME

UNLOCK_MARGIN = 1.25
MAX_NAME = 100
SIGNIFICANCE = "significance"
BY_BASELINE = "baseline"


def _knob_value(value: Any) -> Value:
    if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("should be a finite number, a string, true or false")
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError("should fit in 64 bits")
    if isinstance(value, str) and not value.isprintable():
        raise ValueError("should be printable text on one line")
    return value


def _number(value: Any) -> Value:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("should be a number")
    return _knob_value(value)


def _setting(value: Any) -> Value:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ",".join(value)
    return _knob_value(value)


def _knob_table(value: Any) -> Any:
    if not isinstance(value, list | dict):
        raise ValueError("should be a list in square brackets, or a range: { min = 1, max = 8 }")
    return {"values": value} if isinstance(value, list) else value


def _formula(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError('should be a number or an expression in quotes, such as "2 * N"')
    return str(value)


def _variable(value: Any) -> int | str:
    if not isinstance(value, str) and not (type(value) is int and 0 <= value < 2**63):
        raise ValueError("should be a whole number from 0 up, or an expression in quotes")
    return value


def _check(value: Any) -> Any:
    words = isinstance(value, list) and value and all(isinstance(word, str) for word in value)
    if not words and value not in (None, SIGNIFICANCE):
        raise ValueError(f'should be a command, such as ["make", "test"], or "{SIGNIFICANCE}"')
    return value


Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
KnobValue = Annotated[Any, PlainValidator(_knob_value, json_schema_input_type=Value)]
Number = Annotated[Any, PlainValidator(_number, json_schema_input_type=float)]
Setting = Annotated[Any, PlainValidator(_setting, json_schema_input_type=Value | list[str])]
Formula = Annotated[Any, PlainValidator(_formula, json_schema_input_type=float | str)]
Variable = Annotated[Any, PlainValidator(_variable, json_schema_input_type=int | str)]
Check = Annotated[Any, PlainValidator(_check, json_schema_input_type=list[str] | str)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Extents = Annotated[list[Formula], Field(min_length=1, max_length=3)]
Words = Annotated[list[str], Field(min_length=1)]
ShapeSpec = dict[Identifier, Count]
TypeName = Literal[
    "float16", "bfloat16", "float32", "float64",
    "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


class SpecTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class ValuesSpec(SpecTable):
    values: Annotated[list[KnobValue], Field(min_length=1)] | None = None
    min: Number | None = None
    max: Number | None = None
    step: Number | None = None
    factor: Number | None = None


def _or_a_list(table: type[ValuesSpec]) -> BeforeValidator:
    return BeforeValidator(_knob_table, json_schema_input_type=list[Value] | table)


class KnobSpec(ValuesSpec):
    when: str | None = None
    wide: Annotated[ValuesSpec, _or_a_list(ValuesSpec)] | None = None


Knobs = dict[Identifier, Annotated[KnobSpec, _or_a_list(KnobSpec)]]


class ArgSpec(SpecTable):
    name: Identifier
    type: TypeName
    role: Literal["in", "out", "inout", "scratch"] = "in"
    shape: list[Formula] | None = None
    value: Formula | None = None
    range: Annotated[list[Formula], Field(min_length=2, max_length=2)] | None = None
    tolerance: Tolerance | None = None
    data: str | None = None

    @property
    def maker(self) -> tuple[str, str] | None:
        """The file and the function that make its data."""
        return None if self.data is None or is_npy(self.data) else function_of(self.data)


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def function_of(text: str) -> tuple[str, str]:
    path, _, function = text.rpartition(":")
    return path and posixpath.normpath(path), function


class LaunchSpec(SpecTable):
    entry: Identifier
    grid: Extents
    block: Extents
    shared: Formula | None = None
    when: str | None = None


class KernelSpec(SpecTable):
    """Of any backend. `tuner.task.kernels` says which keys go with which."""

    source: str = ""
    entry: Identifier | None = None
    flags: list[str] | None = None
    openmp: bool = False
    grid: Extents | None = None
    block: Extents | None = None
    shared: Formula | None = None
    then: list[LaunchSpec] = []
    build: Words | None = None
    check: Check = None
    measure: Words | None = None
    version: Words | None = None
    pattern: str | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] | None = None
    device: Literal["cpu", "gpu", "any"] | None = None
    knobs: Knobs = {}
    rules: list[str] = []
    baseline: dict[str, KnobValue] | None = None
    limits: dict[str, Count] = {}
    needs: dict[str, Formula] = {}
    flops: Formula | None = None
    bytes: Formula | None = None


def commands_of(kernel: KernelSpec) -> dict[str, list[str]]:
    steps = {step: getattr(kernel, step) for step in ("build", "check", "measure", "version")}
    return {step: words for step, words in steps.items() if isinstance(words, list)}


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


class TaskSpec(SpecTable):
    name: Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME)]
    reference: str
    shapes: Annotated[list[ShapeSpec], Field(min_length=1)]
    args: list[ArgSpec]
    knobs: Knobs
    kernel: Annotated[dict[str, KernelSpec], Field(min_length=1)]
    tolerance: Tolerance | None = None
    rules: list[str] = []
    basin: list[str] | None = None
    baseline: dict[str, KnobValue] | None = None
    check_shapes: list[ShapeSpec] = []
    variables: dict[Identifier, Variable] = {}
    flops: Formula | None = None
    bytes: Formula | None = None
    search: SearchSpec = SearchSpec()
    files: list[str] = []
    limits: LimitsSpec = LimitsSpec()
    timing: TimingSpec = TimingSpec()
    objective: ObjectiveSpec = ObjectiveSpec()
    benchmark: BenchmarkSpec | None = None
    strategy: str | None = None
    strategies: dict[str, dict[str, Setting]] = {}
