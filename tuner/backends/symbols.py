"""Fills a loaded kernel's globals from the arguments that have a `symbol`."""

from collections.abc import Callable

import numpy as np

from tuner.backends.arguments import mismatch
from tuner.backends.base import Arguments, Buffers, Kernel, Memory, Sample
from tuner.backends.dtypes import scalar_of
from tuner.core.problem import Argument


def passed(arguments: Arguments) -> list[Argument]:
    return [each for each in arguments if not each.symbol]


def with_globals(
    kernel: Kernel,
    arguments: Arguments,
    buffers: Buffers,
    find: Callable[[str], tuple[Memory, int]],
) -> Kernel:
    """`find` gives a symbol's memory and its size in bytes. An argument may fill only its start.

    After a call that is checked, each global is copied back, so that a write to it is noticed.
    """
    checked = []
    for argument in (each for each in arguments if each.symbol):
        if buffer := buffers.get(argument.name):
            data = buffer.memory.read(buffer.offset, argument.size_bytes)
        else:
            data = scalar_of(argument).reshape(1).view(np.uint8)
        memory, size_bytes = find(str(argument.symbol))
        if data.size > size_bytes:
            raise mismatch(
                f"{argument.name!r} has {data.size} bytes, and {argument.symbol} only {size_bytes}"
            )
        memory.write(0, data)
        if buffer and not buffer.stride:  # Only the buffers of a check have no stride.
            checked.append((buffer, memory, data.size))

    def call(first: int, launches: int, copies: int) -> Sample:
        sample = kernel(first, launches, copies)
        for buffer, memory, size_bytes in checked:
            buffer.memory.write(buffer.offset, memory.read(0, size_bytes))
        return sample

    return call if checked else kernel
