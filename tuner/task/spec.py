"""The keys of a `task.toml`, with their types and defaults."""

import math
import pkgutil
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SerializeAsAny,
    StringConstraints,
    WithJsonSchema,
)

from tuner.core.backends import CPU, RECORDED, backends
from tuner.core.config import Config, Shape, Value, digest_of, is_shape_value
from tuner.core.errors import InputError
from tuner.core.objective import TIME
from tuner.core.problem import Launch
from tuner.core.trial import Oracle
from tuner.core.types import IN_C, TYPE_BYTES
from tuner.space.values import Listed, Steps, Values
from tuner.task.files import Closure, Read, module_closure

if TYPE_CHECKING:
    from tuner.task.task import Task

UNLOCK_MARGIN = 1.25
MAX_NAME = 100
MAX_FACTORS = 1000
MAX_TRIALS = 10**9
MAX_CONFIGS = 10_000
# A finer step would give the same float twice.
MIN_STEP_IN_ULPS = 4
BY_BASELINE = "baseline"
# A name in C++: in namespaces, and with template arguments.
ENTRY = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*( *<[\w :,<>()*/%+&|!=?.-]*>)?", re.A)
# In format 1, every kernel table has these keys, whatever its backend. Stored tasks have them,
# and they are part of a task's version.
FORMAT_1_KERNEL: dict[str, object] = {"source": "", "openmp": False, "then": []} | dict.fromkeys(
    "entry flags grid block shared build check measure version pattern repeats device".split()  # noqa: SIM905
)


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


def _value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _value(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_value, value))
    return str(value).lower() if isinstance(value, bool) else _formula(value)


def _size_or_type(value: Any) -> Any:
    if not is_shape_value(value):
        raise ValueError('should be a whole number from 0 up, or a type such as "float16"')
    return value


def _entry(value: Any) -> str:
    if not (isinstance(value, str) and ENTRY.fullmatch(value)):
        raise ValueError('should be a name, such as "scale" or "ops::axpy<float, BLOCK>"')
    return value


def _names(value: Any) -> Any:
    names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    if not (names or isinstance(value, bool | None)):
        raise ValueError('should be true, or a list of outputs such as ["status"]')
    return value or None


def _variable(value: Any) -> int | str:
    if not isinstance(value, str) and not (type(value) is int and 0 <= value < 2**63):
        raise ValueError("should be a whole number from 0 up, or an expression in quotes")
    return value


Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
KnobValue = Annotated[Any, PlainValidator(_knob_value, json_schema_input_type=Value)]
Number = Annotated[Any, PlainValidator(_number, json_schema_input_type=float)]
Setting = Annotated[Any, PlainValidator(_setting, json_schema_input_type=Value | list[str])]
Formula = Annotated[Any, PlainValidator(_formula, json_schema_input_type=float | str)]
Variable = Annotated[Any, PlainValidator(_variable, json_schema_input_type=int | str)]
Scalar = Annotated[
    Any, PlainValidator(_value, json_schema_input_type=Value | list[Any] | dict[str, Any])
]
Entry = Annotated[Any, PlainValidator(_entry, json_schema_input_type=str)]
Range = Annotated[list[Formula], Field(min_length=2, max_length=2)]
AnyType = Annotated[
    str,
    WithJsonSchema({"type": "string", "examples": list(TYPE_BYTES), "not": {"enum": list(IN_C)}}),
]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Words = Annotated[list[str], Field(min_length=1)]
Launcher = Callable[[Config, Shape], list[Launch]]
"""Gives the launches of one call of a kernel, or raises `Refused` if a size is impossible."""
Need = tuple[str, str, str, str | None]
"""A key in the table, a statistic, an expression for its least value, and when that applies."""
ShapeSpec = dict[
    Identifier, Annotated[Any, PlainValidator(_size_or_type, json_schema_input_type=Count | str)]
]
# The types of a captured call. `args` may have any of `TYPE_BYTES`.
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

    def expand(self, place: str) -> Values:
        """The values, from the list or the range. `place` starts each error message."""
        low, high, step, factor = self.min, self.max, self.step, self.factor
        if self.values is not None and (low, high, step, factor) == (None,) * 4:
            return Listed(self.values)
        if self.values is not None or low is None or high is None:
            raise InputError(f"{place}: give either 'values', or both 'min' and 'max'.")
        if low > high:
            raise InputError(f"{place}: min = {low} is above max = {high}. Swap them.")
        if factor is not None:
            if step is not None:
                raise InputError(f"{place}: give either 'step' or 'factor'.")
            return _multiples(low, high, factor, place)
        if step is None and float in (type(low), type(high)):
            raise InputError(f"{place}: a range of floats needs a 'step' or a 'factor'.")
        if step is not None and step <= 0:
            raise InputError(f"{place}: step = {step} should be above 0.")
        steps = Steps(low, high, step or 1)
        finest = MIN_STEP_IN_ULPS * math.ulp(max(abs(low), abs(high)))
        if steps.length > sys.maxsize or (isinstance(steps[0], float) and step and step < finest):
            raise InputError(f"{place}: the range has too many values. Take a larger step.")
        return steps


def _or_a_list(table: type[ValuesSpec]) -> BeforeValidator:
    return BeforeValidator(_knob_table, json_schema_input_type=list[Value] | table)


class KnobSpec(ValuesSpec):
    when: str | None = None
    wide: Annotated[ValuesSpec, _or_a_list(ValuesSpec)] | None = None


Knobs = dict[Identifier, Annotated[KnobSpec, _or_a_list(KnobSpec)]]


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


def _multiples(low: float, high: float, factor: float, place: str) -> Values:
    if low <= 0 or factor <= 1:
        raise InputError(f"{place}: with a 'factor', min should be above 0 and the factor above 1.")
    kind = float if float in map(type, (low, high, factor)) else int
    value, end, times = (Fraction(str(number)) for number in (low, high, factor))
    values = []
    while value <= end:
        values.append(kind(value))
        value *= times
        if len(values) > MAX_FACTORS:
            raise InputError(f"{place}: over {MAX_FACTORS:,} values. Take a larger factor.")
    return Listed(dict.fromkeys(values))
