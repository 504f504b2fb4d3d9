"""A kernel's arguments at one shape, in a form that can be sent to a child process."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tuner.core.config import Config, Shape
from tuner.core.types import COMPLEX, FLOAT, TYPE_BYTES, kind_of, real_type

HOST_ALIGNMENT_BYTES = 64
# The role of a captured array, until a worker has seen what the kernel does with it.
UNKNOWN_ROLE = "unknown"
# The role of an OpenCL `__local` argument, which has a size and no memory.
LOCAL = "local"

T = TypeVar("T")
_LOWER_LEVELS = [0, 2**-14, 2**-12, 2**-10, 2**-8, 2**-6, 2**-5, 2**-4, 1 / 8, 1 / 4, 3 / 8]
LEVELS = [*_LOWER_LEVELS, 1 / 2, *(1 - level for level in reversed(_LOWER_LEVELS))]


@dataclass(frozen=True)
class Argument:
    """A kernel's argument: an array if it has `extents`, else a scalar.

    `bounds` limit an input's random values; more than two are their quantiles at `LEVELS`. `data`
    names a file or function that supplies the values instead. A `constant` output is not meant to
    depend on the inputs. An array that is the `same_as` another has no memory of its own. One with
    a `symbol` fills that global, and is not passed. `strides` count elements.

    A struct has `members`, each at its `offset`, and a `layout`: its size and alignment in bytes.
    A `value` is a number, a pair for a complex number, or for a struct a dict of values and lists.
    """

    name: str
    type: str
    role: str
    extents: list[int] | None = None
    value: Any = None
    bounds: list[int | float] | None = None
    tolerance: float | None = None
    data: str | None = None
    atol: float | None = None
    constant: bool = False
    same_as: str | None = None
    symbol: str | None = None
    strides: list[int] | None = None
    members: "list[Argument] | None" = None
    layout: list[int] | None = None
    offset: int = 0

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Argument":
        members = plain.get("members")
        return cls(**{**plain, "members": members and list(map(cls.from_plain, members))})

    @property
    def is_input(self) -> bool:
        return self.role in ("in", "inout") or (self.role == "scratch" and self.data is not None)

    @property
    def is_output(self) -> bool:
        return self.role in ("out", "inout")

    @property
    def kind(self) -> str:
        return kind_of(self.type)

    @property
    def is_inexact(self) -> bool:
        return self.kind in (FLOAT, COMPLEX)

    @property
    def item_bytes(self) -> int:
        return self.layout[0] if self.layout else TYPE_BYTES[self.type]

    @property
    def alignment_bytes(self) -> int:
        return self.layout[1] if self.layout else TYPE_BYTES[real_type(self.type)]

    @property
    def size_bytes(self) -> int:
        """An array's memory, with all padding: that after the last row too."""
        if self.extents is None or 0 in self.extents:
            return 0
        if not self.strides:
            return math.prod(self.extents) * self.item_bytes
        axes = list(zip(self.extents, self.strides, strict=True))
        span = 1 + sum((size - 1) * stride for size, stride in axes)
        padded = max(size * stride for size, stride in axes)
        return max(span, padded) * self.item_bytes

    @property
    def byte_strides(self) -> list[int]:
        extents = self.extents or []
        dense = (math.prod(max(1, n) for n in extents[at + 1 :]) for at in range(len(extents)))
        return [stride * self.item_bytes for stride in self.strides or dense]

    @property
    def integer_range(self) -> tuple[int, int]:
        bits = 1 if self.type == "bool" else 8 * self.item_bytes
        low = -(1 << bits - 1) if self.type.startswith("int") else 0
        return low, low + (1 << bits) - 1

    def parts(self) -> "Iterator[Argument]":
        """Itself, or for a struct an array of numbers for each member, named as in `blocks.d`."""
        if not self.members:
            yield self
        for each in self.members or []:
            extents = [*(self.extents or []), *(each.extents or [])]
            name = f"{self.name}.{each.name}"
            yield from replace(each, name=name, role=self.role, extents=extents).parts()


@dataclass(frozen=True)
class Problem:
    """A shape, and the kernel's arguments at that shape.

    In a captured task, `call` is the stem of the files that say how the kernel gets them.

    Where the arguments or the task's functions depend on the config, that is in `knobs`. Problems
    with the same `cases` have the same inputs and right answers. `by_function` is "check" or
    else "reduce", if the task has that function for its outputs. `reduced` has the parameters of
    `reduce`, unless it takes any.
    """

    shape: Shape
    arguments: list[Argument]
    call: str = ""
    knobs: Config = field(default_factory=dict)
    cases: str = ""
    by_function: str = ""
    reduced: list[str] = field(default_factory=list)

    @property
    def arrays(self) -> list[Argument]:
        """Those that have memory of their own."""
        arrays = (each for each in self.arguments if each.extents is not None)
        return [each for each in arrays if not each.same_as and each.role != LOCAL]

    @property
    def outputs(self) -> list[Argument]:
        return [each for each in self.arrays if each.is_output]

    def identity_of(self, array: Argument) -> tuple[str, str]:
        """Equal for two configs of a shape that can share the array's memory and values."""
        return repr(array), self.cases if array.is_input else ""

    def with_aliases(self, by_name: Mapping[str, T]) -> dict[str, T]:
        """Gives each array that is the same as another the other's entry."""
        aliases = (each for each in self.arguments if each.same_as in by_name)
        return {**by_name, **{each.name: by_name[str(each.same_as)] for each in aliases}}

    @property
    def size_bytes(self) -> int:
        return sum(argument.size_bytes for argument in self.arrays)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Problem":
        arguments: Any = list(map(Argument.from_plain, plain["arguments"]))
        return cls(**plain | {"arguments": arguments})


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
