"""Turns a call of Python variants into a `Problem`, so that the ladder's code can check it."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tuner.api.copies import Arguments, Copies
from tuner.backends.python.arrays import is_tensor, to_numpy
from tuner.core.problem import Argument, Problem
from tuner.measure.gaps import NANS, OTHER, UNCHANGED, ZEROS, Gap, possible_gaps
from tuner.measure.oracle import CaseMaker
from tuner.measure.outputs import mismatch_of
from tuner.measure.poison import poison
from tuner.measure.tolerance import EPSILONS
from tuner.measure.values import Array, Arrays, CheckCase, numeric, stored

_HALVES = "args", "kwargs"
_NO_OUTPUT = "its arguments", UNCHANGED


class VariantOutput(NamedTuple):
    """What a call returned, and its arguments afterwards."""

    result: Any
    arguments: Arguments


class Part(NamedTuple):
    """An array, a number or another value of an output, and the reference's in the same place."""

    name: str
    got: Any
    want: Any
    in_object: bool


class ReferenceOutput:
    """The reference's output for one set of arguments, against which variants are checked.

    For an argument that has no `==`, only the members that the reference changes are compared. The
    argument may be a whole model, in which a variant keeps state of its own.
    """

    def __init__(
        self,
        copies: Copies,
        reference: Callable[[Arguments], VariantOutput],
        tolerance: float | None,
        atol: float | None,
    ) -> None:
        self.copies, self.correct = copies, reference(copies())
        self._reference, self._tolerance, self._atol = reference, tolerance, atol
        self._bounds: dict[str, Arrays] = {}
        before, after = _members_of(copies.original), _members_of(self.correct.arguments)
        self._members = {
            path: member
            for path, member in after.items()
            if path in before and not all(map(_is_equal, _parts(path, before[path], member)))
        }
        given = list(self._argument_parts(copies.original))
        arrays = [*copies.arrays, *(part.got for part in given if hasattr(part.got, "dtype"))]
        self._types = set(map(_type_of, filter(has_floats, arrays)))
        self.written = {part.name: part for part in given if not _is_equal(part)}
        self._read_only = {part.name for part in given} - self.written.keys()
        self._outputs = [p for p in self._all_parts(self.correct) if p.name not in self._read_only]

    def mismatch(self, answer: VariantOutput, *, inputs_too: bool = True) -> str | None:
        """The first difference from the reference, or None if there is none."""
        parts = [p for p in self._all_parts(answer) if inputs_too or p.name not in self._read_only]
        for name, flaw in self._flaws(parts):
            return f"it changes its arguments: {flaw}" if name in self._read_only else flaw
        return None

    def is_exactly(self, answer: VariantOutput) -> bool:
        return all(map(_is_equal, self._all_parts(answer)))

    def open_gaps(self) -> set[Gap]:
        """The wrong answers that pass on these arguments, for each array or number."""
        if self.correct.result is None and not self.written:
            return {_NO_OUTPUT}
        outputs = []
        for part in (each for each in self._outputs if _numbers(each.want) is not None):
            if (before := self.written.get(part.name)) and not _other_form(before):
                outputs.append((before, self._argument(before, "inout")))
            else:
                outputs.append((part, self._argument(part, "out")))
        if not outputs:
            return set()
        maker, case = self._case(outputs)
        gaps = [gap for gap in possible_gaps(maker.problem) if gap[1] != OTHER]
        return set(maker.open_gaps(gaps, [case], []))

    def fatal_gap(self, gaps: Collection[Gap]) -> Gap | None:
        """One of the gaps, if it is open for the whole result or for all that is written.

        A part of a result may well be constant, such as a length or a status.
        """
        numbers = ((part, _numbers(part.want)) for part in self._outputs if not part.in_object)
        names = [part.name for part, array in numbers if array is not None and array.size]
        results = [name for name in names if name.startswith("result")]
        wholes = [
            [_NO_OUTPUT],
            [(name, UNCHANGED) for name in self.written],
            [(name, ZEROS) for name in results],
            [(name, ZEROS) for name in names[len(results) :]],
            [(name, NANS) for name in results],
        ]
        return next((each[0] for each in wholes if each and all(g in gaps for g in each)), None)

    def _all_parts(self, answer: VariantOutput) -> Iterator[Part]:
        yield from _parts("result", answer.result, self.correct.result, seen=set())
        yield from self._argument_parts(answer.arguments)

    def _argument_parts(self, arguments: Arguments) -> Iterator[Part]:
        for name, got, want in zip(_HALVES, arguments, self.correct.arguments, strict=True):
            yield from _parts(name, got, want)
        members = _members_of(arguments) if self._members else {}
        for path, member in self._members.items():
            yield from _parts(path, members.get(path), member, in_object=True)

    def _flaws(self, parts: list[Part]) -> Iterator[tuple[str, str]]:
        yield from ((part.name, flaw) for part in parts if (flaw := _other_form(part)))
        outputs = [(part, self._argument(part, "out")) for part in parts if not _is_equal(part)]
        if outputs and (key := repr([argument for _, argument in outputs])) not in self._bounds:
            self._bounds[key] = self._case(outputs)[1].bounds
        for part, argument in outputs:
            got, want = _flat(part.got, argument), _flat(part.want, argument)
            if found := mismatch_of(argument, got, want, self._bounds[key][part.name]):
                yield part.name, found.detail

    def _argument(self, part: Part, role: str) -> Argument:
        """The type in which the two are compared.

        A reference may work in a wider type than the arguments have. A result in one of their
        types must be accurate to that type's precision, and any other result to the reference's.
        """
        got, want = _type_of(part.got), _type_of(part.want)
        tolerance, atol = self._tolerance, self._atol
        if want in EPSILONS:
            kind = max(self._types & {got} | {want}, key=EPSILONS.__getitem__)
        elif got in EPSILONS:
            kind, tolerance = "float64", tolerance or 0
        else:
            kind, tolerance, atol = np.result_type(got, want).name, 0, 0
        extents = max(_extents(part.got), _extents(part.want))
        return Argument(part.name, kind, role, extents, tolerance=tolerance, atol=atol)

    def _case(self, outputs: list[tuple[Part, Argument]]) -> tuple[CaseMaker, CheckCase]:
        """Its inputs are the arrays of floats, and what an `inout` part held at first."""
        floats = [(a, _input(a)) for a in self.copies.arrays if has_floats(a)]
        inputs = {each.name: _flat(array, each) for array, each in floats}
        inputs |= {each.name: _flat(part.got, each) for part, each in outputs if each.is_input}
        expected = {each.name: _flat(part.want, each) for part, each in outputs}

        def answer(given: Arrays) -> Arrays:
            values = {id(array): _shaped(given[each.name], array) for array, each in floats}
            with suppress(Exception):  # It may insist on a property of its inputs.
                found = self._all_parts(self._reference(self.copies(values)))
                alike = {part.name: part.got for part in found if not _other_form(part)}
                return {a.name: _flat(alike.get(a.name, part.want), a) for part, a in outputs}
            return expected

        problem = Problem({}, [each for _, each in [*floats, *outputs]])
        maker = CaseMaker(problem, inputs.copy, answer)
        (case,) = maker.bounded([CheckCase(inputs, expected)])
        for part, each in outputs:
            if (bound := case.bounds[each.name]).ndim and bound.size > to_numpy(part.want).size:
                # Both parts of a complex number have the rounding error of the larger one.
                case.bounds[each.name] = bound.reshape(-1, 2).max(axis=1).repeat(2)
        return maker, case


