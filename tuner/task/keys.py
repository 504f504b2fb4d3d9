"""The types of a task file's keys: names, numbers, formulas, shapes and knobs."""

import math
import re
import sys
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    WithJsonSchema,
)

from tuner.core.config import Value, is_shape_value
from tuner.core.errors import InputError
from tuner.core.types import IN_C, TYPE_BYTES
from tuner.space.values import Listed, Steps, Values

MAX_FACTORS = 1000
# A finer step would give the same float twice.
MIN_STEP_IN_ULPS = 4
# A name in C++: in namespaces, and with template arguments.
ENTRY = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*( *<[\w :,<>()*/%+&|!=?.-]*>)?", re.A)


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
