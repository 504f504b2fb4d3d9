"""Configs and shapes, and the canonical text by which they are compared."""

import hashlib
import json
import math
import re
from collections.abc import Mapping

Value = bool | int | float | str
Config = dict[str, Value]
Shape = dict[str, int | str]
"""Sizes, and the names of element types."""

_NUMBER = re.compile(r"\s*[-+]?(0|[1-9][0-9]{0,18})(\.[0-9]*)?([eE][-+]?[0-9]+)?\s*")
_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def key_of(values: object) -> str:
    """Canonical JSON, which ignores the order of keys and keeps 1, 1.0 and true apart."""
    return _ENCODER.encode(values)


def canonical(value: Value) -> Value:
    """The one form of a value from another tool's file, where "32", 32.0 and 32 are all 32."""
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value)):
        number = float(value) if found[2] or found[3] else int(value)
        if abs(number) < (2**63 if isinstance(number, int) else math.inf):
            value = number
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if is_whole else value


def is_shape_value(value: object) -> bool:
    if isinstance(value, str):
        return value.isascii() and value.isidentifier()
    return type(value) is int and 0 <= value < 2**63


def digest_of(*parts: object) -> str:
    return hashlib.sha256(key_of(parts).encode()).hexdigest()[:24]


def at_text(shape: Mapping[str, Value]) -> str:
    """Such as " at N=8", to follow a word. Empty for a task that has no shape variables."""
    return f" at {label_of(shape)}" if shape else ""


def at_shape(shape: Mapping[str, Value], detail: str) -> str:
    return f"at {label_of(shape)}: {detail}" if shape else detail


def label_of(values: Mapping[str, Value]) -> str:
    """A config, basin or shape as a person reads it: `MR=6 NV=2`."""
    return " ".join(
        [
            f"{name}={literal_of(value) if isinstance(value, bool) or value == '' else value}"
            for name, value in values.items()
        ]
    )


def macro_of(value: Value) -> str:
    """A knob's value as source code and commands see it."""
    return str(int(value) if isinstance(value, bool) else value)


def literal_of(value: Value) -> str:
    """A knob's value as it is written in a rule."""
    return str(value).lower() if isinstance(value, bool) else repr(value)


def flags_of(config: Config) -> list[str]:
    return [f"-D{name}={macro_of(value)}" for name, value in config.items()]
