"""A knob's values. A range is computed on demand, so it may have any length."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, cast

from tuner.core.config import Value, canonical, label_of

SHOWN = 12


class Values(Sequence[Value]):
    """A knob's values. `rising` has them in ascending order, or is None unless all are numbers."""

    rising: "Values | None"

    def place(self, value: Value) -> int | None:
        """The value's index or None, in constant time. 1, 1.0 and true are different values."""
        raise NotImplementedError

    def own(self, value: Value) -> Value | None:
        """This knob's form of a value from elsewhere, where 1 may be 1.0, "1" or true."""
        spellings = [value]
        with suppress(ValueError, OverflowError):
            number = float(value)
            spellings += [each for each in (int(number), number, bool(number)) if each == number]
        return next((each for each in spellings if each in self), None)

    def span(self, first: int, last: int) -> tuple[Any, Any]:
        """Bounds on ascending values between two indices. They are integers only if all are."""
        return self[first], self[last]

    def __contains__(self, value: Any) -> bool:
        return self.place(value) is not None

    def __str__(self) -> str:
        shown = list(self) if len(self) <= SHOWN else [self[0], self[1], self[2], self[-1]]
        words = [label_of({"": value})[1:] for value in shown]
        return f"[{', '.join(words if len(self) <= SHOWN else [*words[:3], '...', words[3]])}]"


class Listed(Values):
    """Values that are listed one by one."""

    def __init__(self, values: Iterable[Value]) -> None:
        self._values: list[Any] = list(values)
        self._places = {(type(value), value): i for i, value in enumerate(self._values)}
        self._mixed = len(set(map(type, self._values))) > 1
        self._texts = {canonical(each): each for each in self._values if isinstance(each, str)}
        self.rising = None
        if not self._texts:
            ordered = sorted(self._values)
            self.rising = self if ordered == self._values else Listed(ordered)

    def place(self, value: Value) -> int | None:
        return self._places.get((type(value), value))

    def own(self, value: Value) -> Value | None:
        found = super().own(value)
        return self._texts.get(canonical(value)) if found is None else found

    def span(self, first: int, last: int) -> tuple[Any, Any]:
        low, high = super().span(first, last)
        return (math.nextafter(low, -math.inf) if self._mixed else low), high

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]


class Steps(Values):
    """The range from `low` to `high` by `step`: integers if all three are, and otherwise floats."""

    def __init__(self, low: float, high: float, step: float) -> None:
        self._whole = all(isinstance(number, int) for number in (low, high, step))
        # Decimal arithmetic, so that three steps of 0.1 give exactly 0.3.
        exact = [Fraction(str(number)) for number in (low, high, step)]
        self._scale = math.lcm(*(number.denominator for number in exact))
        self._low, end, self._step = (int(number * self._scale) for number in exact)
        self.step = step
        self.length = (end - self._low) // self._step + 1
        self._units = range(self._low, end + 1, self._step)
        self.rising = self

    def place(self, value: Value) -> int | None:
        if type(value) is not (int if self._whole else float):
            return None
        above, below = cast(float, value).as_integer_ratio()
        twice, step = 2 * (above * self._scale - self._low * below), self._step * below
        index = (twice + step) // (2 * step)
        return index if 0 <= index < self.length and self[index] == value else None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self._units[index] if self._whole else self._units[index] / self._scale
