"""A kernel's arguments at one shape, in a form that can be sent to a child process."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from tuner.core.config import Shape

HOST_ALIGNMENT_BYTES = 64
# The role of a captured array, until a worker has seen what the kernel does with it.
UNKNOWN_ROLE = "unknown"

T = TypeVar("T")
_LOWER_LEVELS = [0, 2**-14, 2**-12, 2**-10, 2**-8, 2**-6, 2**-5, 2**-4, 1 / 8, 1 / 4, 3 / 8]
LEVELS = [*_LOWER_LEVELS, 1 / 2, *(1 - level for level in reversed(_LOWER_LEVELS))]


@dataclass(frozen=True)
class Argument:
    """A kernel's argument: an array if it has `extents`, else a scalar.

    `bounds` limit an input's random values; more than two are their quantiles at `LEVELS`. `data`
    names a file or function that supplies the values instead. A `constant` output is not meant to
    depend on the inputs. An array that is the `same_as` another has no memory of its own.
    """

    name: str
    type: str
    role: str
    extents: list[int] | None = None
    value: int | float | None = None
    bounds: list[int | float] | None = None
    tolerance: float | None = None
    data: str | None = None
    atol: float | None = None
    constant: bool = False
    same_as: str | None = None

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
    """A shape, and the kernel's arguments at that shape.

    In a captured task, `call` is the stem of the files that say how the kernel gets them.
    """

    shape: Shape
    arguments: list[Argument]
    call: str = ""

    @property
    def arrays(self) -> list[Argument]:
        """Those that have memory of their own."""
        return [each for each in self.arguments if each.extents is not None and not each.same_as]

    def with_aliases(self, by_name: Mapping[str, T]) -> dict[str, T]:
        """Gives each array that is the same as another the other's entry."""
        aliases = (each for each in self.arguments if each.same_as in by_name)
        return {**by_name, **{each.name: by_name[str(each.same_as)] for each in aliases}}

    @property
    def size_bytes(self) -> int:
        return sum(argument.size_bytes for argument in self.arrays)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Problem":
        return cls(plain["shape"], [Argument(**a) for a in plain["arguments"]], plain["call"])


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
