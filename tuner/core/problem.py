"""A kernel's arguments at one shape, in a form that can be sent to a child process."""

import math
from dataclasses import dataclass
from typing import Any

from tuner.core.config import Shape


@dataclass(frozen=True)
class Argument:
    """A kernel's argument: an array if it has `extents`, else a scalar.

    `bounds` limit an input's random values. `data` names a file or function that supplies the
    values instead.
    """

    name: str
    type: str
    role: str
    extents: list[int] | None = None
    value: int | float | None = None
    bounds: list[int | float] | None = None
    tolerance: float | None = None
    data: str | None = None

    @property
    def is_input(self) -> bool:
        return self.role in ("in", "inout")

    @property
    def is_output(self) -> bool:
        return self.role in ("out", "inout")

    @property
    def bits(self) -> int:
        return int(self.type.rpartition("t")[2])

    @property
    def size_bytes(self) -> int:
        return 0 if self.extents is None else math.prod(self.extents) * self.bits // 8

    @property
    def integer_range(self) -> tuple[int, int]:
        low = 0 if self.type.startswith("u") else -(1 << self.bits - 1)
        return low, low + (1 << self.bits) - 1


@dataclass(frozen=True)
class Problem:
    """A shape, and the kernel's arguments at that shape."""

    shape: Shape
    arguments: list[Argument]

    @property
    def arrays(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.extents is not None]

    @property
    def size_bytes(self) -> int:
        return sum(argument.size_bytes for argument in self.arguments)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Problem":
        return cls(plain["shape"], [Argument(**a) for a in plain["arguments"]])


@dataclass(frozen=True)
class Launch:
    """`grid` counts blocks. `shared_bytes` comes on top of what the kernel declares."""

    entry: str
    grid: list[int]
    block: list[int]
    shared_bytes: int = 0

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def is_empty(self) -> bool:
        return 0 in self.grid
