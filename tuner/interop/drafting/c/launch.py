"""Works out a GPU kernel's block and grid from how it uses its thread's and block's numbers."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce

from tuner.interop.drafting.c.accesses import AXES, READ, Trace
from tuner.interop.drafting.c.extents import Axis, Shapes
from tuner.interop.drafting.c.macros import COMPARED, LAST_BRANCH, Knob
from tuner.interop.drafting.c.polynomial import ONE, Sum
from tuner.interop.drafting.c.reader import KernelFile
from tuner.interop.drafting.c.signature import attributes_of
from tuner.interop.drafting.c.syntax import whole_number

MAX_THREADS = 1024
# The values to try for a block's axis, by the number of axes, and then the baseline's.
_THREADS = ([32, 64, 128, 256, 512], 256), ([8, 16, 32], 16), ([2, 4, 8, 16], 4)
_ROWS = [2, 4, 8, 16]
_BLOCKS = [32, 64, 128, 256, 512, 1024]
_THREADS_NAME = re.compile(r"block(?!s)|thread|local|group(?!s)|^t[xyz]$|^(wgs?|tpb)(_|$)", re.I)


class Launch:
    """Finding the block and the grid may add to `knobs`, or change their values."""

    def __init__(
        self,
        kernel: KernelFile,
        trace: Trace,
        knobs: dict[str, Knob],
        numbers: dict[str, int],
        new_name: Callable[[str], str],
    ) -> None:
        self._kernel, self._trace, self._knobs, self._new_name = kernel, trace, knobs, new_name
        self._numbers = numbers
        self._used = {name.strip("@") for each in trace.seen for name in each.factors}
        named = (AXES.find(name[-1]) for name in self._used if "Idx." in name)
        self.axes = AXES[: 1 + max([0, *named])]
        self.block = [self._threads(axis) for axis in self.axes]
        self.values = {f"blockDim.{a}": n for a, n in zip(self.axes, self.block, strict=True)}
        self.rules: list[str] = []
        self.grid: dict[str, str] = {}
        names = [str(each) for each in self.block if str(each) in knobs]
        for at, name in reversed(list(enumerate(names))):
            values, usual = _THREADS[len(names) - 1]
            values = _ROWS if at and len(names) == 2 else values
            self._set_values(name, values, usual, "threads in a block")
        most = {n: Sum.of(max(v for v in knobs[n].values if isinstance(v, int))) for n in names}
        if self.threads.given(most).constant > MAX_THREADS:
            self.rules.append(f"{self.threads} <= {MAX_THREADS}")

    @property
    def threads(self) -> Sum:
        return reduce(Sum.__mul__, self.block)

    def _threads(self, axis: str) -> Sum:
        attributes = attributes_of(self._kernel.entry.function.node)
        if required := attributes.get("reqd_work_group_size"):
            word = [*required.strip("()").split(","), "", ""][AXES.index(axis)].strip()
            if number := self._numbers.get(word) or whole_number(word):
                return Sum.of(number)
            if word in self._knobs:
                return Sum.of(word)
        if not {f"threadIdx.{axis}", f"blockDim.{axis}"} & self._used:
            return ONE
        spans = list(self._spans(axis))
        shown = [name for span in spans for name in sorted(span.factors) if name in self._knobs]
        bounded = re.findall(r"\w+", attributes.get("launch_bounds", ""))
        likely = [
            name
            for name in [*shown, *self._knobs]
            if (_THREADS_NAME.search(name) or (name in bounded and name in shown))
            if not re.search(f"per|use|(_|^t)[{AXES.replace(axis, '')}]$", name, re.I)
        ]
        plain = [each for each in spans if each.number or str(each) in self._knobs]
        if likely and (likely[0] in shown or not plain):
            return Sum.of(likely[0])
        if plain and f"blockDim.{axis}" not in self._used:
            return min(plain, key=lambda each: each.constant)
        if halved := self._halved(axis):
            return halved
        name = self._new_name("BLOCK" if self.axes == "x" else f"BLOCK_{axis.upper()}")
        self._knobs[name] = Knob([], 0, "")
        return Sum.of(name)

    def _halved(self, axis: str) -> Sum | None:
        """The threads of a tree reduction: `for (k = THREADS / 2; ...) if (thread < k)`."""
        for bound in reversed(self._trace.bounds):
            counter = Sum.of(f"@threadIdx.{axis}") - bound.varying
            if str(counter) in self._trace.steps:
                knobs = (name for name in self._knobs if str(bound.limit) == f"({name} // 2)")
                threads = 2 * (bound.limit.number or 0)  # Less may be the steps of one warp.
                return Sum.of(next(knobs, None) or (threads if threads >= 64 else 0))
        return None

    def _spans(self, axis: str) -> Iterator[Sum]:
        """What is added to a thread's number to pass the other threads: by a loop, or by block."""
        for value in self._trace.seen + [each.index for each in self._trace.accesses]:
            if len((own := value.over(Sum.of(f"@threadIdx.{axis}"))).terms) == 1:
                blocks = value.over(Sum.of(f"@blockIdx.{axis}"))
                steps = [self._trace.steps.get(name, Sum()) for name in sorted(value.factors)]
                spans = (each.over(own) for each in ([blocks] if blocks else steps))
                yield from (each for each in spans if len(each.terms) == 1 and each != ONE)

    def _set_values(self, name: str, values: list[int], usual: int, what: str) -> None:
        own = {each.name: whole_number(each.given) for each in self._kernel.entry.template}
        baseline = own.get(name) or self._kernel.defaults.get(name) or usual
        if name not in self._knobs or not self._knobs[name].reason.endswith(
            (COMPARED, LAST_BRANCH)
        ):
            self._knobs[name] = Knob([*sorted({*values, baseline})], baseline, f"guess: {what}")

    def find_grid(self, shapes: Shapes, outer: Callable[[str], Sum | None]) -> None:
        """`outer` gives the first extent of an array whose bounds do not."""
        for axis in self.axes:
            found = self._looped(axis) or next(self._covering(axis, shapes, outer), None)
            if found is None and f"blockIdx.{axis}" not in self._used:
                found = "1"
            if found is not None:
                self.grid[axis] = found

    def _looped(self, axis: str) -> str | None:
        """If the threads loop over the data, any number of blocks will do."""
        block, blocks = Sum.of(f"@blockIdx.{axis}"), f"gridDim.{axis}"
        for value in (value for value in self._trace.seen if value.over(block)):
            for step in filter(None, map(self._trace.steps.get, sorted(value.factors))):
                name = str(step.given(self.values).over(value.over(block).given(self.values)))
                if blocks in step.factors:
                    name = self._new_name("BLOCKS" if axis == "x" else f"BLOCKS_{axis.upper()}")
                elif name not in self._knobs or not re.search("blocks|groups|grid", name, re.I):
                    continue
                self._set_values(name, _BLOCKS, _BLOCKS[2], "blocks in the grid")
                return name
        return None

    def _covering(
        self, axis: str, shapes: Shapes, outer: Callable[[str], Sum | None]
    ) -> Iterator[str]:
        """As many blocks as cover an array's axis, an output's if possible, or else a bound."""
        block = Sum.of(f"@blockIdx.{axis}")
        found = [(a.array, a.kind, each) for a in self._trace.accesses for each in shapes.axes(a)]
        found += [("", READ, Axis(each.varying, None)) for each in self._trace.bounds]

        def doubt(item: tuple[str, str, Axis]) -> tuple[bool, bool]:
            """An output with one value for each block says least of the number of blocks."""
            _, kind, each = item
            return kind == READ or each.coordinate == block, not shapes.limit_of(each.coordinate)

        for array, _, each in sorted((f for f in found if f[2].coordinate.over(block)), key=doubt):
            span = each.coordinate.over(block).given(self.values)
            limit = shapes.limit_of(each.coordinate)
            if limit and limit[1].over(block):
                span, each = limit[1].over(block).given(self.values), replace(each, extent=limit[2])
            extent = each.extent or (outer(array) if array else None)
            if extent is None or span.varying or not span.names <= self._knobs.keys():
                continue
            extent -= Sum.of(min(0, extent.constant))
            if span != ONE and not limit:
                self.rules.append(f"{extent.operand} % {span.operand} == 0")
            yield str(extent) if span == ONE else f"ceil({extent.operand} / {span.operand})"
