"""The runtime of CUDA and HIP, whose drivers differ only in the names of their functions."""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from tuner.backends.base import Arguments, Buffers, Kernel, NoDevice, Sample
from tuner.backends.dtypes import scalar_of
from tuner.backends.gpu.clock import LAUNCHES_AT_ONCE, DeviceClock, batches
from tuner.backends.gpu.compiler import Manifest, launches_of
from tuner.backends.symbols import passed, with_globals
from tuner.core.errors import DeviceError
from tuner.core.problem import Launch
from tuner.core.trial import Refused, Rejection, Status

MAX_HOLD_S = 0.5


class DriverError(DeviceError):
    def __init__(self, call: str, name: str, meaning: str) -> None:
        super().__init__(f"{call} failed with {name}: {meaning}")
        self.name = name


@contextmanager
def no_device_if(*names: str) -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        if error.name in names:
            raise NoDevice(str(error)) from None
        raise


class Driver(Protocol):
    """One stream on one device. Every call may raise `DriverError`. Addresses are integers."""

    def allocate(self, size_bytes: int) -> int: ...

    def upload(self, device: int, host: int, size_bytes: int) -> None:
        """Returns once the stream would see the data."""

    def download(self, host: int, device: int, size_bytes: int) -> None: ...

    def function(self, binary: str, symbol: str, shared_bytes: int) -> Any: ...

    def variable(self, binary: str, symbol: str) -> tuple[int, int]:
        """A global's address and size in bytes."""

    def launch(self, function: Any, launch: Launch, parameters: int) -> None: ...

    def mark(self, event: int) -> None:
        """Records event 0 or 1."""

    def elapsed_s(self) -> float:
        """Waits for event 1, and gives the device's time since event 0."""

    def hold(self, turn: int) -> int | None:
        """Stalls the stream until the host writes `turn` to the address, if the device can."""


class DeviceMemory:
    """An allocation or a global on the GPU. It is freed when the worker ends."""

    def __init__(self, driver: Driver, address: int) -> None:
        self._driver = driver
        self.address = address

    def write(self, offset: int, data: NDArray[np.uint8]) -> None:
        if (data := np.ascontiguousarray(data)).size:
            self._driver.upload(self.address + offset, data.ctypes.data, data.size)

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        if size:
            self._driver.download(data.ctypes.data, self.address + offset, size)
        return data


class StreamRuntime:
    alignment_bytes = 256

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._plan_of = cache(self._load)
        self._launched: set[tuple[str, int]] = set()
        self._turn = 0
        driver.mark(0)
        self._clock = DeviceClock(self._read_clock_s)

    def _read_clock_s(self) -> float:
        self._driver.mark(1)
        return self._driver.elapsed_s()

    def allocate(self, size_bytes: int) -> DeviceMemory:
        return DeviceMemory(self._driver, self._driver.allocate(size_bytes))

    def bind(self, binary: str, problem: int, arguments: Arguments, buffers: Buffers) -> Kernel:
        driver, key, plan = self._driver, (binary, problem), self._plan_of(binary, problem)
        parameters = _Parameters(passed(arguments), buffers)
        step = max(1, LAUNCHES_AT_ONCE // max(1, len(plan)))

        def kernel(first: int, launches: int, copies: int) -> Sample:
            seconds = 0.0
            for turns in batches(first, launches, step):
                with _errors_as_crashes():
                    started = time.perf_counter()
                    # A first launch may wait for the stream, to load code or grow its stack.
                    with self._held(key in self._launched):
                        driver.mark(0)
                        for copy in turns:
                            address = parameters.of(copy % copies)
                            for function, launch in plan:
                                driver.launch(function, launch, address)
                        driver.mark(1)
                    device_s = driver.elapsed_s()
                    seconds += self._clock.seconds(device_s, time.perf_counter() - started)
                self._launched.add(key)
            return Sample(seconds, launches, note=self._clock.note)

        def find(symbol: str) -> tuple[DeviceMemory, int]:
            with _errors_in_loading():
                address, size_bytes = driver.variable(binary, Manifest.of(binary).globals[symbol])
            return DeviceMemory(driver, address), size_bytes

        return with_globals(kernel, arguments, buffers, find)

    def _load(self, binary: str, problem: int) -> list[tuple[Any, Launch]]:
        manifest = Manifest.of(binary)
        every = launches_of(manifest.plans)

        def function(entry: str) -> Any:
            shared_bytes = max(launch.shared_bytes for launch in every if launch.entry == entry)
            return self._driver.function(binary, manifest.symbols[entry], shared_bytes)

        with _errors_in_loading():
            return [(function(e.entry), e) for e in manifest.plans[problem] if not e.is_empty]

    @contextmanager
    def _held(self, wanted: bool) -> Iterator[None]:
        """Stalls the stream until the whole batch is queued, so Python's overhead is not timed."""
        self._turn += 1
        if not wanted or (address := self._driver.hold(turn := self._turn)) is None:
            yield
            return

        def release() -> None:
            ctypes.c_uint64.from_address(address).value = turn

        # If a call does wait for the stream, the timer turns a hang into one slow sample.
        (timer := threading.Timer(MAX_HOLD_S, release)).start()
        try:
            yield
        finally:
            timer.cancel()
            release()
            timer.join()


class _Parameters:
    """The array of pointers to values that a launch takes, and copies before it returns."""

    def __init__(self, arguments: Arguments, buffers: Buffers) -> None:
        count = len(arguments)
        self._first, self._strides = np.zeros(count, np.uint64), np.zeros(count, np.uint64)
        for at, argument in enumerate(arguments):
            if buffer := buffers.get(argument.name):
                self._first[at] = cast(DeviceMemory, buffer.memory).address + buffer.offset
                self._strides[at] = buffer.stride
        self._values = self._first.copy()
        self._pointers = self._values.ctypes.data + 8 * np.arange(count, dtype=np.uint64)
        self._scalars = {at: scalar_of(a) for at, a in enumerate(arguments) if a.extents is None}
        for at, scalar in self._scalars.items():
            self._pointers[at] = scalar.ctypes.data
        self._address: int = self._pointers.ctypes.data

    def of(self, copy: int) -> int:
        self._values[:] = self._first + np.uint64(copy) * self._strides
        return self._address


@contextmanager
def _errors_in_loading() -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        raise Refused(Rejection(Status.BUILD_ERROR, "does not load", str(error))) from None


@contextmanager
def _errors_as_crashes() -> Iterator[None]:
    """Most driver errors break the context. The worker is replaced after any rejection."""
    try:
        yield
    except DriverError as error:
        raise Refused(Rejection(Status.CRASH, error.name, str(error))) from None
