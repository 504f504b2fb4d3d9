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
    texts: list[Any] = [rules] if isinstance(rules, str) or callable(rules) else list(rules)
    for text in (each for each in texts if not isinstance(each, str)):
        raise InputError(f'{place}: a rule is text, such as "BLOCK % UNROLL == 0", not {text!r}.')
    return texts
