"""AMD's HIP runtime, through ctypes. The numbers are those of hip_runtime_api.h since ROCm 6."""

import os
from ctypes import (
    POINTER,
    byref,
    c_char_p,
    c_float,
    c_int,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
    create_string_buffer,
)
from functools import cache
from pathlib import Path
from typing import Any

from tuner.backends.base import NoDevice, Source
from tuner.backends.gpu.identity import AMD, DeviceInfo
from tuner.backends.gpu.stream import DriverError, StreamRuntime, no_device_if
from tuner.backends.hip.library import load
from tuner.core.errors import DeviceError
from tuner.core.problem import Launch

_INTEGRATED, _MULTIPROCESSORS, _CAN_WAIT_FOR_A_VALUE = 16, 63, 10013
_NON_BLOCKING, _SIGNAL_MEMORY, _AT_LEAST = 1, 2, 0
_PROPERTIES_BYTES, _ARCH_NAME_AT, _TEXT_BYTES = 1472, 1160, 256

_OUT = POINTER(c_void_p)
SIGNATURES: dict[str, list[Any]] = {
    "hipInit": [c_uint],
    "hipRuntimeGetVersion": [POINTER(c_int)],
    "hipGetDeviceCount": [POINTER(c_int)],
    "hipSetDevice": [c_int],
    "hipGetDevicePropertiesR0600": [c_void_p, c_int],
    "hipDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "hipDeviceGetPCIBusId": [c_char_p, c_int, c_int],
    "hipDeviceTotalMem": [POINTER(c_size_t), c_int],
    "hipStreamCreateWithFlags": [_OUT, c_uint],
    "hipStreamSynchronize": [c_void_p],
    "hipStreamWaitValue64": [c_void_p, c_void_p, c_uint64, c_uint, c_uint64],
    "hipEventCreate": [_OUT],
    "hipEventRecord": [c_void_p, c_void_p],
    "hipEventSynchronize": [c_void_p],
    "hipEventElapsedTime": [POINTER(c_float), c_void_p, c_void_p],
    "hipMalloc": [_OUT, c_size_t],
    "hipExtMallocWithFlags": [_OUT, c_size_t, c_uint],
    "hipMemcpyHtoDAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "hipMemcpyDtoHAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "hipModuleLoad": [_OUT, c_char_p],
    "hipModuleGetFunction": [_OUT, c_void_p, c_char_p],
    "hipModuleGetGlobal": [_OUT, POINTER(c_size_t), c_void_p, c_char_p],
    "hipModuleLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
}


def open_runtime(source: Source, scratch: Path) -> StreamRuntime:
    return StreamRuntime(HipDriver(source.index))


def survey() -> list[DeviceInfo]:
    has_node = Path("/dev/kfd").exists() or Path("/dev/dxg").exists()
    if not has_node and "ROCM_PATH" not in os.environ:
        raise NoDevice("no AMD GPU's driver is loaded, as there is no /dev/kfd.")
    # Depending on its version, ROCm gives either error when it has no GPU.
    with no_device_if("hipErrorNoDevice", "hipErrorInvalidDevice"):
        _call("hipInit", 0)
        count = _get("hipGetDeviceCount")
    return list(map(_info, range(count)))


class HipDriver:
    def __init__(self, index: int) -> None:
        _call("hipInit", 0)
        _call("hipSetDevice", index)
        self._stream = _get("hipStreamCreateWithFlags", _NON_BLOCKING)
        self._events = [_get("hipEventCreate") for _ in range(2)]
        self._modules: dict[str, int] = {}
        self._flag: int | None = None
        try:
            if _get("hipDeviceGetAttribute", _CAN_WAIT_FOR_A_VALUE, index):
                self._flag = flag = _get("hipExtMallocWithFlags", 8, _SIGNAL_MEMORY)
                c_uint64.from_address(flag).value = 0
        except DriverError:
            pass

    def allocate(self, size_bytes: int) -> int:
        return int(_get("hipMalloc", size_bytes))

    def upload(self, device: int, host: int, size_bytes: int) -> None:
        _call("hipMemcpyHtoDAsync", device, host, size_bytes, self._stream)
        _call("hipStreamSynchronize", self._stream)

    def download(self, host: int, device: int, size_bytes: int) -> None:
        _call("hipMemcpyDtoHAsync", host, device, size_bytes, self._stream)
        _call("hipStreamSynchronize", self._stream)

    def variable(self, binary: str, symbol: str) -> tuple[int, int]:
        size = c_size_t()
        address = _get("hipModuleGetGlobal", byref(size), self._module(binary), symbol.encode())
        return int(address), size.value

    def _module(self, binary: str) -> int:
        if binary not in self._modules:
            self._modules[binary] = _get("hipModuleLoad", binary.encode())
        return self._modules[binary]

    def function(self, binary: str, symbol: str, shared_bytes: int) -> Any:
        return _get("hipModuleGetFunction", self._module(binary), symbol.encode())

    def launch(self, function: Any, launch: Launch, parameters: int) -> None:
        geometry = *launch.grid, *launch.block, launch.shared_bytes
        _call("hipModuleLaunchKernel", function, *geometry, self._stream, parameters, None)

    def mark(self, event: int) -> None:
        _call("hipEventRecord", self._events[event], self._stream)

    def elapsed_s(self) -> float:
        _call("hipEventSynchronize", self._events[1])
        return float(_get("hipEventElapsedTime", *self._events)) / 1e3

    def hold(self, turn: int) -> int | None:
        try:
            if self._flag:
                _call("hipStreamWaitValue64", self._stream, self._flag, turn, _AT_LEAST, 2**64 - 1)
        except DriverError:
            self._flag = None
        return self._flag


def _info(index: int) -> DeviceInfo:
    properties, address = map(create_string_buffer, (_PROPERTIES_BYTES, _TEXT_BYTES))
    _call("hipGetDevicePropertiesR0600", properties, index)
    _call("hipDeviceGetPCIBusId", address, _TEXT_BYTES, index)
    version = _get("hipRuntimeGetVersion")
    return DeviceInfo(
        name=properties.value.decode(errors="replace"),
        vendor=AMD,
        driver=f"HIP {version // 10**7}.{version // 10**5 % 100}.{version % 10**5}",
        memory_bytes=_get("hipDeviceTotalMem", index),
        units=_get("hipDeviceGetAttribute", _MULTIPROCESSORS, index),
        arch=properties.raw[_ARCH_NAME_AT:].partition(b"\0")[0].decode(),
        pci=address.value.decode(),
        integrated=bool(_get("hipDeviceGetAttribute", _INTEGRATED, index)),
    )


@cache
def _library() -> Any:
    library = load("amdhip64")
    for name, types in SIGNATURES.items():
        if not hasattr(library, name):
            raise DeviceError(f"libamdhip64.so has no {name}, so it is older than ROCm 6.")
        getattr(library, name).argtypes = types
    library.hipGetErrorName.restype = library.hipGetErrorString.restype = c_char_p
    return library


def _get(name: str, *arguments: Any) -> Any:
    """Calls a function that returns its result through its first argument."""
    answer = SIGNATURES[name][0]._type_()
    _call(name, byref(answer), *arguments)
    return answer.value


def _call(name: str, *arguments: Any) -> None:
    library = _library()
    if result := getattr(library, name)(*arguments):
        texts = library.hipGetErrorName(result), library.hipGetErrorString(result)
        raise DriverError(name, *(text.decode() for text in texts))
