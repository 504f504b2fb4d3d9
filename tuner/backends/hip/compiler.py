"""Builds HIP kernels with hiprtc, which needs no GPU."""

import re
from collections.abc import Sequence
from ctypes import CDLL, byref, c_char_p, c_int, c_size_t, c_void_p, create_string_buffer
from functools import cached_property
from pathlib import Path
from typing import Any

from tuner.backends.arguments import check_arguments, check_globals, check_members, mismatch
from tuner.backends.base import Binary, Plans, Toolchain
from tuner.backends.cpp_probe import TypeProbe
from tuner.backends.gpu import compiler as gpu
from tuner.backends.gpu.statistics import (
    amdgpu_kernels,
    amdgpu_shared_bytes,
    amdgpu_statistics,
    elf_sections,
)
from tuner.backends.hip import BACKEND
from tuner.backends.hip.library import include_folders, load
from tuner.backends.macros import GPU_TYPES, cpp_prelude, instance
from tuner.backends.toolchain import build_error
from tuner.core.config import Config, digest_of
from tuner.core.errors import DeviceError, InputError
from tuner.core.problem import Launch
from tuner.core.trial import Refused

_LAUNCH_LIMITS = gpu.launch_limits(1024, (1024,) * 3, (2**31 - 1, 65535, 65535))
_REMARKS = "-Rpass-analysis=kernel-resource-usage"
# hiprtc has the first two built in, and cannot include them. It refuses a header that is empty.
_HEADERS = {"hip/hip_runtime.h": "\n", "hip/hip_fp16.h": "\n", **gpu.integer_headers()}
_PROBE = TypeProbe({"_Float16": "float16", "struct __half": "float16", "__bf16": "bfloat16"})
# What a type variable stands for in a source that includes the header. hiprtc lacks these headers.
_LIBRARY_TYPES = {
    "hip/hip_bf16.h": {"bfloat16": "__hip_bfloat16"},
    "hip/hip_fp8.h": {
        "float8_e4m3fn": "__hip_fp8_e4m3",
        "float8_e5m2": "__hip_fp8_e5m2",
        "float8_e4m3fnuz": "__hip_fp8_e4m3_fnuz",
        "float8_e5m2fnuz": "__hip_fp8_e5m2_fnuz",
    },
}


