"""numpy arrays and torch tensors alike: their memory, and views of it.

torch is never imported to test a value: no tensor exists until something else has imported it.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def dtype_name(array: Any) -> str:
    """Such as "float16", in either library."""
    return str(array.dtype).removeprefix("torch.")


def to_numpy(value: Any) -> NDArray[Any]:
    """The values on the host. A float type that numpy lacks becomes float32."""
    if is_tensor(value):
        value = value.detach().cpu()
        lacking = dtype_name(value).startswith(("bfloat", "float8"))
        return np.asarray((value.float() if lacking else value).numpy(force=True))
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy
        value = value.get()
    return np.asarray(value)


def address_of(array: Any) -> int:
    return int(array.data_ptr() if is_tensor(array) else array.ctypes.data)


def strides_of(array: Any) -> list[int]:
    """In bytes."""
    if is_tensor(array):
        return [stride * array.itemsize for stride in array.stride()]
    return list(array.strides)


def span(array: Any) -> tuple[int, int]:
    """The address of the array's first byte, and the one after its last."""
    start = address_of(array)
    if 0 in array.shape:
        return start, start
    steps = [(size - 1) * step for size, step in zip(array.shape, strides_of(array), strict=True)]
    low, high = (start + sum(pick(step, 0) for step in steps) for pick in (min, max))
    return low, high + array.itemsize


def overlapping(arrays: Iterable[Any]) -> list[tuple[int, int, list[Any]]]:
    """Groups the arrays whose spans overlap. Each group comes with its own span."""
    groups: list[tuple[int, int, list[Any]]] = []
    for array in sorted(arrays, key=span):
        low, high = span(array)
        if groups and low < min(high, groups[-1][1]):
            first, last, earlier = groups.pop()
            groups.append((first, max(last, high), [*earlier, array]))
        else:
            groups.append((low, high, [array]))
    return groups


def view_of(memory: Any, dtype: str, shape: list[int], strides: list[int], offset: int) -> Any:
    """An array on the bytes of `memory`, of the same library. Offset and strides are in bytes."""
    if not is_tensor(memory):
        return np.ndarray(shape, dtype, memory, offset, strides)
    kind = getattr(sys.modules["torch"], dtype)
    elements = memory.narrow(0, offset, (len(memory) - offset) // kind.itemsize * kind.itemsize)
    elements = elements.view(kind)
    return elements.as_strided(shape, [stride // kind.itemsize for stride in strides])


def assign(array: Any, values: Any) -> None:
    """Writes values of either library to the array. They may have another type, but not size."""
    if is_tensor(array):
        tensor = values if is_tensor(values) else sys.modules["torch"].from_numpy(np.array(values))
        array.detach().copy_(tensor.detach().reshape(array.shape))
    else:
        array[...] = to_numpy(values).reshape(array.shape)
