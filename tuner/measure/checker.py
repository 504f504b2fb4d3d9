"""Checks a kernel's outputs against the reference, and that it touches nothing else."""

import mmap
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from tuner.backends.base import Buffer, Buffers, GuardingRuntime, Memory, Runtime, Sample, round_up
from tuner.core.config import at_shape
from tuner.core.problem import Argument, Problem
from tuner.core.trial import Refused, Rejection, Status
from tuner.measure.judge import Judge
from tuner.measure.outputs import Mismatch, flat_parts, mismatch_of
from tuner.measure.poison import poison, unknown_values
from tuner.measure.values import Array, Arrays, CheckCase, as_bytes, elements, laid_out

CANARY_BYTES = max(16384, mmap.PAGESIZE)
Limited = AbstractContextManager[None]


class Checker:
    """Holds one shape's buffers, each between canary bytes, and rewrites them for each call.

    Each call has different inputs at the same addresses. So a kernel fails if it caches an answer,
    or relies on what an earlier call left behind. Where the runtime has guard pages, each array
    starts right after one. `allocate` gives an array's memory by its name and a size.
    """

    def __init__(
        self,
        runtime: Runtime,
        problem: Problem,
        index: int,
        cases: list[CheckCase],
        allocate: Callable[[str, int], Memory] | None = None,
        judge: Judge | None = None,
    ) -> None:
        self._index = index
        self._runtime = runtime
        self._guards = runtime if isinstance(runtime, GuardingRuntime) else None
        self._problem = problem
        self._cases = cases
        self._judge = judge
        self._rng = np.random.default_rng()
        allocate = allocate or (lambda name, size_bytes: runtime.allocate(size_bytes))
        self._buffers = {
            a.name: Buffer(allocate(a.name, a.size_bytes + 2 * CANARY_BYTES), CANARY_BYTES, 0)
            for a in problem.arrays
        }
        self._before = [
            {a.name: self._memory_of(a, self._values(a, case, turn), turn) for a in problem.arrays}
            for turn, case in enumerate(cases)
        ]

    def check(self, binary: str, call: int, limited: Limited) -> Sample:
        """Makes the kernel's call number `call`, from 0. Raises `Refused` if it is wrong."""
        sample, outputs, touched = self._run(binary, self._before[call], limited)
        self._check_reads(touched)
        if self._judge:
            self._check_by_function(self._judge, outputs, call)
        else:
            for argument in self._problem.outputs:
                self._check_output(argument, outputs[argument.name], call)
        return sample

    def answer(self, binary: str, inputs: dict[str, Array], limited: Limited) -> dict[str, Array]:
        """The kernel's outputs for any inputs."""
        arrays = (each for each in self._problem.arrays if each.name in inputs)
        given = {each.name: self._memory_of(each, inputs[each.name], 0) for each in arrays}
        _, outputs, touched = self._run(binary, self._before[0] | given, limited)
        self._check_reads(touched)
        return {name: each.copy() for name, each in outputs.items()}

    def check_ends(self, binary: str, unaligned: Collection[str], limited: Limited) -> None:
        """Calls the kernel with each array moved up to the guard page after it.

        The `unaligned` ones end right at that page. The others stay aligned, and may end a few
        bytes short of it. The outputs are not judged: a kernel may rely on the alignment.
        """
        buffers = {}
        for array in self._problem.arrays:
            step = 1 if array.name in unaligned else self._runtime.alignment_bytes
            offset = CANARY_BYTES + -round_up(array.size_bytes, step) % mmap.PAGESIZE
            buffers[array.name] = buffer = replace(self._buffers[array.name], offset=offset)
            buffer.memory.write(offset, self._before[0][array.name])
        self._check_reads(self._launch(binary, buffers, limited)[1])

    def _values(self, argument: Argument, case: CheckCase, turn: int) -> Array:
        if argument.is_input:
            return case.inputs[argument.name]
        if argument.is_output and not self._problem.by_function:
            return poison(case.expected[argument.name], argument, turn)
        return unknown_values(argument, turn)

    def _memory_of(self, argument: Argument, values: Array, turn: int) -> Array:
        """An input's padding is poison, so a read shows. An output's is noise, so a write does."""
        if not argument.strides:
            return as_bytes(values)
        if argument.role == "in":
            count = argument.size_bytes // argument.item_bytes
            return laid_out(values, argument, as_bytes(unknown_values(argument, turn, count)))
        return laid_out(values, argument, self._noise(argument.size_bytes))

    def _launch(self, binary: str, buffers: Buffers, limited: Limited) -> tuple[Sample, list[str]]:
        problem, guards = self._problem, self._guards
        with limited:  # Binding runs a library's constructors, which may hang as well.
            bound = problem.with_aliases(buffers)
            kernel = self._runtime.bind(binary, self._index, problem.arguments, bound)
            with guards.guarding(problem.arrays, buffers) if guards else nullcontext([]) as touched:
                return kernel(0, 1, 1), touched

    def _run(
        self, binary: str, before: dict[str, Array], limited: Limited
    ) -> tuple[Sample, dict[str, Array], list[str]]:
        """Checks the canaries and the inputs. The outputs stay valid until the next call."""
        # Random, since `y[n] = 2 * x[n]` would copy a fixed NaN from one canary to the next.
        canaries = {name: self._noise() for name in self._buffers}
        for name, buffer in self._buffers.items():
            data = before[name]
            buffer.memory.write(0, canaries[name])
            buffer.memory.write(CANARY_BYTES, data)
            buffer.memory.write(CANARY_BYTES + data.size, canaries[name])
        sample, touched = self._launch(binary, self._buffers, limited)
        for argument in self._problem.arrays:
            self._check_canaries(argument, canaries[argument.name])
        outputs = {}
        for argument in self._problem.arrays:
            name = argument.name
            raw = self._buffers[name].memory.read(CANARY_BYTES, argument.size_bytes)
            if argument.is_output:
                outputs[name] = elements(raw, argument)
            elif argument.role == "in" and not np.array_equal(raw, before[name]):
                remedy = "" if argument.symbol else '; give it the role "inout" if that is meant'
                raise self._wrong("damages an input", f"{name} was changed{remedy}")
            if argument.strides and argument.role != "in":
                self._check_padding(argument, raw, before[name])
        return sample, outputs, touched

    def _check_reads(self, touched: list[str]) -> None:
        for place in touched:
            raise self._wrong("reads outside a buffer", f"read {place}")

    def _noise(self, size_bytes: int = CANARY_BYTES) -> Array:
        return np.frombuffer(self._rng.bytes(size_bytes), np.uint8)

    def _check_padding(self, argument: Argument, after: Array, before: Array) -> None:
        changed = np.flatnonzero(laid_out(elements(after, argument), argument, before) != after)
        if changed.size:
            first, strides = changed[0] // argument.item_bytes, argument.strides
            detail = f"wrote to the padding of {argument.name}, first at offset {first}"
            raise self._wrong("writes outside a buffer", f"{detail} (its strides are {strides})")

    def _check_canaries(self, argument: Argument, canary: Array) -> None:
        memory, name = self._buffers[argument.name].memory, argument.name
        before = np.flatnonzero(memory.read(0, CANARY_BYTES) != canary)
        end = CANARY_BYTES + argument.size_bytes
        after = np.flatnonzero(memory.read(end, CANARY_BYTES) != canary)
        if after.size:
            detail = f"wrote up to {after[-1] + 1} bytes past the end of {name}"
            raise self._wrong("writes outside a buffer", detail)
        if before.size:
            detail = f"wrote up to {CANARY_BYTES - before[0]} bytes before the start of {name}"
            raise self._wrong("writes outside a buffer", detail)

    def _check_by_function(self, judge: Judge, outputs: Arrays, call: int) -> None:
        try:
            judge.judge(self._problem, self._cases[call], outputs)
        except Refused as refusal:
            rejection = refusal.rejection
            for each in (each for each in self._problem.outputs if each.role == "out"):
                item = f"V{each.item_bytes}"
                before = elements(self._before[call][each.name], each).view(item)
                if not call and (count := (outputs[each.name].view(item) == before).sum()):
                    more = f". {count} of {before.size} values of {each.name} were not written"
                    rejection = replace(rejection, detail=rejection.detail.rstrip(".") + more)
            raise Refused(rejection) from None

    def _check_output(self, output: Argument, actual: Array, call: int) -> None:
        case = self._cases[call]
        got, want = (flat_parts(output, each) for each in (actual, case.expected[output.name]))
        for at, (part, values) in enumerate(got):
            if found := mismatch_of(part, values, want[at][1], case.bounds[part.name]):
                before = flat_parts(output, elements(self._before[call][output.name], output))[at][
                    1
                ]
                kept = values[found.positions].tobytes() == before[found.positions].tobytes()
                raise self._mismatch(output, found, kept, call)

    def _mismatch(self, output: Argument, found: Mismatch, kept: bool, call: int) -> Refused:
        name, cause, detail = output.name, "wrong values", found.detail
        if output.role == "out" and kept:
            cause = "leaves output unwritten"
            detail = f"{found.how_many} were not written: {found.worst}"
            detail += f'. If it adds to {name} or writes only a part, give it the role "inout".'
        elif call and not found.may_be_rounding:
            cause, detail = "right only at first", f"right on its first call, but later {detail}"
        return self._wrong(cause, detail)

    def _wrong(self, cause: str, detail: str) -> Refused:
        detail = at_shape(self._problem.shape, detail)
        return Refused(Rejection(Status.WRONG, cause, detail))
