"""From a knob as the task file writes it to its values."""

import math
import sys
from fractions import Fraction

from tuner.core.errors import InputError
from tuner.space.values import Listed, Steps, Values
from tuner.task.spec import ValuesSpec

MAX_FACTORS = 1000
# A finer step would give the same float twice.
MIN_STEP_IN_ULPS = 4


def values_of(knob: ValuesSpec, place: str) -> Values:
    low, high, step, factor = knob.min, knob.max, knob.step, knob.factor
    if knob.values is not None and (low, high, step, factor) == (None,) * 4:
        return Listed(knob.values)
    if knob.values is not None or low is None or high is None:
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
