"""Builds CUDA kernels with NVRTC, which needs no GPU."""

import re
from collections.abc import Sequence
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from tuner.backends.arguments import check_arguments, check_globals, check_members, unusable
from tuner.backends.base import Binary, Plans, Toolchain
from tuner.backends.cpp_probe import TypeProbe
from tuner.backends.cuda.architectures import (
    ARCHITECTURES,
    STATIC_SHARED_BYTES,
    capability,
    native_target,
    runs_on,
)
from tuner.backends.gpu import compiler as gpu
from tuner.backends.gpu.statistics import ptxas_statistics
from tuner.backends.macros import (
    CUDA_FLOATS,
    CUDA_HEADERS,
    CUDA_TYPES,
    cpp_prelude,
    instance,
)
from tuner.backends.toolchain import build_error
from tuner.core.config import Config, digest_of
from tuner.core.errors import DeviceError, InputError
from tuner.core.problem import Launch
from tuner.core.trial import Refused

_LAUNCH_LIMITS = gpu.launch_limits(1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535))
_HEADERS = {
    "cuda_runtime.h": "",
    "stdlib.h": "",  # <cuda.h>, which declares CUtensorMap, includes it and uses nothing of it.
    **dict.fromkeys(["assert.h", "math.h", "stdio.h"], ""),  # NVRTC has their functions built in.
    **gpu.integer_headers(),
}
_PARAMETER = re.compile(r"\.param .*?\.[a-z](\d+) .*?(?:\[(\d+)\])?,?$", re.M)


