"""OpenCL's devices and runtime. Import `cl` from here, since its settings must come first."""

import os
import tempfile
import time
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

# Caches would fill the user's home with every config. PoCL's is in the scratch folder.
os.environ |= {"PYOPENCL_NO_CACHE": "1", "POCL_CACHE_DIR": f"{tempfile.gettempdir()}/pocl"}
os.environ["CUDA_CACHE_DISABLE"] = "1"  # A cached build has no log, and so no statistics.

import pyopencl as cl

from tuner.backends.base import Arguments, Buffers, Kernel, Sample, Source
from tuner.backends.dtypes import scalar_of
from tuner.backends.gpu.clock import DeviceClock, batches
from tuner.backends.gpu.compiler import Manifest, entries_of
from tuner.backends.gpu.identity import APPLE, PCI_VENDORS, DeviceInfo
from tuner.core.backends import CPU
from tuner.core.errors import DeviceError
from tuner.core.problem import LOCAL, Launch
from tuner.core.trial import Refused, Rejection, Status

__all__ = ["AMD_EXTENSION", "NVIDIA_EXTENSION", "cl", "open_device", "survey"]

AMD_EXTENSION = "cl_amd_device_attribute_query"
NVIDIA_EXTENSION = "cl_nv_device_attribute_query"
MAX_REGIONS = 4096

warnings.simplefilter("ignore", cl.CompilerWarning)


def all_devices() -> list[Any]:
    """The devices, GPUs first, so that `opencl:0` is one wherever there is one."""
    devices, faults = [], []
    for platform in _platforms():
        try:
            devices += platform.get_devices()
        except cl.Error as error:
            if error.code != cl.status_code.DEVICE_NOT_FOUND:
                faults.append(f"{platform.name}: {error}")
    if faults and not devices:
        raise DeviceError("; ".join(faults))
    return sorted(devices, key=lambda device: bool(device.type & cl.device_type.CPU))


def _platforms() -> list[Any]:
    try:
        return list(cl.get_platforms())
    except cl.Error as error:
        if error.code == cl.status_code.PLATFORM_NOT_FOUND_KHR:
            return []
        raise DeviceError(str(error)) from None


def open_device(index: int) -> tuple[Any, Any]:
    """The device and a context on it."""
    try:
        device = all_devices()[index]
        return device, cl.Context([device])
    except (IndexError, cl.Error) as error:
        raise DeviceError(f"opencl:{index} cannot be opened: {error}") from None


def survey() -> list[DeviceInfo]:
    return [
        DeviceInfo(
            name=device.name.strip(),
            vendor=_vendor(device),
            driver=f"{device.platform.name} {device.driver_version}",
            memory_bytes=device.global_mem_size,
            units=device.max_compute_units,
            pci=_address(device),
            pci_ids=[device.vendor_id],
            integrated=_is_integrated(device),
        )
        for device in all_devices()
    ]


def _vendor(device: Any) -> str:
    if device.type & cl.device_type.CPU:
        return CPU
    return APPLE if "Apple" in device.vendor else PCI_VENDORS.get(device.vendor_id, "other")


def _is_integrated(device: Any) -> bool:
    with suppress(cl.Error, AttributeError):
        return bool(device.host_unified_memory)
    return False


def _address(device: Any) -> str:
    """The PCI address, from each vendor's extension: pyopencl does not read the standard one."""
    with suppress(cl.Error, AttributeError):
        if NVIDIA_EXTENSION in device.extensions:
            domain, slot = device.pci_domain_id_nv, device.pci_slot_id_nv
            return f"{domain:04x}:{device.pci_bus_id_nv:02x}:{slot >> 3:02x}.{slot & 7}"
    with suppress(cl.Error, AttributeError):
        if AMD_EXTENSION in device.extensions:
            at = device.topology_amd
            return f"0000:{at.bus & 0xFF:02x}:{at.device & 0xFF:02x}.{at.function}"
    return ""


