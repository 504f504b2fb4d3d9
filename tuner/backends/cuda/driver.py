"""NVIDIA's driver API, through its own bindings."""

import ctypes
import uuid
from functools import partial
from pathlib import Path
from typing import Any

from cuda.bindings import driver as cu

from tuner.backends.base import NoDevice, Source
from tuner.backends.cuda.architectures import STATIC_SHARED_BYTES
from tuner.backends.gpu.identity import NVIDIA, DeviceInfo
from tuner.backends.gpu.stream import DriverError, StreamRuntime, no_device_if
from tuner.core.problem import Launch

_TEXT_BYTES = 256


def open_runtime(source: Source, scratch: Path) -> StreamRuntime:
    return StreamRuntime(CudaDriver(source.index))


def survey() -> list[DeviceInfo]:
    with no_device_if("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY"):
        _start()
    return list(map(_info, range(_call("cuDeviceGetCount"))))


class CudaDriver:
    def __init__(self, index: int) -> None:
        _start()
        _call("cuCtxSetCurrent", _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", index)))
        self._stream = _call("cuStreamCreate", cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        self._events = [_call("cuEventCreate", 0) for _ in range(2)]
        self._modules: dict[str, Any] = {}
        self._flag: tuple[int, Any] | None = None
        try:
            host = int(_call("cuMemHostAlloc", 8, cu.CU_MEMHOSTALLOC_DEVICEMAP))
            ctypes.memset(host, 0, 8)
            self._flag = host, _call("cuMemHostGetDevicePointer", host, 0)
        except DriverError:
            pass

    def allocate(self, size_bytes: int) -> int:
        return int(_call("cuMemAlloc", size_bytes))

    def upload(self, device: int, host: int, size_bytes: int) -> None:
        _call("cuMemcpyHtoDAsync", device, host, size_bytes, self._stream)
        _call("cuStreamSynchronize", self._stream)

    def download(self, host: int, device: int, size_bytes: int) -> None:
        _call("cuMemcpyDtoHAsync", host, device, size_bytes, self._stream)
        _call("cuStreamSynchronize", self._stream)

    def variable(self, binary: str, symbol: str) -> tuple[int, int]:
        address, size_bytes = _call("cuModuleGetGlobal", self._module(binary), symbol.encode())
        return int(address), int(size_bytes)

    def _module(self, binary: str) -> Any:
        if binary not in self._modules:
            self._modules[binary] = _call("cuModuleLoad", binary.encode())
        return self._modules[binary]

    def function(self, binary: str, symbol: str, shared_bytes: int) -> Any:
        function = _call("cuModuleGetFunction", self._module(binary), symbol.encode())
        names = cu.CUfunction_attribute
        static = _call("cuFuncGetAttribute", names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        if shared_bytes and static + shared_bytes > STATIC_SHARED_BYTES:
            opt_in = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call("cuFuncSetAttribute", function, opt_in, shared_bytes)
        return function

    def launch(self, function: Any, launch: Launch, parameters: int) -> None:
        geometry = *launch.grid, *launch.block, launch.shared_bytes
        _call("cuLaunchKernel", function, *geometry, self._stream, parameters, 0)

    def mark(self, event: int) -> None:
        _call("cuEventRecord", self._events[event], self._stream)

    def elapsed_s(self) -> float:
        _call("cuEventSynchronize", self._events[1])
        return float(_call("cuEventElapsedTime", *self._events)) / 1e3

    def hold(self, turn: int) -> int | None:
        at_least = cu.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_GEQ.value
        try:
            if self._flag:
                _call("cuStreamWaitValue32", self._stream, self._flag[1], turn, at_least)
        except DriverError:
            self._flag = None
        return self._flag[0] if self._flag else None


def _start() -> None:
    try:
        cu.cuDriverGetVersion()
    except RuntimeError:
        raise NoDevice("libcuda.so.1 cannot be loaded.") from None
    _call("cuInit", 0)


def _info(index: int) -> DeviceInfo:
    device = _call("cuDeviceGet", index)
    text = partial(_text, device=device)

    def attribute(name: str) -> int:
        key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call("cuDeviceGetAttribute", key, device))

    name, version = text("cuDeviceGetName"), _call("cuDriverGetVersion")
    unique = uuid.UUID(bytes=_call("cuDeviceGetUuid", device).bytes)
    return DeviceInfo(
        name=name,
        vendor=NVIDIA,
        driver=f"CUDA {version // 1000}.{version % 1000 // 10}{_kernel_module()}",
        memory_bytes=_call("cuDeviceTotalMem", device),
        cache_bytes=attribute("L2_CACHE_SIZE"),
        units=attribute("MULTIPROCESSOR_COUNT"),
        arch=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
        pci=text("cuDeviceGetPCIBusId"),
        uuid=f"{'MIG' if ' MIG ' in name else 'GPU'}-{unique}",
        integrated=bool(attribute("INTEGRATED")),
    )


def _kernel_module() -> str:
    try:
        return f", driver {Path('/sys/module/nvidia/version').read_text().strip()}"
    except OSError:
        return ""


def _text(name: str, device: Any) -> str:
    return str(_call(name, _TEXT_BYTES, device).partition(b"\0")[0].decode(errors="replace"))


def _call(name: str, *arguments: Any) -> Any:
    try:
        result, *values = getattr(cu, name)(*arguments)
    except RuntimeError as error:  # The bindings may be newer than the driver.
        raise DriverError(name, "no such function", str(error)) from None
    if result:
        meaning = cu.cuGetErrorString(result)[1] or b"no description"
        raise DriverError(name, result.name, meaning.decode())
    return values[0] if len(values) == 1 else values
