"""A dispatch as one source file or library, with each kept config of a C, CUDA or HIP kernel."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from fleet.core.version import VERSION
from fleet.field.records import DispatchRecord
from fleet.results.exports.dispatch import variants
from fleet.results.exports.dispatch.c_header import (
    arguments,
    most_launches,
    parameters,
    prefix_of,
    rule_in_c,
    support_for,
)
from fleet.results.exports.dispatch.outline import sizes_for_legality
from fleet.results.exports.header import in_comment
from tuner.backends.c.compiler import CCompiler, find_compiler
from tuner.backends.c.probe import Declaration, name_of
from tuner.backends.cpu import cpu_device
from tuner.backends.macros import (
    C_TYPES,
    CUDA_HEADERS,
    CUDA_TYPES,
    GPU_TYPES,
    cpp_prelude,
    type_macros,
)
from tuner.backends.source_table import SourceTable
from tuner.backends.toolchain import build_error
from tuner.core.config import flags_of, label_of
from tuner.core.errors import InputError
from tuner.measure.toolkit import source_of
from tuner.task.files import unpack
from tuner.task.spec import TypeName
from tuner.task.task import Task
from tuner.task.tokens import unit_of

_NOT_A_TYPE = {"extern", "static", "inline", "__inline", "__inline__", "__extension__"}
_SCALARS = {"float32": "float", "float64": "double", "float16": "uint16_t", "bfloat16": "uint16_t"}
_GPU_TYPES = {"cuda": (CUDA_TYPES, CUDA_HEADERS), "hip": (GPU_TYPES, {"float16": "hip/hip_fp16.h"})}
_HEAD = """\
/* {count} variants of {entry} for {device}, and a rule that picks one.
 * Written by Fleet {version}: dispatch again rather than edit it. Compile it as it was tuned:
 *
 *     {command}
 *
 * {signature};
 *     {does}
 * int {name}_variant({sizes});
 *     The variant that it picks, or -1 if none is legal.
 * int {name}_far({sizes});
 *     Whether the shape is far outside the tuned range.
{more} */
"""
_GPU_HEAD = """\
 * int {name}_plan({sizes}, fleet_launch out[{most}]);
 *     Each launch's entry, grid, block and shared memory. It gives their number, or -1.
 * const void *{name}_kernel(int variant, const char *entry);
 *     The kernel, to launch it yourself.
"""
_QUERIES = """\
{public} int {name}_variant({sizes}) {{ return {name}_rule_index({values}); }}
{public} int {name}_far({sizes}) {{ return {name}_rule_is_far({values}); }}
"""
_C_FUNCTION = """\
#ifndef FLEET_NO_CONFIG /* Define it as a statement, to handle a shape that has no legal config. */
#include <stdio.h>
#include <stdlib.h>
#define FLEET_NO_CONFIG (fputs("{entry}: no config is legal at this shape\\n", stderr), abort())
#endif

FLEET_PUBLIC {signature} {{
    switch ({name}_rule_index({values})) {{
{cases}
    }}
    FLEET_NO_CONFIG;
}}
"""
_GPU_FUNCTIONS = """\
extern "C" int {name}_plan({sizes}, fleet_launch *out) {{
    return {name}_rule_launches({values}, out);
}}

extern "C" const void *{name}_kernel(int variant, const char *entry) {{
{kernels}
    return 0;
}}

