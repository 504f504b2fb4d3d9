"""Describes a call's arrays, so that a worker can make ones like them."""

import ctypes
import hashlib
import io
import logging
import math
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np

from tuner.backends.dtypes import dtype_named
from tuner.backends.python.arrays import (
    address_of,
    dtype_name,
    is_tensor,
    overlapping,
    span,
    strides_of,
    to_numpy,
)
from tuner.core.errors import InputError
from tuner.core.problem import LEVELS
from tuner.measure.values import Array, numeric
from tuner.task.captured import CapturedArray, CapturedBuffer, Role
from tuner.task.keys import TypeName

MAX_SAVED_BYTES = 2**20
MAX_NAMED_BYTES = 16 * 2**20
# Triton builds another kernel for a pointer that is not a multiple of this.
ALIGNMENT_BYTES = 16
SAMPLED_VALUES = 2**16
# Values beyond these are more likely what `empty` left behind than a real input.
MAX_SCALE, MIN_SCALE = 1e12, 1e-20
MAX_MASK_VALUES = 2
# Bytes up to this are small positive numbers in every 8-bit float format.
FLOAT8_RANGE = [0, 0x38]
_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputPolicy:
    """Which arguments start as zeros, and which have their values saved. `exact` saves all."""

    zeroed: Collection[str] = ()
    saved: Collection[str] = ()
    roles: Mapping[str, Role] = field(default_factory=dict)
    exact: bool = False

    @property
    def kept(self) -> list[list[str]]:
        return [sorted(self.saved), sorted(self.zeroed)]


def npy_bytes(values: Array) -> tuple[str, bytes]:
    """A file's name, which is its hash, and its content."""
    np.save(file := io.BytesIO(), np.asarray(values, order="C"), allow_pickle=False)
    return f"{hashlib.sha256(file.getbuffer()).hexdigest()[:24]}.npy", file.getvalue()


def describe(
    arrays: Mapping[str, Any], policy: InputPolicy, save: Callable[[Array], str]
) -> tuple[list[CapturedBuffer], dict[str, CapturedArray]]:
    """The buffers, and each array as a view of one. `save` stores values, and gives their path."""
    if len(places := {str(getattr(each, "device", "cpu")) for each in arrays.values()}) > 1:
        raise InputError(
            f"its arrays are on {' and '.join(sorted(places))}. Put them on one device."
        )
    buffers, views = {}, {}
    distinct = {id(each): each for each in arrays.values()}.values()
    for low, high, group in overlapping(distinct):
        own = {name: each for name, each in arrays.items() if any(each is one for one in group)}
        first = next(iter(own))
        start = low - low % ALIGNMENT_BYTES if high > low else low
        buffers[first] = _buffer(own, start, high, policy, save)
        for name, each in own.items():
            views[name] = CapturedArray(
                buffer=first,
                library="torch" if is_tensor(each) else "numpy",
                dtype=dtype_name(each),
                shape=list(each.shape),
                strides=strides_of(each),
                offset=address_of(each) - start,
                requires_grad=getattr(each, "requires_grad", False),
            )
    return [buffers[name] for name in arrays if name in buffers], {k: views[k] for k in arrays}