class CudaCompiler(gpu.GpuCompiler):
    def set_up(self, scratch: Path) -> Toolchain:
        try:
            version = "NVRTC {}.{}".format(*nvrtc.nvrtcVersion()[1:])
        except RuntimeError:
            remedy = 'In a clone of Fleet, run: pip install ".[cuda]"'
            raise InputError(f"NVRTC is not installed. {remedy}") from None
        arch, known = self._source.arch, nvrtc.nvrtcGetSupportedArchs()[1]
        if capability(arch) not in known:
            listed = ", ".join(f"sm_{each}" for each in known)
            raise InputError(f"{version} cannot build for {arch}, only for {listed}.")
        plain = self._compile("__global__ void k() {}", self._options({}), ["k"])
        if not plain.ptx:
            raise DeviceError(f"{version} cannot build a plain kernel: {plain.log.strip()[:300]}")
        found = re.search(r"entry function .* for '(sm_\w+)'", plain.log)
        if not (found and runs_on(target := found[1], arch)):
            raise gpu.wrong_target(found[1] if found else "a virtual architecture", arch, "-arch")
        architecture = ARCHITECTURES.get(capability(arch))
        shared = {"shared_bytes": architecture.shared_bytes} if architecture else {}
        digest = digest_of(version, target, self._system_hashes(self._options({})))
        return Toolchain(f"{version} for {target}", digest, _LAUNCH_LIMITS | shared)

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        options, entries = self._options(config), gpu.entries_of(plans)
        source, prelude = self._source, cpp_prelude(self._source.types, CUDA_TYPES, CUDA_HEADERS)
        headers = [*source.system_headers, *map(CUDA_HEADERS.get, source.types.values())]
        probe = TypeProbe(
            {f"struct {s}": name for name, (s, h) in CUDA_FLOATS.items() if h in headers},
            offset="__INTADDR__(&((fleet_t *)0)->{})",
        )
        addresses = {each["symbol"]: f"&{each['symbol']}" for each in source.globals}
        names = [*entries, *map(probe.expression, entries), *addresses.values()]
        names += [probe.globals(source)] if addresses else []
        names += [name for entry in entries for name in probe.members(source, entry)]
        output = self._compile(self._after(prelude, config) + probe.text(source), options, names)
        by_symbol = ptxas_statistics(output.log)
        if not output.code and "uses too much shared data" in output.log:
            statistics = gpu.worst(by_symbol.values())
            statistics["static_shared_bytes"] = statistics["shared_bytes"]
            launch_error = f"it declares {statistics['shared_bytes']} bytes of shared memory"
            launch_error += f", and all beyond {STATIC_SHARED_BYTES} has to be dynamic"
            return Binary(str(folder / "none"), "", statistics, launch_error)
        if not output.code:
            rejection = build_error(output.log)
            if named := re.match(r"__nv_name_map.*?error: (.*)", rejection.detail):
                absent = re.fullmatch(r'identifier "(\w+)" is undefined', named[1])
                if absent and absent[1] in entries:
                    raise self._no_entry(absent[1], "__global__ function")
                raise unusable(source, named[1], rejection.diagnostic)
            raise Refused(rejection)
        if addresses:
            check_globals(probe.types(output.symbols[probe.globals(source)]), source.globals)
        statistics_of_each, launch_errors = [], []
        for launch in gpu.launches_of(plans):
            symbol = output.symbols[launch.entry]
            if not (head := re.search(rf"\.entry {symbol}\((.*?)\)(.*?){{", output.ptx, re.S)):
                raise self._no_entry(launch.entry, "__global__ function")
            sizes = [int(bits) // 8 * int(n or 1) for bits, n in _PARAMETER.findall(head[1])]
            types = probe.types(output.symbols[probe.expression(launch.entry)], sizes)
            check_arguments(launch.entry, types, self._source.args)
            for name in probe.members(source, launch.entry):
                check_members(probe.member_types(output.symbols[name]), source.args)
            statistics_of_each.append(found := self._statistics(by_symbol[symbol], launch))
            bound = re.search(r"\.maxntid ([\d, ]+)", head[2])
            most = prod(map(int, bound[1].split(","))) if bound else None
            launch_errors += [gpu.over_bound(launch, most), _block_too_large(launch, found)]
            if launch.entry != instance(source.entry, config):  # A last step may be one thread.
                found.pop("occupancy", None)
        (file := folder / "kernel.cubin").write_bytes(output.code)
        symbols = {entry: output.symbols[entry] for entry in entries}
        filled = {symbol: output.symbols[address] for symbol, address in addresses.items()}
        manifest = gpu.Manifest(plans, source.path, options, symbols, filled, prelude)
        return self._binary(file, output.code, manifest, statistics_of_each, launch_errors)

    def command(self, config: Config) -> list[str]:
        return [
            "nvcc",
            "-cubin",
            *self._arch,
            *self._flags,
            *self._macro_flags(config),
            self._source.path,
        ]

    @property
    def _arch(self) -> list[str]:
        named = any(re.match(r"-arch|--gpu-architecture", flag) for flag in self._flags)
        return [] if named else [f"-arch={native_target(self._source.arch)}"]

    @cached_property
    def _toolkit(self) -> list[str]:
        folder = find_nvidia_header_directory("cudart")
        return [f"-I{folder}", f"-I{folder}/cccl"] if folder else []

    def _options(self, config: Config) -> list[str]:
        """NVRTC always optimises, and refuses the -O3 that every nvcc line has."""
        flags = [flag for flag in self._flags if not re.fullmatch(r"-O\d", flag)]
        # <cuda.h> has host functions, which NVRTC refuses unless they count as device functions.
        flags += ["-default-device"] if "cuda.h" in self._source.system_headers else []
        # With its cache, it would start the driver in each builder, and a hit has no statistics.
        fixed = "--no-cache", "--ptxas-options=-v"
        return [*self._arch, *fixed, *flags, *self._toolkit, *self._macro_flags(config)]

    def _statistics(self, built: dict[str, int], launch: Launch) -> dict[str, int]:
        found = built | {"shared_bytes": built["shared_bytes"] + launch.shared_bytes}
        found["static_shared_bytes"] = built["shared_bytes"]
        if architecture := ARCHITECTURES.get(capability(self._source.arch)):
            needs = launch.threads, found["registers"], found["shared_bytes"]
            found["occupancy"] = architecture.occupancy(*needs)
        return found

    def _compile(
        self, text: str, options: Sequence[str], entries: Sequence[str]
    ) -> gpu.CompilerOutput:
        texts, names = ([each.encode() for each in part] for part in (_HEADERS.values(), _HEADERS))
        name = self._source.path.encode()
        program = _checked(nvrtc.nvrtcCreateProgram(text.encode(), name, len(names), texts, names))
        try:
            for entry in entries:
                nvrtc.nvrtcAddNameExpression(program, entry.encode())
            words = [option.encode() for option in options]
            (result,) = nvrtc.nvrtcCompileProgram(program, len(words), words)
            log = _fetch(program, "ProgramLog").replace(b"\0", b"").decode(errors="replace")
            if result == nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION:
                raise gpu.bad_option(log)
            if result:
                return gpu.CompilerOutput(log or result.name)
            symbols = {
                entry: _checked(nvrtc.nvrtcGetLoweredName(program, entry.encode())).decode()
                for entry in entries
            }
            ptx = _fetch(program, "PTX").decode(errors="replace")
            return gpu.CompilerOutput(log, _fetch(program, "CUBIN"), symbols, ptx)
        finally:
            nvrtc.nvrtcDestroyProgram(program)


def _block_too_large(launch: Launch, statistics: dict[str, int]) -> str | None:
    if statistics.get("occupancy") != 0:
        return None
    needs = f"{launch.threads} threads of {statistics['registers']} registers"
    return f"no block of {launch.entry} fits a multiprocessor: it needs {needs}"


def _fetch(program: Any, what: str) -> bytes:
    data = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    if data:
        getattr(nvrtc, f"nvrtcGet{what}")(program, data)
    return bytes(data)


def _checked(answer: tuple[Any, Any]) -> Any:
    if answer[0]:
        raise DeviceError(f"NVRTC failed with {answer[0].name}.")
    return answer[1]