extern "C" {signature} {{
    void *fleet_arguments[] = {{{addresses}}};
    fleet_launch fleet_plan[{most}];
    const int fleet_variant = {name}_variant({given});
    const int fleet_count = {name}_plan({given}, fleet_plan);
    {api}Error_t fleet_error = fleet_count < 0 ? {api}ErrorInvalidValue : {api}Success;
    for (int fleet_at = 0; fleet_at < fleet_count && fleet_error == {api}Success; fleet_at++) {{
        const fleet_launch *fleet_one = fleet_plan + fleet_at;
        const void *fleet_kernel = {name}_kernel(fleet_variant, fleet_one->entry);
        const dim3 fleet_grid(fleet_one->grid[0], fleet_one->grid[1], fleet_one->grid[2]);
        const dim3 fleet_block(fleet_one->block[0], fleet_one->block[1], fleet_one->block[2]);
        if (!fleet_grid.x || !fleet_grid.y || !fleet_grid.z) continue;
        if (fleet_one->shared_bytes)
            fleet_error = {api}FuncSetAttribute(fleet_kernel,
                {api}FuncAttributeMaxDynamicSharedMemorySize, (int)fleet_one->shared_bytes);
        if (fleet_error == {api}Success)
            fleet_error = {api}LaunchKernel(fleet_kernel, fleet_grid, fleet_block, fleet_arguments,
                                           fleet_one->shared_bytes, fleet_stream);
    }}
    return fleet_error;
}}
"""


class _Kernel:
    """What the forms share. `sizes` has the place of the argument that gives each variable."""

    def __init__(self, record: DispatchRecord, task: Task) -> None:
        table = task.spec.kernel[record.target.backend]
        assert isinstance(table, SourceTable)
        self.record, self.task, self.table, self.rule = record, task, table, record.rule
        self.name, flags = prefix_of(task.name), table.flags or []
        if any(flag.startswith(("-include", "--pre-include", "-imacros")) for flag in flags):
            raise InputError(
                f"{task.place}: its flags include a header, which could not see each variant's "
                "knobs. Write an #include in the source instead."
            )
        shapes = [self.rule.task_shape(self.rule.shape_of(each)) for each in self.rule.shapes]
        self.shape, self.types = shapes[0], task.types(shapes[0])
        varies = any(task.types(shape) != self.types for shape in shapes)
        if why := "its element type varies" if varies else _beyond_one_file(task, table):
            raise InputError(
                f"{task.place}: its variants cannot be joined into one file, since {why}. Write a "
                ".h, and compile the source for each config."
            )
        self.text = variants.whole_source(
            task, backend := record.target.backend, table.source, flags
        )
        if backend == "c":
            macros = type_macros(self.types, C_TYPES).items()
            self.text = "".join(f"#define {name} {text}\n" for name, text in macros) + self.text
        else:
            self.text = cpp_prelude(self.types, *_GPU_TYPES[backend]) + self.text
        scalars = [(at, arg) for at, arg in enumerate(task.spec.args) if arg.shape is None]
        # The task of `tuner.tune` has one shape's numbers, under the names of their arguments.
        self.sizes = {a.name if task.code_digest else str(a.value).strip(): at for at, a in scalars}

    def head(self, command: list[str], signature: str, does: str, more: str = "") -> str:
        return _HEAD.format(
            count=len(self.rule.variants),
            entry=self.table.function,
            device=in_comment(self.record.target.where),
            version=VERSION,
            command=in_comment(shlex.join(command)),
            signature=signature,
            does=does,
            name=self.name,
            sizes=parameters(self.rule.variables),
            more=more,
        )

    def copies(self, text: str, renamed: set[str]) -> Iterator[tuple[int, str]]:
        for at, variant in enumerate(self.rule.variants):
            title = f"/* Variant {at}: {in_comment(label_of(variant.config))} */"
            yield at, f"{title}\n{variants.with_config(text, variant.config, renamed, at)}"

    def rule_code(self, public: str, with_launches: bool) -> list[str]:
        code = "\n".join(rule_in_c(self.record, f"{self.name}_rule", with_launches))
        sizes, values = parameters(self.rule.variables), arguments(self.rule.variables)
        queries = _QUERIES.format(public=public, name=self.name, sizes=sizes, values=values)
        return [*support_for(code), code, queries]


def _beyond_one_file(task: Task, table: SourceTable) -> str:
    """The joined file has one entry point, whose plain arguments every config takes."""
    if table.macros:
        return "they would lack the task's 'macros'"
    args = task.spec.args
    reasons = {
        "its args depend on knobs": task.argument_knobs,
        "its entry has a namespace or template arguments": not all(
            map(str.isidentifier, table.entries)
        ),
        "an argument fills a global": any(arg.symbol for arg in args),
    }
    for arg in (arg for arg in args if arg.shape is None):
        reasons[f"{arg.name} is a scalar {arg.type}"] = arg.type not in get_args(TypeName)
    return next((why for why, holds in reasons.items() if holds), "")


def as_gpu_source(record: DispatchRecord, task: Task, file_name: str) -> str:
    kernel, api, rule = _Kernel(record, task), record.target.backend, record.rule
    entries = [dict.fromkeys(each.entry for each in v.launches) for v in rule.variants]
    args, most = task.spec.args, max(1, most_launches([record]))
    types = [
        _SCALARS.get(arg.type, f"{arg.type}_t") + " "
        if arg.shape is None
        else f"{'const ' if arg.role == 'in' else ''}void *"
        for arg in args
    ]
    listed = [f"{kind}arg_{arg.name}" for kind, arg in zip(types, args, strict=True)]
    listed += [f"long long size_{name}" for name in rule.variables if name not in kernel.sizes]
    signature = (
        f"{api}Error_t {kernel.name}_launch({', '.join(listed)}, {api}Stream_t fleet_stream)"
    )
    shared = {"name": kernel.name, "sizes": parameters(rule.variables), "most": most}
    compiler = ["nvcc", "-arch=native"] if api == "cuda" else ["hipcc"]
    command = [*compiler, *(kernel.table.flags or []), "-c", file_name]
    does = "Launches the chosen variant. With none, it gives an invalid value error."
    lines = [kernel.head(command, signature, does, _GPU_HEAD.format(**shared))]
    on_host = "#if !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)"
    runtime = "cuda_runtime.h" if api == "cuda" else "hip/hip_runtime.h"
    lines += [
        on_host,
        f"#include <{runtime}>",
        "#include <stdint.h>",
        "#include <string.h>",
        "#endif",
    ]
    if includes := variants.includes_of(kernel.text):
        lines += ["", "/* First each variant's headers, which must not lie in its namespace. */"]
        lines += [text for _, text in kernel.copies(includes, set())]
    renamed = variants.kernel_names(kernel.text).union(*entries)
    for at, text in kernel.copies(kernel.text, renamed):
        lines += ["", f"namespace {kernel.name}_{at} {{", text, "}"]
    kernels = [
        f'    if (variant == {at} && !strcmp(entry, "{entry}"))\n'
        f"        return (const void *){kernel.name}_{at}::{variants.own_name(entry, at)};"
        for at, own in enumerate(entries)
        for entry in own
    ]
    given = [
        f"arg_{args[kernel.sizes[name]].name}" if name in kernel.sizes else f"size_{name}"
        for name in rule.variables
    ]
    functions = _GPU_FUNCTIONS.format(
        **shared,
        api=api,
        signature=signature,
        values=arguments(rule.variables),
        kernels="\n".join(kernels),
        addresses=", ".join(f"&arg_{arg.name}" for arg in args),
        given=", ".join(given),
    )
    return "\n".join(
        [*lines, "", on_host, *kernel.rule_code('extern "C"', True), functions, "#endif\n"]
    )


class CLibrary:
    """The variants of a C kernel. It needs a C compiler, whose preprocessor finds their names."""

    def __init__(self, record: DispatchRecord, task: Task) -> None:
        self._kernel = _Kernel(record, task)
        if self._kernel.table.is_cpp:
            raise InputError(
                f"{task.place}: {self._kernel.table.source} is C++, and only C is joined into one "
                "file. Write a .h, and compile the source with each config's flags."
            )

    def source(self, file_name: str) -> str:
        with self._unpacked() as (folder, flags, libraries):
            return self._source(folder, flags, ["cc", *flags, "-c", file_name], libraries)

    def shared_object(self) -> bytes:
        with self._unpacked() as (folder, flags, libraries):
            (folder / "fleet-all.c").write_text(self._source(folder, flags, [], libraries))
            words = [*flags, "-fPIC", "-fvisibility=hidden", "-shared", "fleet-all.c", *libraries]
            checks = ["-Wl,-z,defs"] if sys.platform == "linux" else []
            self._compile(folder, [*words, *checks, "-o", "fleet-all.so"])
            return (folder / "fleet-all.so").read_bytes()

    @contextmanager
    def _unpacked(self) -> Iterator[tuple[Path, list[str], list[str]]]:
        """A folder with the task's files, and the compiler's and the linker's flags."""
        task = self._kernel.task
        with tempfile.TemporaryDirectory() as name:
            unpack(task.files, folder := Path(name))
            compiler = CCompiler(source_of(task, self._kernel.shape, cpu_device(), folder))
            yield folder, compiler.flags, compiler.libraries

    def _compile(self, folder: Path, words: list[str]) -> str:
        command, environment = [*find_compiler(), *words], os.environ | {"LC_ALL": "C"}
        done = subprocess.run(
            command, capture_output=True, errors="replace", cwd=folder, env=environment
        )
        if done.returncode:
            raise InputError(
                f"{self._kernel.task.place}: its variants do not compile here as one file: "
                f"{build_error(done.stderr).detail.rstrip('.')}. Run this on the tuned machine, "
                "or write a .h, and compile the source with each config's flags."
            )
        return done.stdout

    def _source(
        self, folder: Path, flags: list[str], command: list[str], libraries: list[str]
    ) -> str:
        kernel, entry = self._kernel, self._kernel.table.function
        macros = type_macros(kernel.types, C_TYPES)
        codes = [
            variants.own_code(
                self._compile(
                    folder, [*flags, *flags_of(macros | v.config), "-E", kernel.table.source]
                )
            )
            for v in kernel.rule.variants
        ]
        renamed = {entry}.union(*map(variants.defined_names, codes))
        signature, names, returns = self._signature(codes[0], renamed)
        passed = ", ".join(
            name if arg.shape is None else f"(void *){name}"
            for name, arg in zip(names, kernel.task.spec.args, strict=True)
        )
        case = "    case {0}: return {1}({2});" if returns else "    case {0}: {1}({2}); return;"
        cases = (case.format(at, variants.own_name(entry, at), passed) for at in range(len(codes)))
        function = _C_FUNCTION.format(
            entry=entry,
            signature=signature,
            name=kernel.name,
            values=", ".join(self._size(name, names) for name in kernel.rule.variables),
            cases="\n".join(cases),
        )
        does = f"Calls the chosen variant. Link it with {in_comment(shlex.join(libraries))}."
        lines = [kernel.head(command, signature, does)]
        lines += [text for _, text in kernel.copies(kernel.text, renamed)]
        lines += ['#define FLEET_PUBLIC __attribute__((visibility("default")))']
        return "\n".join([*lines, *kernel.rule_code("FLEET_PUBLIC", False), function])

    def _signature(self, code: str, renamed: set[str]) -> tuple[str, list[str], bool]:
        """The entry's declaration, its parameters' names, and whether it returns a value."""
        kernel, entry = self._kernel, self._kernel.table.function
        found = Declaration.find(code, entry)
        if found is None or len(found.parameters) != len(kernel.task.spec.args):
            raise InputError(
                f"{kernel.task.place}: {kernel.table.source} does not define {entry} with one "
                "parameter for each of the task's args. Define it there, or write a .h."
            )
        names = list(map(name_of, found.parameters))
        tokens = variants.without_attributes(unit_of(re.split(r"[;}]", found.head)[-1]).code)
        result = [word for word in tokens[: tokens.index(entry)] if word not in _NOT_A_TYPE]
        types = renamed - {entry, *names}
        signature = re.sub(
            r"\w+",
            lambda word: variants.own_name(word[0], 0) if word[0] in types else word[0],
            f"{' '.join(result)} {entry}({', '.join(found.parameters)})",
        )
        return signature, names, result != ["void"]

    def _size(self, variable: str, names: list[str]) -> str:
        """The parameter that has the variable's value, or any value if the rule does not use it."""
        kernel, rule = self._kernel, self._kernel.rule
        if variable in kernel.sizes:
            return names[kernel.sizes[variable]]
        used = [node.names for node in rule.nodes]
        used += [sizes_for_legality(rule, variant) for variant in rule.variants]
        if any(variable in each for each in used):
            raise InputError(
                f"{kernel.task.place}: the rule needs {variable}, and no argument of "
                f'{kernel.table.function} has the value "{variable}". Add one, or write a .h.'
            )
        return str(rule.shape_of(rule.shapes[0])[variable])
