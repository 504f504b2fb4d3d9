"""A knob's values. A range is worked out on demand, so it may be of any length."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, overload

from tuner.config import Value, label_of

SHOWN = 12


class Values(Sequence[Value]):
    """`rising` holds the same values in rising order, or is None unless all are numbers."""

    rising: "Values | None"

    def place(self, value: Value) -> int | None:
        """Like `index`, but at once, and telling 1 from 1.0 from true."""
        raise NotImplementedError

    def __contains__(self, value: Any) -> bool:
        return self.place(value) is not None

    def __str__(self) -> str:
        shown = list(self) if len(self) <= SHOWN else [self[0], self[1], self[2], self[-1]]
        words = [label_of({"": value})[1:] for value in shown]
        return f"[{', '.join(words if len(self) <= SHOWN else [*words[:3], '...', words[3]])}]"


class Listed(Values):
    def __init__(self, values: Iterable[Value]) -> None:
        self._values: list[Any] = list(values)
        self._places = {(type(value), value): i for i, value in enumerate(self._values)}
        self.rising = None
        if not any(isinstance(value, str) for value in self._values):
            ordered = sorted(self._values)
            self.rising = self if ordered == self._values else Listed(ordered)

    def place(self, value: Value) -> int | None:
        return self._places.get((type(value), value))

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]


class Steps(Values):
    """From `low` by `step`, as far as `high`: integers if all three are, and else floats."""

    def __init__(self, low: float, high: float, step: float) -> None:
        self._whole = all(isinstance(number, int) for number in (low, high, step))
        # As written, in decimals: three steps of 0.1 come to 0.3.
        self._low, end, self._step = (
            number if self._whole else Fraction(str(number)) for number in (low, high, step)
        )
        self.step = step
        self.length = int((end - self._low) // self._step) + 1
        self.rising = self

    def place(self, value: Value) -> int | None:
        if type(value) is not (int if self._whole else float):
            return None
        exact: Any = value if self._whole else Fraction(value)
        index = int((2 * (exact - self._low) + self._step) // (2 * self._step))
        return index if 0 <= index < self.length and self[index] == value else None

    def __len__(self) -> int:
        return self.length

    @overload
    def __getitem__(self, index: int) -> Value: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Value]: ...
    def __getitem__(self, index: int | slice) -> Value | Sequence[Value]:
        if isinstance(index, slice):
            return [self[each] for each in range(self.length)[index]]
        value = self._low + range(self.length)[index] * self._step
        return value if isinstance(value, int) else float(value)
