"""Launches OpenCL kernels, and times them by the device's own events."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tuner.backends.base import Buffer, Kernel, Sample, Source
from tuner.backends.gpu.clock import DeviceClock
from tuner.backends.gpu.compiler import Manifest
from tuner.backends.opencl.devices import cl, open_device
from tuner.core.errors import DeviceError
from tuner.core.problem import Argument, Launch
from tuner.core.trial import Refused, Rejection, Status

LAUNCHES_AT_ONCE = 256
MAX_REGIONS = 4096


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
            cl.enqueue_copy(
                self._queue, self._buffer, np.ascontiguousarray(data), dst_offset=offset
            )

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        if size:
            cl.enqueue_copy(self._queue, data, self._buffer, src_offset=offset)
        return data

    def region(self, offset: int) -> Any:
        """To the buffer's end, so that a write past the array lands on its canary."""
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
        self._loaded: dict[str, tuple[Manifest, dict[str, Any]]] = {}
        self.alignment_bytes = max(256, self._device.mem_base_addr_align // 8)
        self._clock = self._check_clock()

    def _check_clock(self) -> DeviceClock:
        """With a kernel, because a driver may stamp copies and markers by another clock."""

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

    def bind(
        self,
        binary: str,
        problem: int,
        arguments: Sequence[Argument],
        buffers: Mapping[str, Buffer],
    ) -> Kernel:
        if binary not in self._loaded:
            self._loaded[binary] = self._load(binary)
        manifest, kernels = self._loaded[binary]
        plan = [
            (kernels[each.entry], each) for each in manifest.plans[problem] if not each.is_empty
        ]
        scalars = {a.name: np.dtype(a.type).type(a.value) for a in arguments if a.extents is None}

        def values(copy: int) -> list[Any]:
            regions = {
                name: cast(ClMemory, each.memory).region(each.offset + copy * each.stride)
                for name, each in buffers.items()
            }
            return [(scalars | regions)[argument.name] for argument in arguments]

        def kernel(first: int, launches: int, copies: int) -> Sample:
            seconds, end = 0.0, first + launches
            try:
                for start in range(first, end, LAUNCHES_AT_ONCE):
                    turns = range(start, min(end, start + LAUNCHES_AT_ONCE))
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
        entries = {launch.entry for plan in manifest.plans for launch in plan}
        try:
            program = cl.Program(self._queue.context, [self._device], [Path(binary).read_bytes()])
            program.build(manifest.options)
            return manifest, {entry: cl.Kernel(program, entry) for entry in entries}
        except cl.Error as error:
            detail = str(error).partition("\n")[0]
            raise Refused(Rejection(Status.BUILD_ERROR, "does not load", detail)) from None
