"""Loads C kernels into the worker, and launches them on host memory."""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tuner.backends.base import Arguments, Buffers, Kernel, Sample, Source, round_up
from tuner.backends.c import caller
from tuner.backends.c.compiler import DRIVER_LIBRARY
from tuner.backends.dtypes import scalar_of
from tuner.backends.symbols import passed, with_globals
from tuner.core.problem import HOST_ALIGNMENT_BYTES
from tuner.core.trial import Refused, Rejection, Status

GUARD_BYTES = 1 << 20

_libc = ctypes.CDLL(None)


class _Guard(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("may_open", ctypes.c_size_t),
        ("text", ctypes.c_char_p),
    )


class _Span:
    def __init__(self, address: int, size_bytes: int) -> None:
        self.address, self.size_bytes = address, size_bytes
        view = memoryview((ctypes.c_char * size_bytes).from_address(address))
        self.bytes = np.frombuffer(view, np.uint8)

    def write(self, offset: int, data: NDArray[np.uint8]) -> None:
        self.bytes[offset : offset + data.size] = data

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        return self.bytes[offset : offset + size]


class HostMemory(_Span):
    """Memory between two guard regions, so that a stray access faults."""

    def __init__(self, size_bytes: int) -> None:
        pages = round_up(size_bytes, mmap.PAGESIZE)
        mapping = mmap.mmap(-1, pages + 2 * GUARD_BYTES, flags=mmap.MAP_PRIVATE)
        self.bytes = np.frombuffer(mapping, np.uint8, pages, GUARD_BYTES)
        self.address = self.bytes.ctypes.data
        self.size_bytes = pages
        for guard in self.address - GUARD_BYTES, self.address + pages:
            _libc.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(GUARD_BYTES), 0)


class CRuntime:
    """Never unloads a library, since its threads may live on; the worker is replaced instead."""

    alignment_bytes = HOST_ALIGNMENT_BYTES

    def __init__(self, source: Source, scratch: Path) -> None:
        self._source = source
        self._driver = ctypes.CDLL(str(scratch / DRIVER_LIBRARY))
        pointer, integer = ctypes.c_void_p, ctypes.c_int64
        self._driver.fleet_launch.argtypes = [*[pointer] * 3, *[integer] * 3, pointer]
        self._driver.fleet_guard.argtypes = [pointer, ctypes.c_size_t]
        self._driver.fleet_unguard.restype = ctypes.c_char_p
        self._loaded = cache(self._load)

    def allocate(self, size_bytes: int) -> HostMemory:
        return HostMemory(size_bytes)

    @contextmanager
    def guarding(self, arrays: Arguments, buffers: Buffers) -> Iterator[list[str]]:
        guards: list[_Guard] = []
        for array in arrays:
            memory, offset = (
                cast(HostMemory, buffers[array.name].memory),
                buffers[array.name].offset,
            )
            low = memory.address + offset - offset % mmap.PAGESIZE
            high = memory.address + round_up(offset + array.size_bytes, mmap.PAGESIZE)
            start, end = memory.address, memory.address + memory.size_bytes
            before = f"before the start of {array.name}".encode()
            after = f"past the end of {array.name}".encode()
            guards += [
                _Guard(start - GUARD_BYTES, GUARD_BYTES, False, before),
                _Guard(start, low - start, True, before),
                _Guard(high, end - high, True, after),
                _Guard(end, GUARD_BYTES, False, after),
            ]
        table, touched = (_Guard * len(guards))(*guards), list[str]()
        self._driver.fleet_guard(table, len(guards))
        try:
            yield touched
        finally:
            if text := self._driver.fleet_unguard():
                touched.append(text.decode())

    def bind(self, binary: str, problem: int, arguments: Arguments, buffers: Buffers) -> Kernel:
        entry, symbols = self._loaded(binary)
        scalars = {a.name: _aligned(scalar_of(a)) for a in arguments if a.name not in buffers}

        def address(name: str) -> int:
            if name in scalars:
                return int(scalars[name].ctypes.data)
            return cast(HostMemory, buffers[name].memory).address + buffers[name].offset

        names = [argument.name for argument in passed(arguments)]
        addresses = (ctypes.c_void_p * len(names))(*map(address, names))
        steps = (buffers[name].stride if name in buffers else 0 for name in names)
        strides = (ctypes.c_int64 * len(names))(*steps)
        clocks = (ctypes.c_double * 2)()

        # `owned` keeps alive the memory that `addresses` points into.
        def launch(
            first: int, launches: int, copies: int, owned: object = (scalars, buffers)
        ) -> Sample:
            self._driver.fleet_launch(entry, addresses, strides, first, launches, copies, clocks)
            return Sample(clocks[0], launches, cpu_s=clocks[1])

        return with_globals(launch, arguments, buffers, symbols.__getitem__)

    def _load(self, binary: str) -> tuple[object, dict[str, tuple[_Span, int]]]:
        """The function to call, and the globals to fill."""
        try:
            library = ctypes.CDLL(binary)
        except OSError as error:
            reason = str(error).replace(f"{binary}: ", "")
            raise Refused(Rejection(Status.BUILD_ERROR, "does not load", reason)) from None
        finally:
            # Loading a library built with -ffast-math flushes denormals for the whole process.
            self._driver.fleet_reset()
        if caller.needs_caller(self._source):
            return library[caller.CALL], self._globals(library)
        name = self._source.entry
        entry = getattr(library, name, None)
        # A lookup also finds what the library links to, such as libm's `exp`.
        if entry is None or _address(entry) == _address(getattr(_libc, name, None)):
            detail = (
                f"{self._source.path} exports no function {name!r}. Set 'entry' to the kernel's "
                "name, and do not make it static."
            )
            raise Refused(Rejection(Status.BUILD_ERROR, "no entry point", detail))
        return entry, {}

    def _globals(self, library: ctypes.CDLL) -> dict[str, tuple[_Span, int]]:
        if not (symbols := [each["symbol"] for each in self._source.globals]):
            return {}
        table = ctypes.c_size_t * len(symbols)
        columns = (table.in_dll(library, name) for name in (caller.GLOBALS, caller.GLOBAL_SIZES))
        rows = zip(symbols, *columns, strict=True)
        return {symbol: (_Span(address, size), size) for symbol, address, size in rows}


def _aligned(scalar: NDArray[Any]) -> NDArray[np.uint8]:
    """A copy at an address that suits any struct."""
    room = np.zeros(scalar.nbytes + HOST_ALIGNMENT_BYTES, np.uint8)
    data = room[-room.ctypes.data % HOST_ALIGNMENT_BYTES :][: scalar.nbytes]
    data[:] = scalar.reshape(1).view(np.uint8)
    return data


def _address(function: "ctypes._CFuncPtr | None") -> int | None:  # type: ignore[name-defined]
    return None if function is None else ctypes.cast(function, ctypes.c_void_p).value
