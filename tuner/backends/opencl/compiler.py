"""Builds OpenCL C with the device's own driver."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tuner.backends.arguments import ParameterType, check_arguments, mismatch
from tuner.backends.base import Binary, Plans, Source, Toolchain
from tuner.backends.gpu import compiler as gpu
from tuner.backends.gpu.statistics import (
    amdgpu_kernels,
    amdgpu_statistics,
    most_threads,
    ptxas_statistics,
)
from tuner.backends.macros import OPENCL_TYPES, type_macros
from tuner.backends.opencl.driver import AMD_EXTENSION, NVIDIA_EXTENSION, cl, open_device
from tuner.backends.toolchain import build_error
from tuner.core.config import Config, digest_of, flags_of, macro_of
from tuner.core.errors import DeviceError
from tuner.core.problem import Launch
from tuner.core.trial import Refused

_TOO_MUCH = re.compile(r"local memory \((\d+)\) exceeds limit|too much shared data \((0x\w+) bytes")
_NUMBERS = {"char": "int8", "short": "int16", "int": "int32", "long": "int64"}
_NUMBERS |= {f"u{name}": f"u{number}" for name, number in _NUMBERS.items()}
_NUMBERS |= {"half": "float16", "float": "float32", "double": "float64"}
_VECTOR = re.compile(rf"({'|'.join(_NUMBERS)})(2|3|4|8|16)")
# A driver reports a typedef by its name. This kernel's block size says which type that is.
_PROBE = """
kernel __attribute__((reqd_work_group_size(
    __builtin_classify_type(*(%(name)s *)0) == 8 ? 3 :
    __builtin_classify_type(*(%(name)s *)0) != 1 ? 4 :
    __builtin_types_compatible_p(%(name)s, uint) ? 2 : 1,
    sizeof(%(name)s), 1))) void fleet_type() {}
