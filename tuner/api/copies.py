"""Copies of a call's arguments, on which variants are checked and timed."""

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tuner.backends.python.arrays import (
    address_of,
    dtype_name,
    is_tensor,
    overlapping,
    strides_of,
    view_of,
)
from tuner.measure.values import Array

ALIGNMENT = 64

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Values = Mapping[int, Array]
"""Other values for the copies of some arrays, by the originals' ids."""
Allocate = Callable[[int, int], Array]
"""Gives the bytes for a group of arrays, from its number and its size."""


class Copies:
    """Makes copies of a call's arguments, laid out in memory as the originals are.

    `deepcopy` alone would make a strided array contiguous, and separate arrays that share memory.
    A variant that is wrong only for such arrays would then pass. Each of the `groups` has arrays
    that share memory. Raises `TypeError` if that cannot be kept.
    """

    def __init__(self, original: Arguments) -> None:
        self.original = original
        memo: dict[int, Any] = {}
        deep_copy(original, memo)
        copied = memo.get(id(memo), [])  # `deepcopy` lists the originals there.
        arrays = {id(a): a for a in copied if is_strided(a) and 0 not in a.shape}
        self.groups = []
        for low, high, group in overlapping(arrays.values()):
            if not (kinds := {type(each) for each in group if not is_tensor(each)} - {np.ndarray}):
                self.groups.append((low, high, group))
            elif len(group) > 1 and np.ma.MaskedArray not in kinds:
                raise TypeError(f"a {kinds.pop().__name__} shares memory with another array")
        self.arrays = [array for _, _, group in self.groups for array in group]

    def __call__(self, values: Values | None = None, allocate: Allocate | None = None) -> Arguments:
        memo: dict[int, Any] = {}
        for number, (low, high, group) in enumerate(self.groups):
            size = high - low
            block = allocate(number, size) if allocate else _aligned_alike(group, size, low)
            for each in group:
                make = _tensor_like if is_tensor(each) else _array_like
                offset = address_of(each) - low
                memo[id(each)] = make(each, block, offset, (values or {}).get(id(each), each))
        for each in filter(is_tensor, self.arrays):
            vars(memo[id(each)]).update(deep_copy(vars(each), memo))
            if each.is_leaf:
                memo[id(each)].grad = deep_copy(each.grad, memo)
        arguments: Arguments = deep_copy(self.original, memo)
        return arguments


def is_strided(value: Any) -> bool:
    """Whether it is a numpy array or a tensor whose address and strides locate all its values."""
    if not is_tensor(value):
        return isinstance(value, np.ndarray) and not value.dtype.hasobject
    torch = sys.modules["torch"]
    plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
    return plain and not (value.is_quantized or value.is_nested or value.is_meta)


def deep_copy(value: Any, memo: dict[int, Any]) -> Any:
    """As `copy.deepcopy`, which refuses a tensor that autograd has computed."""
    if "torch" not in sys.modules:
        return copy.deepcopy(value, memo)
    torch = sys.modules["torch"]

    class Detaching(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __torch_function__(self, call: Any, _: Any, args: Any = (), named: Any = None) -> Any:
            if call is torch.Tensor.__deepcopy__ and is_strided(args[0]):
                return args[0].detach().clone().requires_grad_(args[0].requires_grad)
            return call(*args, **named or {})

    with Detaching():
        return copy.deepcopy(value, memo)


def _aligned_alike(group: list[Any], size: int, address: int) -> Any:
    # Pages in the gaps between the values are never touched, and so cost nothing.
    if all(map(is_tensor, group)):
        block = group[0].new_empty(size + ALIGNMENT, dtype=sys.modules["torch"].uint8)
    else:
        block = np.zeros(size + ALIGNMENT, np.uint8)
    return block[(address - address_of(block)) % ALIGNMENT :]


def _array_like(array: Array, block: Array, offset: int, values: Array) -> Array:
    duplicate = np.ndarray(array.shape, array.dtype, block, offset, array.strides)
    duplicate[...] = values
    duplicate.flags.writeable = array.flags.writeable
    return duplicate


def _tensor_like(tensor: Any, block: Any, offset: int, values: Any) -> Any:
    """It is a leaf of autograd if the original is, and no gradient flows back to the original."""
    torch = sys.modules["torch"]
    if not is_tensor(block):
        block, offset = torch.from_numpy(block[offset:]), 0
    duplicate = view_of(block, dtype_name(tensor), tensor.shape, strides_of(tensor), offset)
    duplicate = (duplicate.conj() if tensor.is_conj() else duplicate).detach()
    # torch refuses to write along an axis of stride 0.
    once = tuple(slice(None if stride else 1) for stride in tensor.stride())
    source = values.detach() if is_tensor(values) else torch.tensor(values)
    with torch.enable_grad():
        duplicate[once] = source[once].detach().requires_grad_(not tensor.is_leaf)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(duplicate, tensor.requires_grad)
    return duplicate.requires_grad_(tensor.requires_grad)