def has_floats(value: Any) -> bool:
    return (array := _numbers(value)) is not None and array.dtype.kind in "fc"


def poisoned(expected: Any, turn: int) -> Array:
    """Values for an output array before call number `turn`, which all differ from `expected`."""
    argument = _input(expected)
    return _shaped(poison(_flat(expected, argument), argument, turn), expected)


def _input(array: Any) -> Argument:
    return Argument(str(id(array)), _type_of(array), "in", _extents(array))


def _numbers(value: Any) -> Array | None:
    """The value as a numpy array of numbers, or None."""
    if isinstance(value, list | tuple):
        with suppress(ValueError, TypeError, RuntimeError):  # Its items do not make one array.
            array = np.asarray(value)
            # numpy makes floats of some large whole numbers, which would lose digits.
            rounded = array.dtype.kind == "f" and set(map(type, value)) == {int}
            return None if rounded else _numbers(array)
    elif hasattr(value, "__array__") or isinstance(value, int | float | complex):
        return array if (array := to_numpy(value)).dtype.kind in "biufc" else None
    return None


def _type_of(value: Any) -> str:
    """The nearest type that a task's array may have."""
    if "bfloat16" in str(getattr(value, "dtype", "")):
        return "bfloat16"
    name = to_numpy(value).real.dtype.name
    return {"bool": "uint8", "float128": "float64"}.get(name, name)


def _extents(value: Any) -> list[int]:
    """A complex number is two real ones, along a last axis."""
    array = to_numpy(value)
    return [*array.shape, 2] if array.dtype.kind == "c" else list(array.shape)