"""
_CLASSES = {1: "int", 2: "uint", 3: "float"}


class OpenClCompiler(gpu.GpuCompiler):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._typedefs: dict[str, tuple[str, int | None]] = {}

    def set_up(self, scratch: Path) -> Toolchain:
        device = self._opened[0]
        program, log = self._compile("kernel void k(global int *x) { *x = 0; }")
        if program is None and self._source.flags:
            raise gpu.bad_option(f"the OpenCL driver refuses {' '.join(self._source.flags)}")
        if program is None:
            detail = build_error(log).detail
            raise DeviceError(f"{device.name} cannot build a plain kernel: {detail}")
        threads = device.max_work_group_size
        if AMD_EXTENSION in device.extensions:  # AMD reports its preferred 256, not its limit.
            threads = max(threads, device.max_work_item_sizes[0])
        limits = gpu.launch_limits(threads, device.max_work_item_sizes, ())
        version = f"{device.platform.name} {device.driver_version}"
        outside = self._system_hashes(self._flags)
        # Apple's times from before its ticks were converted are 42 times too short.
        ticks = ["converted ticks"] if device.platform.name == "Apple" else []
        digest = digest_of(version, device.platform.version, device.name, outside, *ticks)
        return Toolchain(version, digest, limits | {"shared_bytes": device.local_mem_size})

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        text = self._text_with(config)
        program, log = self._compile(text)
        if program is not None and (wider := self._for_large_blocks(text, program, plans)) != text:
            program, log = self._compile(wider)
        if program is None:
            if over := _TOO_MUCH.search(log):
                statistics = {"shared_bytes": int(over[1] or over[2], 0)}
                return Binary(str(folder / "none"), "", statistics, "it has too much local memory")
            raise Refused(build_error(log))
        for entry in gpu.entries_of(plans):
            check_arguments(
                entry, self._parameters(program, entry, text, config), self._source.args
            )
        image = bytes(program.get_info(cl.program_info.BINARIES)[0])
        vendors = ptxas_statistics(log)
        vendors |= {k: amdgpu_statistics(v) for k, v in amdgpu_kernels(image).items()}
        found = [
            self._inspect(program, launch, vendors.get(launch.entry, {}))
            for launch in gpu.launches_of(plans)
        ]
        of_each = [own for own, _ in found] + [vendors.get(e, {}) for e in gpu.entries_of(plans)]
        (file := folder / "kernel.bin").write_bytes(image)
        manifest = gpu.Manifest(plans, self._source.path, self._options)
        return self._binary(
            file, image, manifest, of_each, (launch_error for _, launch_error in found)
        )

    def command(self, config: Config) -> list[str]:
        return ["clBuildProgram", self._source.path, *self._flags, *flags_of(self._macros(config))]

    def expands(self, config: Config, knob: str) -> bool:
        """Whether the source may use the knob's value: no use of an `@` would compile."""
        return self._compile(self._text_with(config | {knob: "@"}))[0] is None

    def _text_with(self, config: Config) -> str:
        # Not as -D: drivers differ in how they split options that have spaces or quotes.
        macros = self._macros(config).items()
        defines = "".join(f"#define {name} {macro_of(each)}\n" for name, each in macros)
        return self._after(defines, config, has_constexpr=False)

    def _macros(self, config: Config) -> Config:
        return type_macros(self._source.types, OPENCL_TYPES) | config

    @cached_property
    def _opened(self) -> tuple[Any, Any]:
        return open_device(self._source.index)

    @property
    def _options(self) -> list[str]:
        verbose = "cl_nv_compiler_options" in self._opened[0].extensions
        return [*self._flags, "-cl-kernel-arg-info", *(["-cl-nv-verbose"] if verbose else [])]

    def _compile(self, text: str) -> tuple[Any, str]:
        """The program or None, and the log."""
        device, context = self._opened
        program = cl.Program(context, text)
        try:
            program.build(self._options)
        except cl.Error as error:
            if error.code == cl.status_code.OUT_OF_HOST_MEMORY:
                raise DeviceError(f"the OpenCL driver failed: {error}") from None
            return None, str(error)
        return program, program.get_build_info(device, cl.program_build_info.LOG)

    def _for_large_blocks(self, text: str, program: Any, plans: Plans) -> str:
        """AMD builds a kernel for at most 256 threads, unless an attribute asks for more."""
        device = self._opened[0]
        for kernel in program.all_kernels() if AMD_EXTENSION in device.extensions else []:
            name, names = kernel.function_name, cl.kernel_work_group_info
            launches = (each for each in gpu.launches_of(plans) if each.entry == name)
            threads = max((launch.threads for launch in launches), default=0)
            fixed = any(kernel.get_work_group_info(names.COMPILE_WORK_GROUP_SIZE, device))
            if not fixed and threads > kernel.get_work_group_info(names.WORK_GROUP_SIZE, device):
                attribute = f"__attribute__((amdgpu_flat_work_group_size(1, {threads})))"
                text = re.sub(rf"\bvoid(?=\s+{name}\s*\()", f"{attribute} void", text)
        return text

    def _inspect(
        self, program: Any, launch: Launch, statistics: dict[str, int]
    ) -> tuple[dict[str, int], str | None]:
        """A launch's statistics and error. Private memory is left out: it is unreliable."""
        kernel = cl.Kernel(program, launch.entry)
        names, device = cl.kernel_work_group_info, self._opened[0]
        required = list(kernel.get_work_group_info(names.COMPILE_WORK_GROUP_SIZE, device))
        if any(required) and required != launch.block:
            raise mismatch(f"{launch.entry} requires a block of {required}, not {launch.block}")
        most = kernel.get_work_group_info(names.WORK_GROUP_SIZE, device)
        if NVIDIA_EXTENSION in device.extensions:  # It reports 256 for every kernel.
            most = most_threads(statistics.get("registers", 0))
        launch_error = gpu.over_bound(launch, most)
        if launch_error and AMD_EXTENSION in device.extensions and not any(required):
            launch_error += ". Give it __attribute__((reqd_work_group_size(X, Y, Z)))"
        declared = kernel.get_work_group_info(names.LOCAL_MEM_SIZE, device)
        return {"shared_bytes": declared + launch.shared_bytes}, launch_error

    def _parameters(
        self, program: Any, entry: str, text: str, config: Config
    ) -> list[ParameterType]:
        try:
            kernel = cl.Kernel(program, entry)
        except cl.Error:
            raise self._no_entry(entry, "kernel") from None
        is_local = [arg["is_local"] for arg in self._source.args] + [False] * kernel.num_args
        types = [ParameterType(is_local=each) for each in is_local[: kernel.num_args]]
        for at in range(kernel.num_args):
            with suppress(cl.Error):
                spelt = kernel.get_arg_info(at, cl.kernel_arg_info.TYPE_NAME)
                name, size = spelt.strip("* ").replace("unsigned ", "u"), None
                if vector := _VECTOR.fullmatch(name):
                    lanes = 4 if vector[2] == "3" else int(vector[2])
                    number, size = "", lanes * int(re.sub(r"\D", "", _NUMBERS[vector[1]])) // 8
                elif not (number := _NUMBERS.get(name, "")):
                    number, size = self._type_behind(name, text, config)
                space = kernel.get_arg_info(at, cl.kernel_arg_info.ADDRESS_QUALIFIER)
                local, pointer = space == cl.kernel_arg_address_qualifier.LOCAL, "*" in spelt
                element = size if pointer else None
                types[at] = ParameterType(pointer, number, size, spelt, element, is_local=local)
        return types

    def _type_behind(self, name: str, text: str, config: Config) -> tuple[str, int | None]:
        """The number that a typedef or a struct is, if any, and its size."""
        if not name.removeprefix("struct ").isidentifier() or name == "void":
            return "", None
        lines = r"#[ \t]*(?:if|elif|define).*|(?:typedef|struct)(?:[^;{]|\{[^}]*\})*"
        deciding = " ".join(re.findall(lines, self._all_text))
        key = digest_of(name, {k: v for k, v in config.items() if k in deciding})
        if key not in self._typedefs:
            self._typedefs[key] = "", None
            if (program := self._compile(text + _PROBE % {"name": name})[0]) is not None:
                block = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
                kernel = cl.Kernel(program, "fleet_type")
                kind, size, _ = kernel.get_work_group_info(block, self._opened[0])
                self._typedefs[key] = (
                    f"{_CLASSES[kind]}{8 * size}" if kind in _CLASSES else "",
                    size,
                )
        return self._typedefs[key]
