"""Works out an array's shape from its indices, and from the bounds that the code puts on them."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from tuner.interop.drafting.c.accesses import PASSED_ON, READ, Access, Trace
from tuner.interop.drafting.c.polynomial import ONE, Sum

_PARTNERS = {"width": "height", "cols": "rows", "columns": "rows", "nx": "ny"}


@dataclass(frozen=True)
class Axis:
    """One part of an index. `extent` is None where no bound gives it."""

    coordinate: Sum
    extent: Sum | None


@dataclass(frozen=True)
class Extents:
    """`outer` is None where it is unknown. `has_edge` says that the writes stop short of it.

    `pitch` is the size from one row to the next, where the rows are `inner[-1]` long and padded.
    """

    outer: Sum | None
    inner: tuple[Sum, ...]
    is_certain: bool
    has_edge: bool
    pitch: str = ""


class Shapes:
    """`sizes` are the names that a shape may use, and `scalars` those that a call passes."""

    def __init__(self, trace: Trace, sizes: Collection[str], scalars: Collection[str]) -> None:
        self._trace, self._sizes = trace, set(sizes)
        self._pitches = set(scalars).difference(*(each.limit.names for each in trace.bounds))

    def of(self, array: str) -> Extents | None:
        accesses = [each for each in self._trace.accesses if each.array == array]
        found = [axes for each in accesses if (axes := self.axes(each))]
        if not found:
            return None
        outer, *inner = max(found, key=lambda axes: (len(axes), _roughly(axes[0].extent)))
        rest = tuple(filter(None, (each.extent for each in inner)))
        is_certain = len(found) == len(accesses) and all(
            axes[0].extent and tuple(each.extent for each in axes[1:]) == rest for axes in found
        )
        written = (self.axes(each) for each in accesses if each.kind != READ)
        has_edge = any(self._stops_short(axis) for axes in written for axis in axes)
        first, pitch = outer.extent and _rounded_up(outer.extent), str(rest[-1]) if rest else ""
        if pitch not in self._pitches:
            return Extents(first, rest, is_certain, has_edge)
        if width := self._width(pitch, accesses) or self._width(pitch, self._trace.accesses):
            return Extents(first, (*rest[:-1], width), False, has_edge, pitch)
        return Extents(first, rest, False, has_edge)

    def _width(self, pitch: str, accesses: list[Access]) -> Sum | None:
        """How far the code reaches into the rows of this pitch, if that is a size."""
        last = (axes[-1] for each in accesses if len(axes := self.axes(each)) > 1)
        widths = (self._reach(each.coordinate) for each in last if str(each.extent) == pitch)
        found = [_rounded_up(each) for each in widths if each and each.factors]
        return max(found, key=_roughly, default=None)

    def axes(self, access: Access) -> list[Axis]:
        """The index cut at its strides, from the outermost in. Empty if it is not row-major."""
        if access.kind == PASSED_ON or "@cast" in (index := access.index).factors:
            return []
        products = {tuple(filter(self.is_size, product)) for product, _ in index.varying.terms}
        strides = [Sum(((each, 1),)) for each in sorted(products | {()}, key=len, reverse=True)]
        axes: list[Axis] = []
        for outer, stride in zip([None, *strides], strides, strict=False):
            coordinate = index.over(stride)
            if outer and not outer.over(stride):
                return []
            axes.append(Axis(coordinate, outer.over(stride) if outer else self._reach(coordinate)))
            index -= coordinate * stride
        return axes

    def is_size(self, name: str) -> bool:
        return name[0] not in "@&" and Sum.of(name).names <= self._sizes

    def partner(self, width: Sum) -> Sum:
        """The height that goes with a width, by their names. Without one, the array is square."""

        def swapped(found: re.Match[str]) -> str:
            for own, other in _PARTNERS.items():
                for case in str.lower, str.upper:
                    if (name := found[0].replace(case(own), case(other))) != found[0]:
                        return name if name in self._sizes else found[0]
            return found[0]

        return width.given({n: Sum.of(re.sub(r"\w+", swapped, n)) for n in width.factors})

    def limit_of(self, coordinate: Sum) -> tuple[Sum, Sum, Sum] | None:
        """The bounded sum that makes up most of it, as its factor, the sum and the limit."""
        bounds = (each for each in self._trace.bounds if all(map(self.is_size, each.limit.factors)))
        for bound in sorted(bounds, key=lambda b: (not b.limit.factors, -len(b.varying.terms))):
            factor = coordinate.over(bound.varying).where(lambda product: not product)
            part = factor * bound.varying
            if factor.constant > 0 and set(part.terms) <= set(coordinate.terms):
                return factor, bound.varying, bound.limit
        return None

    def _reach(self, coordinate: Sum) -> Sum | None:
        """One more than its greatest value. What is below a bounded step stays within the bound."""
        for bound in self._trace.bounds:  # As in `TILE * t + i`, for `t < K / TILE`.
            tiles = re.fullmatch(r"\((\w+) // (\w+)\)", str(bound.limit))
            is_tiled = tiles and self.is_size(tiles[1]) and not self.is_size(str(bound.limit))
            if tiles and is_tiled and coordinate.over(Sum.of(tiles[2])) == bound.varying:
                return Sum.of(tiles[1])
        reach, is_bounded = ONE, not coordinate.varying
        while found := self.limit_of(coordinate):
            factor, varying, limit = found
            if not limit.factors and not is_bounded and coordinate.varying != factor * varying:
                break
            if self._strides_by_tiles(varying):
                return factor * limit
            reach, is_bounded = reach + factor * (limit - ONE), True
            coordinate -= factor * varying
        offset = coordinate.where(lambda product: all(map(self.is_size, product)))
        return reach + offset if is_bounded else None

    def _strides_by_tiles(self, varying: Sum) -> bool:
        steps = [self._trace.steps.get(name, ONE) for name in varying.factors]
        is_thread = any(name.startswith("@threadIdx") for name in varying.factors)
        return not is_thread and any(step != ONE for step in steps)

    def _stops_short(self, axis: Axis) -> bool:
        found = self.limit_of(axis.coordinate)
        return bool(found and found[2] != _rounded_up(found[2]))


def _rounded_up(extent: Sum) -> Sum:
    """A loop to `n - 1` is taken to leave out the edge of an array of `n`."""
    is_short = len(extent.terms) == 2 and extent.constant < 0
    return extent - Sum.of(extent.constant) if is_short else extent


def _roughly(extent: Sum | None) -> int:
    return sum(factor * 1000 ** len(product) for product, factor in extent.terms) if extent else 0