class HipCompiler(gpu.GpuCompiler):
    def set_up(self, scratch: Path) -> Toolchain:
        major, minor, arch = c_int(), c_int(), self._source.arch
        self._hiprtc.hiprtcVersion(byref(major), byref(minor))
        for flag in self._flags:
            named = re.fullmatch(r"(--offload-arch|--gpu-architecture|-mcpu|-arch)=([^:]+).*", flag)
            if named and named[2] != arch.partition(":")[0]:
                raise gpu.wrong_target(named[2], arch, named[1])
        plain = self._compile("__global__ void k() {}", self._options({}), ["k"])
        if re.search(r"unknown argument|unsupported option", plain.log):
            raise gpu.bad_option(build_error(plain.log).detail)
        if not plain.code:
            raise DeviceError(f"hiprtc cannot build for {arch}: {build_error(plain.log).detail}")
        comment = elf_sections(plain.code).get(".comment", b"").decode(errors="replace")
        clang = re.search(r"clang version [\w.]+", comment)
        version = f"hiprtc ({clang[0]})" if clang else f"hiprtc {major.value}.{minor.value}"
        digest = digest_of(comment, version, arch, self._system_hashes(self._flags))
        limits = _LAUNCH_LIMITS | {"shared_bytes": amdgpu_shared_bytes(arch)}
        return Toolchain(f"{version} for {arch}", digest, limits)

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        options, entries = self._options(config), gpu.entries_of(plans)
        source, prelude = self._source, self._prelude
        addresses = {each["symbol"]: f"&{each['symbol']}" for each in source.globals}
        names = [*entries, *map(_PROBE.expression, entries), *addresses.values()]
        names += [_PROBE.globals(source)] if addresses else []
        names += [name for entry in entries for name in _PROBE.members(source, entry)]
        output = self._compile(self._after(prelude, config) + _PROBE.text(source), options, names)
        if not output.code:
            if over := re.search(r"local memory \((\d+)\) exceeds limit", output.log):
                return Binary(str(folder / "none"), "", {"shared_bytes": int(over[1])}, over[0])
            absent = re.search(r"error: use of undeclared identifier '(\w+)'", output.log)
            if absent and absent[1] in entries:
                raise self._no_entry(absent[1], "__global__ function")
            raise Refused(build_error(re.sub(r".*remark: .*\n", "", output.log)))
        if addresses:
            check_globals(_PROBE.types(output.symbols[_PROBE.globals(source)]), source.globals)
        for symbol, address in addresses.items():
            if output.symbols[address] == address:  # It is not among the binary's symbols.
                raise mismatch(f"the task fills {symbol}, and HIP cannot reach a static global")
        kernels, statistics, launch_error = amdgpu_kernels(output.code), [], []
        for launch in gpu.launches_of(plans):
            if (kernel := kernels.get(symbol := output.symbols[launch.entry])) is None:
                raise self._no_entry(launch.entry, "__global__ function")
            own = [a for a in kernel.get(".args", []) if not a[".value_kind"].startswith("hidden")]
            probed = output.symbols[_PROBE.expression(launch.entry)]
            types = _PROBE.types(probed, [each[".size"] for each in own])
            check_arguments(launch.entry, types, self._source.args)
            for name in _PROBE.members(source, launch.entry):
                check_members(_PROBE.member_types(output.symbols[name]), source.args)
            found = amdgpu_statistics(kernel)
            found["shared_bytes"] += launch.shared_bytes
            remark = rf"Function Name: {symbol} .*?Occupancy \[waves/SIMD\]: (\d+)"
            waves = re.search(remark, output.log, re.S)
            # A last step may be a single thread.
            if waves and launch.entry == instance(source.entry, config):
                found["occupancy"] = self._occupancy(kernel, int(waves[1]), launch, found)
            statistics.append(found)
            launch_error.append(gpu.over_bound(launch, kernel[".max_flat_workgroup_size"]))
        (file := folder / "kernel.hsaco").write_bytes(output.code)
        # The rest of the file has a symbol that is named after the options.
        sections = elf_sections(output.code)
        code = b"".join(sections.get(name, b"") for name in (".text", ".note", ".rodata"))
        symbols = {entry: output.symbols[entry] for entry in entries}
        filled = {symbol: output.symbols[address] for symbol, address in addresses.items()}
        manifest = gpu.Manifest(plans, source.path, options, symbols, filled, prelude)
        return self._binary(file, code, manifest, statistics, launch_error)

    def command(self, config: Config) -> list[str]:
        options = [option for option in self._options(config) if option != _REMARKS]
        return ["hipcc", "--genco", *options, self._source.path]

    @property
    def _prelude(self) -> str:
        included = [each for each in _LIBRARY_TYPES if each in self._source.system_headers]
        headers = {name: header for header in included for name in _LIBRARY_TYPES[header]}
        spellings = {name: _LIBRARY_TYPES[header][name] for name, header in headers.items()}
        return cpp_prelude(self._source.types, GPU_TYPES | spellings, headers)

    @cached_property
    def _hiprtc(self) -> CDLL:
        try:
            return load("hiprtc")
        except DeviceError as error:
            raise InputError(f"{error} Install {BACKEND.driver}.") from None

    def _options(self, config: Config) -> list[str]:
        flags = [*self._flags, *(f"-idirafter{folder}" for folder in include_folders())]
        return [f"--offload-arch={self._source.arch}", _REMARKS, *flags, *self._macro_flags(config)]

    def _occupancy(
        self, kernel: dict[str, Any], waves: int, launch: Launch, statistics: dict[str, int]
    ) -> int:
        """In percent: the compiler's waves for each SIMD, limited by shared memory."""
        arch, whole_wgp = self._source.arch, kernel.get(".workgroup_processor_mode")
        simds = 2 if _generation(arch) >= 10 and not whole_wgp else 4
        in_block = -(-launch.threads // kernel[".wavefront_size"])
        available = amdgpu_shared_bytes(arch) * (2 if whole_wgp else 1)
        by_shared = available // (statistics["shared_bytes"] or 1)
        blocks = min(by_shared, max(1, waves * simds // in_block))
        return min(100, round(100 * blocks * in_block / (simds * _most_waves(arch))))

    def _compile(
        self, text: str, options: Sequence[str], entries: Sequence[str]
    ) -> gpu.CompilerOutput:
        hiprtc, program, name = self._hiprtc, c_void_p(), Path(self._source.path).name
        headers = len(_HEADERS), _strings(list(_HEADERS.values())), _strings(list(_HEADERS))
        failed = hiprtc.hiprtcCreateProgram(byref(program), text.encode(), name.encode(), *headers)
        if failed:
            raise DeviceError(f"hiprtcCreateProgram failed with status {failed}.")
        try:
            for entry in entries:
                hiprtc.hiprtcAddNameExpression(program, entry.encode())
            failed = hiprtc.hiprtcCompileProgram(program, len(options), _strings(options))
            log = self._fetch(program, "ProgramLog").replace(b"\0", b"").decode(errors="replace")
            log = re.sub(r"\S*/comgr-[^/]+/input/", "", log)
            if failed:
                return gpu.CompilerOutput(log or f"hiprtc failed with status {failed}")
            symbols = {}
            for entry in entries:
                hiprtc.hiprtcGetLoweredName(program, entry.encode(), byref(symbol := c_char_p()))
                symbols[entry] = (symbol.value or entry.encode()).decode()
            return gpu.CompilerOutput(log, self._fetch(program, "Code"), symbols)
        finally:
            hiprtc.hiprtcDestroyProgram(byref(program))

    def _fetch(self, program: c_void_p, what: str) -> bytes:
        getattr(self._hiprtc, f"hiprtcGet{what}Size")(program, byref(size := c_size_t()))
        data = create_string_buffer(size.value + 1)
        getattr(self._hiprtc, f"hiprtcGet{what}")(program, data)
        return data.raw[: size.value]


def _strings(words: Sequence[str]) -> Any:
    return (c_char_p * len(words))(*(word.encode() for word in words))


def _generation(arch: str) -> int:
    return int(arch.partition(":")[0][3:-2])


def _most_waves(arch: str) -> int:
    if _generation(arch) >= 10:
        return 20 if arch.startswith("gfx101") else 16
    return 8 if arch.startswith(("gfx90a", "gfx94", "gfx95")) else 10