def _flat(value: Any, argument: Argument) -> Array:
    if (array := to_numpy(value)).ndim < len(argument.extents or []):
        array = np.stack([array.real, array.imag], -1)
    with np.errstate(all="ignore"):
        return stored(array + 0, argument.type).reshape(-1)  # The sum turns -0 into 0.


def _shaped(flat: Array, like: Any) -> Array:
    """The inverse of `_flat`."""
    values = numeric(flat, _type_of(like))
    if values.size > np.prod(like.shape):
        values = values.astype(float).view(complex)
    return values.reshape(like.shape)


def _parts(
    name: str, got: Any, want: Any, in_object: bool = False, seen: set[Any] | None = None
) -> Iterator[Part]:
    """Splits both as far as they are alike. Only with `seen` does it look into opaque objects."""
    if type(got) is type(want) and _is_opaque(want) and not isinstance(want, type):
        if seen is None or (pair := (id(got), id(want))) in seen:
            return
        seen.add(pair)
        got, want, in_object = getattr(got, "__dict__", {}), getattr(want, "__dict__", {}), True
    keys: list[Any] = []
    if isinstance(want, Mapping) and isinstance(got, Mapping) and got.keys() == want.keys():
        keys, got, want = list(want), [got[key] for key in want], list(want.values())
    has_items = isinstance(got, list | tuple) or getattr(got, "ndim", 0) > 0
    if isinstance(want, list | tuple) and has_items:
        got, want = list(got), list(want)
        # Plain numbers of one type stay together, as one array with one scale.
        if len(got) == len(want) and set(map(type, want)) not in (
            {float},
            {int},
            {str},
            {int, str},
        ):
            for key, ours, theirs in zip(keys or range(len(want)), got, want, strict=True):
                yield from _parts(f"{name}[{key!r}]", ours, theirs, in_object, seen)
            return
    yield Part(name, got, want, in_object)


def _is_equal(part: Part) -> bool:
    if type(part.got) is type(part.want) and isinstance(part.want, int | str):
        return bool(part.got == part.want)
    if (got := _numbers(part.got)) is None or (want := _numbers(part.want)) is None:
        return not isinstance(part.want, Mapping) and bool(np.all(part.got == part.want))
    return np.array_equal(got, want) or np.array_equal(got, want, equal_nan=True)


def _other_form(part: Part) -> str | None:
    """A difference that is not in the values of numbers."""
    name, got, want, _ = part
    if isinstance(got, list) and isinstance(want, list) and len(got) != len(want):
        return f"{name} has {len(got)} items, not {len(want)}"
    if (ours := _numbers(got)) is None or (theirs := _numbers(want)) is None:
        return None if _is_equal(part) else f"{name} is {got!r:.60}, not {want!r:.60}"
    if ours.shape != theirs.shape:
        return f"{name} has the shape {ours.shape}, not {theirs.shape}"
    typed = ours.ndim and not isinstance(want, list)
    if typed and ours.dtype != theirs.dtype and "f" not in ours.dtype.kind + theirs.dtype.kind:
        return f"{name} has the type {ours.dtype}, not {theirs.dtype}"
    dropped = is_tensor(want) and want.requires_grad and not getattr(got, "requires_grad", False)
    if dropped and sys.modules["torch"].is_grad_enabled():
        return f"{name} does not require grad, as the reference's does. Try under torch.no_grad()"
    return None


def _is_opaque(value: Any) -> bool:
    """Whether it equals only itself, so that a copy can be compared only by its members."""
    return not any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _members_of(arguments: Arguments) -> dict[str, Any]:
    """The members of the arguments' opaque objects, at any depth, by their paths."""
    seen: set[int] = set()

    def walk(thing: Any, path: str, inside: bool) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, Mapping | list | tuple):
            items = list(thing.items() if isinstance(thing, Mapping) else enumerate(thing))
            if any(_is_opaque(v) or isinstance(v, Mapping | list | tuple) for _, v in items):
                for key, item in items:
                    yield from walk(item, f"{path}[{key!r}]", inside)
                return
        if not (_is_opaque(thing) and hasattr(thing, "__dict__")):
            if inside:
                yield path, thing
        elif id(thing) not in seen and not isinstance(thing, type):
            seen.add(id(thing))
            for name, member in vars(thing).items():
                yield from walk(member, f"{path}.{name}", True)

    halves = zip(arguments, _HALVES, strict=True)
    return {path: member for half, name in halves for path, member in walk(half, name, False)}
