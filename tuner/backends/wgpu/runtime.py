"""Dispatches wgpu pipelines, and times them by timestamp queries."""

import time
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import wgpu
from numpy.typing import NDArray

from tuner.backends.base import Arguments, Buffers, Kernel, Sample, Source, round_up
from tuner.backends.dtypes import scalar_of
from tuner.backends.gpu.clock import LAUNCHES_AT_ONCE, DeviceClock, batches
from tuner.backends.gpu.compiler import Manifest, entries_of
from tuner.backends.wgpu import adapters
from tuner.backends.wgpu.shader import pipelines
from tuner.backends.wgpu.spirv import MAGIC
from tuner.core.errors import DeviceError
from tuner.core.problem import Argument, Launch
from tuner.core.trial import Refused, Rejection, Status

WORD_BYTES = 4
UNIFORM_BYTES = 16
_COPIED = wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST


class WgpuMemory:
    """A wgpu buffer. wgpu copies whole words, so a write first reads any partial word."""

    def __init__(self, device: Any, size_bytes: int) -> None:
        self._queue = device.queue
        try:
            usage = wgpu.BufferUsage.STORAGE | _COPIED
            self.buffer = device.create_buffer(size=_whole_words(size_bytes), usage=usage)
        except wgpu.GPUError as error:
            message = f"{size_bytes:,} bytes cannot be allocated: {_cause(error)}"
            raise DeviceError(message) from None

    def write(self, offset: int, data: NDArray[np.uint8]) -> None:
        if data.size:
            start, end = offset - offset % WORD_BYTES, offset + data.size
            edges = self.read(start, offset - start), self.read(end, _whole_words(end) - end)
            self._queue.write_buffer(self.buffer, start, np.concatenate([edges[0], data, edges[1]]))

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        if not size:
            return np.empty(0, np.uint8)
        start = offset - offset % WORD_BYTES
        data = self._queue.read_buffer(self.buffer, start, _whole_words(offset + size) - start)
        return np.frombuffer(data, np.uint8)[offset - start :][:size].copy()


class WgpuRuntime:
    """Binds exactly each array, so `arrayLength` is right and wgpu drops a write outside it."""

    alignment_bytes = 256

    def __init__(self, source: Source, scratch: Path) -> None:
        self._device = device = adapters.open_device(source.index)
        self._tick_s = adapters.tick_s(device)
        stamped = adapters.TIMESTAMPS in device.features
        self._queries = device.create_query_set(type="timestamp", count=2) if stamped else None
        self._stamps = device.create_buffer(size=16, usage=wgpu.BufferUsage.QUERY_RESOLVE | _COPIED)
        self._loaded = cache(self._load)
        self._clock = self._check_clock()

    def allocate(self, size_bytes: int) -> WgpuMemory:
        return WgpuMemory(self._device, size_bytes)

    def bind(self, binary: str, problem: int, arguments: Arguments, buffers: Buffers) -> Kernel:
        manifest, layout, by_entry = self._loaded(binary)
        plan = [(by_entry[e.entry], e) for e in manifest.plans[problem] if not e.is_empty]
        scalars = {a.name: self._scalar(a) for a in arguments if a.extents is None}

        def resource(argument: Argument, copy: int) -> dict[str, Any]:
            if (each := buffers.get(argument.name)) is None:
                return {
                    "buffer": scalars[argument.name],
                    "offset": 0,
                    "size": scalars[argument.name].size,
                }
            return {
                "buffer": cast(WgpuMemory, each.memory).buffer,
                "offset": each.offset + copy * each.stride,
                "size": _whole_words(argument.size_bytes) or UNIFORM_BYTES,
            }

        @lru_cache(LAUNCHES_AT_ONCE)
        def group(copy: int) -> Any:
            entries = [
                {"binding": i, "resource": resource(a, copy)} for i, a in enumerate(arguments)
            ]
            return self._device.create_bind_group(layout=layout, entries=entries)

        def kernel(first: int, launches: int, copies: int) -> Sample:
            seconds = 0.0
            try:
                for turns in batches(first, launches):
                    seconds += self._time(plan, [group(turn % copies) for turn in turns])
            except (wgpu.GPUError, RuntimeError) as error:
                cause = _cause(error)
                raise Refused(Rejection(Status.CRASH, cause, cause, str(error))) from None
            return Sample(seconds, launches, note=self._clock.note)

        return kernel

    def _time(self, plan: Sequence[tuple[Any, Launch]], groups: Sequence[Any]) -> float:
        began_s, ended_s, host_s = self._dispatch(plan, groups)
        if plan and not 0 < began_s < ended_s:  # Metal may also stop giving them at any pass.
            self._clock.use_host("the device gives no timestamps")
        return self._clock.seconds(ended_s - began_s, host_s) if plan else 0

    def _check_clock(self) -> DeviceClock:
        """Uses a dispatch, because Metal does not stamp an empty pass."""
        text = "@compute @workgroup_size(1) fn k() {}"
        layout, by_entry = pipelines(self._device, text, ["k"], [])
        plan = [(by_entry["k"], Launch("k", [1, 1, 1], [1, 1, 1]))]
        groups = [self._device.create_bind_group(layout=layout, entries=[])]
        return DeviceClock(lambda: self._dispatch(plan, groups)[1])

    def _dispatch(
        self, plan: Sequence[tuple[Any, Launch]], groups: Sequence[Any]
    ) -> tuple[float, float, float]:
        """The device's times at the start and the end of one pass, and the host's time for it."""
        device = self._device
        ends = {"beginning_of_pass_write_index": 0, "end_of_pass_write_index": 1}
        writes = {"query_set": self._queries} | ends if self._queries else None
        encoder = device.create_command_encoder()
        work = encoder.begin_compute_pass(timestamp_writes=writes)
        for group in groups:
            for pipeline, launch in plan:
                work.set_pipeline(pipeline)
                work.set_bind_group(0, group)
                work.dispatch_workgroups(*launch.grid)
        work.end()
        commands, started = encoder.finish(), time.perf_counter()
        device.queue.submit([commands])
        # This waits for the pass: only then is its last stamp sure to have been written.
        device.queue.read_buffer(self._stamps)
        host_s = time.perf_counter() - started
        began, ended = self._read_stamps() if self._queries else (0, 0)
        return began * self._tick_s, ended * self._tick_s, host_s

    def _read_stamps(self) -> list[int]:
        queue, encoder = self._device.queue, self._device.create_command_encoder()
        encoder.resolve_query_set(self._queries, 0, 2, self._stamps, 0)
        queue.submit([encoder.finish()])
        return list(map(int, np.frombuffer(queue.read_buffer(self._stamps), np.uint64)))

    def _scalar(self, argument: Argument) -> Any:
        data = (
            scalar_of(argument).tobytes().ljust(round_up(argument.item_bytes, UNIFORM_BYTES), b"\0")
        )
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.STORAGE
        return self._device.create_buffer_with_data(data=data, usage=usage)

    def _load(self, binary: str) -> tuple[Manifest, Any, dict[str, Any]]:
        manifest, content = Manifest.of(binary), Path(binary).read_bytes()
        code = content if content.startswith(MAGIC) else content.decode()
        entries, kinds = entries_of(manifest.plans), manifest.options
        return manifest, *pipelines(self._device, code, entries, kinds)


def _whole_words(size_bytes: int) -> int:
    return size_bytes + -size_bytes % WORD_BYTES


def _cause(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].strip()
