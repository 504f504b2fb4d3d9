"""Compiles the Triton kernels that an entry launches, without a GPU, and reads their statistics.

The entry is called on tensors that have no memory, and each launch only compiles. The machine code
stays in Triton's cache, where the worker finds it.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import compiler as nvidia
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from tuner.backends.base import Source
from tuner.backends.cuda.architectures import ARCHITECTURES, capability
from tuner.backends.gpu.compiler import worst
from tuner.backends.gpu.statistics import (
    amdgpu_kernels,
    amdgpu_shared_bytes,
    amdgpu_statistics,
    most_threads,
    ptxas_statistics,
)
from tuner.backends.python.entry import CallMaker, errors_as_rejections, load_function
from tuner.core.config import Config
from tuner.core.problem import Problem
from tuner.core.trial import Refused, Rejection, Status

MAX_THREADS = 1024


class _TargetDriver:
    """Answers what Triton asks of a GPU before it compiles. The rest goes to the real driver."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return torch.device("cuda", 0)

    def __getattr__(self, name: str) -> Any:
        return getattr(driver.default, name)


class TritonBuilder:
    """`limits` are the device's. `settings` are the variables that change what Triton builds."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._problems = list(map(Problem.from_plain, source.problems))
        self._kernels: list[Any] = []
        self.settings = dict(get_cache_invalidating_env_vars())
        self.limits = {"threads": MAX_THREADS}
        arch = source.arch.partition(":")[0]
        if arch.startswith("gfx"):
            self._target = GPUTarget("hip", arch, 32 if len(arch) > len("gfx90a") else 64)
            self.limits["shared_bytes"] = amdgpu_shared_bytes(arch)
        else:
            self._target = GPUTarget("cuda", capability(arch), 32)
            if architecture := ARCHITECTURES.get(capability(arch)):
                self.limits["shared_bytes"] = architecture.shared_bytes
        driver.set_active(_TargetDriver(self._target))
        run = JITFunction.run

        def compile_only(kernel: Any, *args: Any, warmup: bool, **keywords: Any) -> Any:
            with unset_fake_temporarily():
                named = {name: _without_device(each) for name, each in keywords.items()}
                compiled = run(kernel, *map(_without_device, args), warmup=True, **named)
            self._kernels.append(compiled)
            return compiled

        JITFunction.run = compile_only

    def compile(self, config: Config, problems: list[Problem] | None) -> tuple[dict[str, int], str]:
        """The worst statistics of the launches, and why one could not start. Raises `Refused`."""
        problems = problems or self._problems
        try:
            kernels = self._kernels_of(problems[0], config)
        except Refused as refusal:
            if refusal.rejection.status is not Status.CRASH:
                raise
            # The entry may need real values. The worker then compiles it, if there is one.
            if self._source.variables["FLEET_DEVICE"] != self._source.arch:
                return {}, ""
            why = refusal.rejection
            detail = f"its entry cannot run without a GPU: {why.detail}"
            raise Refused(
                Rejection(Status.BUILD_ERROR, why.cause, detail, why.diagnostic)
            ) from None
        for problem in problems[1:]:
            with suppress(Refused):  # The rules may not allow this config there.
                self._kernels_of(problem, config)
        found = list(map(self._statistics, kernels))
        errors = (
            f"{each['threads']} threads of {each['registers']} registers do not fit in a block"
            for each in found
            if self._target.backend == "cuda" and each["threads"] > most_threads(each["registers"])
        )
        return worst(found), next(errors, "")

    def _kernels_of(self, problem: Problem, config: Config) -> list[Any]:
        try:
            return self._call(problem, config, "meta")
        except Refused as refusal:
            if refusal.rejection.status is not Status.CRASH:
                raise
        # Entries often insist on a GPU's tensors. Imitating those takes over a second to start.
        return self._call(problem, config, "cuda")

    def _call(self, problem: Problem, config: Config, device: str) -> list[Any]:
        source = self._source
        entry = load_function(source.folder, source.path, source.entry)
        maker = CallMaker(source, problem.call)
        self._kernels.clear()
        with errors_as_rejections(source.folder), _imitating(device):
            allocate = partial(torch.empty, dtype=torch.uint8, device=device)
            memory = problem.with_aliases({a.name: allocate(a.size_bytes) for a in problem.arrays})
            maker.call(entry, problem.arguments, maker.arrays(problem.arguments, memory), config)()
        return list({kernel.hash: kernel for kernel in self._kernels}.values())

    def _statistics(self, kernel: Any) -> dict[str, int]:
        about = kernel.metadata
        known = {"threads": about.num_warps * about.warp_size, "shared_bytes": about.shared}
        if self._target.backend == "hip":
            return amdgpu_statistics(amdgpu_kernels(kernel.kernel)[kernel.name]) | known
        found = _cubin_statistics(kernel, self._target.arch) | known
        if architecture := ARCHITECTURES.get(self._target.arch):
            needs = found["threads"], found["registers"], found["shared_bytes"]
            found["occupancy"] = architecture.occupancy(*needs)
        return found


@contextmanager
def _imitating(device: str) -> Iterator[None]:
    with ExitStack() as stack:
        if device != "meta":
            stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        yield


def _without_device(value: Any) -> Any:
    """Triton reads a tensor's address for its alignment, and an imitated one has none."""
    if not isinstance(value, FakeTensor):
        return value
    count = value.untyped_storage().nbytes() // value.itemsize
    memory = torch.empty(count, dtype=value.dtype, device="meta")
    return memory.as_strided(value.shape, value.stride(), value.storage_offset())


def _cubin_statistics(kernel: Any, arch: int) -> dict[str, int]:
    """A stack need not be spills: `sin` has one. Only ptxas tells them apart, by a second build."""
    with tempfile.TemporaryDirectory() as folder:
        (cubin := Path(folder, "kernel.cubin")).write_bytes(kernel.kernel)
        usage = _output(triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin)
        registers, stack = (
            max(map(int, re.findall(rf"\b{name}:(\d+)", usage))) for name in ("REG", "STACK")
        )
        spills = 0
        if stack:
            (ptx := Path(folder, "kernel.ptx")).write_text(kernel.asm["ptx"])
            target = f"--gpu-name={nvidia.sm_arch_from_capability(arch)}"
            log = _output(nvidia.get_ptxas(arch).path, "-v", target, ptx, "-o", cubin)
            spills = ptxas_statistics(log)[kernel.name]["spills"]
    return {"registers": registers, "spills": spills, "local_bytes": stack}


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
