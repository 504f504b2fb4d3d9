"""Converts the knobs and rules of a Python call to those of a task file."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tuner.core.config import Value
from tuner.core.errors import InputError

Knobs = Mapping[str, Iterable[Value]]


def plain(value: Any) -> Any:
    """Turns a numpy scalar into a Python one."""
    return value.item() if isinstance(value, np.generic) else value


def plain_mapping(given: Mapping[str, Any] | None, place: str, example: str) -> dict[str, Any]:
    """An optional argument that maps names to values, as a dict of Python values."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"{place}: should be like {example}, not {given!r:.60}.")
    return {str(key): plain(value) for key, value in (given or {}).items()}


def knob_tables(knobs: Knobs, place: str) -> dict[str, Any]:
    """The task's `[knobs]` table. A `range` becomes its bounds and step, and is not listed."""
    if not isinstance(knobs, Mapping) or not knobs:
        raise InputError(
            f'{place}: knobs should be like {{"BLOCK": [64, 256]}}, not {knobs!r:.60}.'
        )
    tables: dict[str, Any] = {}
    for name, values in knobs.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"{place}: knobs[{name!r}] should be a list: [{values!r}].")
        if isinstance(values, range) and values and values.step > 0:
            tables[name] = {"min": values[0], "max": values[-1], "step": values.step}
        else:
            listed = sorted(values, key=repr) if isinstance(values, set | frozenset) else values
            tables[name] = list(map(plain, listed))
    return tables


def rule_texts(rules: Iterable[str], place: str) -> list[str]:
    is_list = isinstance(rules, Iterable) and not isinstance(rules, str)
    texts: list[Any] = list(rules) if is_list else [rules]
    for text in texts:
        if not isinstance(text, str):
            raise InputError(
                f'{place}: a rule is text, such as "BLOCK % UNROLL == 0", not {text!r}.'
            )
    return texts
