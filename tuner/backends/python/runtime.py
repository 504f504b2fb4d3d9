"""Calls a Python kernel in the worker."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from tuner.backends.base import Arguments, Buffer, Buffers, Kernel, Sample, Source
from tuner.backends.c.runtime import HostMemory
from tuner.backends.gpu.clock import batches
from tuner.backends.python.arrays import assign, view_of
from tuner.backends.python.entry import CallMaker, errors_as_rejections, load_function
from tuner.backends.python.packages import INTERPRETED, is_interpreting
from tuner.backends.python.results import RESULT, is_result, results_of, type_of
from tuner.backends.python.timers import Calls, StreamTimer, time_on_host
from tuner.core.cpu_model import usable_cores
from tuner.core.errors import DeviceError, suggestion
from tuner.core.modules import ON_MISS
from tuner.core.problem import HOST_ALIGNMENT_BYTES, Argument
from tuner.core.trial import Refused, Rejection, Status

GPU_ALIGNMENT_BYTES = 256
KEPT_VIEWS = 20_000

# A problem's index, and a text that tells one config's arguments there from another's.
Layout = tuple[int, str]
Places = tuple[tuple[str, Buffer], ...]


class TensorMemory:
    def __init__(self, size_bytes: int, device: str) -> None:
        self._torch = sys.modules["torch"]
        self.bytes = self._torch.empty(size_bytes, dtype=self._torch.uint8, device=device)

    def write(self, offset: int, data: NDArray[np.uint8]) -> None:
        self.bytes[offset : offset + data.size] = self._torch.from_numpy(np.array(data))

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        return cast("NDArray[np.uint8]", self.bytes[offset : offset + size].cpu().numpy())


class PythonRuntime:
    """A binary is the file of a config, or for a captured call its reference, as FILE:FUNCTION.

    `results` has the arrays that the last captured call returned. `answered` has the buffers of the
    arguments that a reference gave values for.
    """

    def __init__(self, source: Source, scratch: Path) -> None:
        self._source = source
        self._gpu = (
            f"cuda:{source.index}" if source.arch and source.table["arrays"] == "torch" else ""
        )
        self._stream = _open_gpu(source.index) if self._gpu else None
        self._maker = cache(lambda problem: CallMaker(source, source.problems[problem]["call"]))
        self._views = lru_cache(KEPT_VIEWS)(self._make_views)
        self._arguments: dict[Layout, Arguments] = {}
        self.alignment_bytes = GPU_ALIGNMENT_BYTES if self._gpu else HOST_ALIGNMENT_BYTES
        self.results: dict[str, Any] = {}
        self.answered: set[str] = set()
        os.environ[ON_MISS] = "default"
        if "triton" in source.system_headers:
            _give_triton_memory(self._gpu or "cpu")
        self._entry = load_function(source.folder, source.path, source.entry)
        if not {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"} & os.environ.keys():
            threadpool_limits(len(usable_cores()), "blas")  # A worker starts numpy with one.
        self._interprets = "triton" in sys.modules and is_interpreting()

    def allocate(self, size_bytes: int) -> HostMemory | TensorMemory:
        if not self._gpu:
            return HostMemory(size_bytes)
        try:
            return TensorMemory(size_bytes, self._gpu)
        except RuntimeError as error:
            raise DeviceError(str(error).partition("\n")[0]) from None

    def watch_compiles(self, compiling: Callable[[bool], None]) -> None:
        if "numba" in sys.modules:
            _watch_numba(compiling)

    def bind(self, binary: str, problem: int, arguments: Arguments, buffers: Buffers) -> Kernel:
        source, maker = self._source, self._maker(problem)
        layout = problem, repr(arguments)
        self._arguments[layout] = arguments
        places = tuple(buffers.items())
        if is_reference := not binary.endswith(".json"):
            reference = load_function(source.folder, *binary.rsplit(":", 1))
        else:
            config = json.loads(Path(binary).read_bytes())
        if maker.captured and "torch" in sys.modules:
            sys.modules["torch"].set_grad_enabled(maker.captured["grad_enabled"])

        def call_on(copy: int) -> Callable[[], Any]:
            if is_reference:
                return partial(self._apply, reference, layout, places)
            return maker.call(self._entry, arguments, self._views(layout, places, copy), config)

        def kernel(first: int, launches: int, copies: int) -> Sample:
            parts = []
            with errors_as_rejections(source.folder):
                for turns in batches(first, launches):
                    calls = [call_on(turn % copies) for turn in turns]
                    sample, result = self._time(f"{binary} {problem}", calls)
                    parts.append(sample)
                # Only the buffers of a check have one copy and no stride.
                if maker.captured and not any(buffer.stride for buffer in buffers.values()):
                    self.results = results_of(result)
                    self._store_results(arguments, buffers, is_reference)
            cpu_s = None if source.arch else sum(part.cpu_s or 0 for part in parts)
            note = INTERPRETED if self._interprets else sample.note
            return Sample(sum(part.seconds for part in parts), launches, cpu_s, note=note)

        return kernel

    def _time(self, kernel: str, calls: Calls) -> tuple[Sample, Any]:
        return self._stream(kernel, calls) if self._stream else time_on_host(calls)

    def _make_views(self, layout: Layout, places: Places, copy: int) -> dict[str, Any]:
        memory = {name: _bytes_of(buffer, copy) for name, buffer in places}
        return self._maker(layout[0]).arrays(self._arguments[layout], memory)

    def _apply(self, reference: Callable[..., Any], layout: Layout, places: Places) -> Any:
        """Calls a reference on copies, and writes the arguments that it returns by name."""
        maker, memory = self._maker(layout[0]), {name: _bytes_of(at, 0) for name, at in places}
        copies = {name: each.clone() if self._gpu else each.copy() for name, each in memory.items()}
        answer = reference(maker.named(maker.arrays(self._arguments[layout], copies)))
        arrays = self._views(layout, places, 0)
        if not (isinstance(answer, Mapping) and answer.keys() & {*arrays, RESULT}):
            return answer
        for name, values in answer.items():
            if name in arrays:
                assign(arrays[name], values)
                self.answered.add(maker.captured["arrays"][name]["buffer"])
            elif name != RESULT:
                raise NameError(f"{name!r} is not an array. {suggestion(str(name), arrays)}")
        return None if RESULT in arrays else answer.get(RESULT)

    def _store_results(self, arguments: Arguments, buffers: Buffers, is_reference: bool) -> None:
        """Copies what a call returned to the buffers that are checked."""
        wanted = [each for each in arguments if is_result(each.name)]
        if wanted and len(wanted) != len(self.results):
            raise _wrong(f"it returned {len(self.results)} arrays, not {len(wanted)}")
        for argument, (label, value) in zip(wanted, self.results.items(), strict=False):
            if label != argument.name and not is_reference:
                raise _wrong(f"it returned {label}, not {argument.name}")
            found = replace(argument, type=type_of(value), extents=list(value.shape))
            if found.extents != argument.extents or (found != argument and not is_reference):
                raise _wrong(f"{argument.name} is {_form(found)}, not {_form(argument)}")
            layout = self._maker(0).layout_of(argument)
            memory = _bytes_of(buffers[argument.name], 0)
            if layout["library"] == "torch" and not self._gpu:
                memory = sys.modules["torch"].from_numpy(memory)
            assign(view_of(memory, argument.type, layout["shape"], layout["strides"], 0), value)


def _bytes_of(buffer: Buffer, copy: int) -> Any:
    return cast(HostMemory, buffer.memory).bytes[buffer.offset + copy * buffer.stride :]


def _form(argument: Argument) -> str:
    return f"{argument.type} of shape {tuple(argument.extents or ())}"


def _wrong(detail: str) -> Refused:
    return Refused(Rejection(Status.WRONG, "returns something else", detail))


def _open_gpu(index: int) -> StreamTimer:
    import torch

    if not torch.cuda.is_available():
        raise DeviceError(
            f"torch {torch.__version__} cannot use this GPU. Install its build for CUDA or ROCm."
        )
    torch.cuda.set_device(index)
    return StreamTimer(torch.cuda)


def _give_triton_memory(device: str) -> None:
    """A kernel that makes tensor descriptors needs an allocator, which programs set at start-up."""
    import torch
    import triton

    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))


def _watch_numba(compiling: Callable[[bool], None]) -> None:
    from numba.core import event

    depth = 0

    def step(change: int) -> None:
        nonlocal depth
        depth += change
        if depth == max(change, 0):  # A function that it calls is compiled within.
            compiling(bool(depth))

    methods = {"on_start": lambda *_: step(1), "on_end": lambda *_: step(-1)}
    event.register("numba:compile", type("Listener", (event.Listener,), methods)())