class ClMemory:
    def __init__(self, queue: Any, size_bytes: int) -> None:
        self._queue = queue
        self._regions: dict[int, Any] = {}
        try:
            self._buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size_bytes)
        except cl.Error as error:
            raise DeviceError(f"{size_bytes:,} bytes cannot be allocated: {error}") from None

    def write(self, offset: int, data: NDArray[np.uint8]) -> None:
        if data.size:
            data = np.ascontiguousarray(data)
            cl.enqueue_copy(self._queue, self._buffer, data, dst_offset=offset)

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        if size:
            cl.enqueue_copy(self._queue, data, self._buffer, src_offset=offset)
        return data

    def region(self, offset: int) -> Any:
        """A sub-buffer up to the end, so that a write past the array lands on its canary."""
        if offset not in self._regions:
            if len(self._regions) == MAX_REGIONS:
                self._regions.clear()
            self._regions[offset] = self._buffer.get_sub_region(offset, self._buffer.size - offset)
        return self._regions[offset]


class OpenClRuntime:
    def __init__(self, source: Source, scratch: Path) -> None:
        self._device, context = open_device(source.index)
        profiled = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(context, self._device, profiled)
        self._loaded = cache(self._load)
        self.alignment_bytes = max(256, self._device.mem_base_addr_align // 8)
        self._clock = self._check_clock()

    def _check_clock(self) -> DeviceClock:
        """Uses a kernel, because a driver may stamp copies and markers by another clock."""

        def read_s() -> float:
            (event := cl.enqueue_nd_range_kernel(self._queue, kernel, [1], [1])).wait()
            return float(event.profile.end / 1e9)

        try:
            text = "kernel void k(global int *x) { *x = 0; }"
            kernel = cl.Kernel(cl.Program(self._queue.context, text).build(), "k")
            word = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, 4)
            kernel.set_arg(0, word)
            return DeviceClock(read_s)
        except cl.Error as error:
            raise DeviceError(f"{self._device.name} cannot run a plain kernel: {error}") from None

    def allocate(self, size_bytes: int) -> ClMemory:
        return ClMemory(self._queue, size_bytes)

    def bind(self, binary: str, problem: int, arguments: Arguments, buffers: Buffers) -> Kernel:
        manifest, kernels = self._loaded(binary)
        plan = [(kernels[e.entry], e) for e in manifest.plans[problem] if not e.is_empty]
        scalars: dict[str, Any] = {
            a.name: cl.LocalMemory(a.size_bytes or 1) for a in arguments if a.role == LOCAL
        }
        scalars |= {a.name: scalar_of(a).tobytes() for a in arguments if a.extents is None}

        def values(copy: int) -> list[Any]:
            regions = {
                name: cast(ClMemory, each.memory).region(each.offset + copy * each.stride)
                for name, each in buffers.items()
            }
            return [(scalars | regions)[argument.name] for argument in arguments]

        def kernel(first: int, launches: int, copies: int) -> Sample:
            seconds = 0.0
            try:
                for turns in batches(first, launches):
                    given = [values(turn % copies) for turn in turns]
                    started = time.perf_counter()
                    events = [self._enqueue(*step, each) for each in given for step in plan]
                    if events:
                        cl.wait_for_events(events)
                    host_s = time.perf_counter() - started
                    nanoseconds = sum(event.profile.end - event.profile.start for event in events)
                    seconds += self._clock.seconds(nanoseconds / 1e9, host_s)
            except cl.Error as error:
                detail = str(error).partition("\n")[0]
                raise Refused(Rejection(Status.CRASH, detail, detail, str(error))) from None
            return Sample(seconds, launches, note=self._clock.note)

        return kernel

    def _enqueue(self, kernel: Any, launch: Launch, values: list[Any]) -> Any:
        for at, value in enumerate(values):
            kernel.set_arg(at, value)
        items = [blocks * size for blocks, size in zip(launch.grid, launch.block, strict=True)]
        return cl.enqueue_nd_range_kernel(self._queue, kernel, items, launch.block)

    def _load(self, binary: str) -> tuple[Manifest, dict[str, Any]]:
        manifest = Manifest.of(binary)
        entries = entries_of(manifest.plans)
        try:
            program = cl.Program(self._queue.context, [self._device], [Path(binary).read_bytes()])
            program.build(manifest.options)
            return manifest, {entry: cl.Kernel(program, entry) for entry in entries}
        except cl.Error as error:
            detail = str(error).partition("\n")[0]
            raise Refused(Rejection(Status.BUILD_ERROR, "does not load", detail)) from None