def _buffer(
    arrays: Mapping[str, Any],
    start: int,
    end: int,
    policy: InputPolicy,
    save: Callable[[Array], str],
) -> CapturedBuffer:
    name, first = next(iter(arrays.items()))
    kinds = {_stored_type(key, each) for key, each in arrays.items()}
    kind: Any = kinds.pop() if len(kinds) == 1 else "uint8"
    item_bytes = int(kind.rpartition("t")[2]) // 8
    extents = [(end - start) // item_bytes]
    if math.prod(first.shape) == extents[0] and span(first) == (start, end):
        # Its rows and columns, in memory's order, give the tolerance its scales.
        axes = sorted(zip(strides_of(first), first.shape, strict=True), key=lambda axis: -axis[0])
        extents = [size for _, size in axes]
    role = next((policy.roles[key] for key in arrays if key in policy.roles), None)
    buffer = CapturedBuffer(name=name, type=kind, extents=extents, role=role)
    if role in ("out", "scratch") or start == end:
        return buffer
    if arrays.keys() & set(policy.zeroed):
        return buffer.model_copy(update={"range": [0, 0]})
    is_named = bool(arrays.keys() & set(policy.saved))
    if is_named and end - start > MAX_NAMED_BYTES and not policy.exact:
        raise InputError(f"save: {name} is over {MAX_NAMED_BYTES >> 20} MiB, and cannot be saved.")
    sample = _sample(first)
    is_float = "float" in dtype_name(first) or dtype_name(first) in _PARTS
    is_special = not is_float or _looks_chosen(sample)
    if policy.exact or is_named or (is_special and end - start <= MAX_SAVED_BYTES):
        low = min(span(each)[0] for each in arrays.values())
        raw = np.concatenate([np.zeros(low - start, np.uint8), _bytes_at(first, low, end)])
        values = numeric(raw.view(dtype_named(kind)), kind)
        return buffer.model_copy(update={"data": save(values.reshape(extents))})
    # Narrow integers of that size are quantised weights, whose order does not matter.
    if is_special and (is_float or sample.itemsize > 2 or dtype_name(first) == "bool"):
        log.warning(
            "%s is over %d MiB, so trials get random values like its own. If it must be in some "
            "order, name it in `save`.",
            name,
            MAX_SAVED_BYTES >> 20,
        )
    bounds = _float_bounds(sample, is_special) if "float" in kind else FLOAT8_RANGE
    return buffer.model_copy(update={"range": bounds if is_float else _integer_range(sample, kind)})


def _stored_type(name: str, array: Any) -> str:
    """The type of a task's array that has the same bytes."""
    kind = _PARTS.get(dtype_name(array), dtype_name(array))
    if kind in get_args(TypeName):
        return kind
    if kind == "bool" or kind.startswith(("float8", "float4")):
        return "uint8"
    raise InputError(f"{name} has the type {kind}, and only arrays of numbers can be checked.")


def _sample(array: Any) -> Array:
    steps = [1] * array.ndim
    while math.prod(sizes := [-(-n // s) for n, s in zip(array.shape, steps, strict=True)]) > (
        SAMPLED_VALUES
    ):
        steps[sizes.index(max(sizes))] *= 2
    values = to_numpy(array[tuple(slice(None, None, step) for step in steps)]).reshape(-1)
    return values.real


def _looks_chosen(sample: Array) -> bool:
    """Whether floats are a mask or indices, which random ones would not be."""
    if np.isnan(sample).any() or sample.min() == sample.max():
        return False
    finite = sample[np.isfinite(sample)]
    is_whole = (finite == np.round(finite)).all()
    is_small = np.abs(finite).max(initial=0) < 2**24
    has_infinities = len(finite) < len(sample)
    return bool(has_infinities or (is_whole and (is_small or len(set(finite)) <= MAX_MASK_VALUES)))


def _float_bounds(sample: Array, is_chosen: bool) -> list[float] | None:
    """Its quantiles, so that what overflows in the program does in a trial. None is -1 to 1."""
    low, high = float(sample.min()), float(sample.max())
    if not (is_chosen or MIN_SCALE <= max(-low, high) <= MAX_SCALE):
        return None
    if low == high:  # A check needs inputs that vary.
        return sorted([low / 2, low])
    return list(map(float, np.quantile(sample.astype(float), LEVELS, method="nearest")))


def _integer_range(sample: Array, kind: str) -> list[int]:
    limits = np.iinfo(kind)
    return [max(int(sample.min()), limits.min), min(int(sample.max()), limits.max)]


def _bytes_at(array: Any, low: int, high: int) -> Array:
    """The bytes between two addresses in the array's memory."""
    if not is_tensor(array) or array.is_cpu:
        return np.frombuffer(ctypes.string_at(low, high - low), np.uint8)
    storage = array.untyped_storage()
    whole = array.new_empty(0, dtype=sys.modules["torch"].uint8).set_(storage)
    return to_numpy(whole[low - storage.data_ptr() : high - storage.data_ptr()])
