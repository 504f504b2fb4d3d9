"""A dispatch as one source file or library, with each kept config of a C, CUDA or HIP kernel."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from fleet.core.text import counted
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
    values_comment,
)
from fleet.results.exports.dispatch.outline import sizes_for_legality, sizes_in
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
from tuner.interop.dispatch.forms import Form, legal_forms
from tuner.measure.toolkit import source_of
from tuner.task.files import unpack
from tuner.task.keys import TypeName
from tuner.task.task import Task
from tuner.task.tokens import unit_of, without_comments

_NOT_A_TYPE = {"extern", "static", "inline", "__inline", "__inline__", "__extension__"}
_PLAIN_TYPE = re.compile(
    r"void|char|short|int|long|float|double|(un)?signed|const|volatile|_*restrict_*|_Bool|_Float16"
    r"|_Complex|u?int(8|16|32|64)_t|size_t|ptrdiff_t"
)
_SCALARS = {"float32": "float", "float64": "double", "float16": "uint16_t", "bfloat16": "uint16_t"}
_GPU_TYPES = {"cuda": (CUDA_TYPES, CUDA_HEADERS), "hip": (GPU_TYPES, {"float16": "hip/hip_fp16.h"})}
_HEAD = """\
/* {count} of {entry} for {device}, and a rule that picks one.
 * Written by Fleet {version}: dispatch again rather than edit it. Compile it as it was tuned:
 *
 *     {command}
 *
 * {signature};
 *     {does}
 * int {name}_variant({sizes});
 *     The variant that it picks, or -1 if none is legal. A config has one variant for each set of
 *     its knobs that a shape can make inactive.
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
{public} int {name}_variant({sizes}) {{ return {name}_rule_form({values}); }}
{public} int {name}_far({sizes}) {{ return {name}_rule_is_far({values}); }}
"""
_C_FUNCTION = """\
#ifndef FLEET_NO_CONFIG /* Define it as a statement, to handle a shape that has no legal config. */
#include <stdio.h>
#include <stdlib.h>
#define FLEET_NO_CONFIG (fputs("{entry}: no config is legal at this shape\\n", stderr), abort())
#endif

FLEET_PUBLIC {signature} {{
    switch ({name}_rule_form({values})) {{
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
        self.forms = legal_forms(self.rule)
        scalars = [(at, arg) for at, arg in enumerate(task.spec.args) if arg.shape is None]
        # The task of `tuner.tune` has one shape's numbers, under the names of their arguments.
        self.sizes = {a.name if task.code_digest else str(a.value).strip(): at for at, a in scalars}

    def head(self, command: list[str], signature: str, does: str, more: str = "") -> str:
        return _HEAD.format(
            count=counted(len(self.forms), "variant"),
            entry=self.table.function,
            device=in_comment(self.record.target.where),
            version=VERSION,
            command=in_comment(shlex.join(command)),
            signature=signature,
            does=does,
            name=self.name,
            sizes=parameters(self.rule.variables),
            more=more + values_comment([self.record]),
        )

    def copy(self, at: int, text: str, renamed: set[str]) -> str:
        config = self.forms[at].config
        title = f"/* Variant {at}: {in_comment(label_of(config))} */"
        return f"{title}\n{variants.with_config(text, config, renamed, at)}"

    def headers(self) -> list[str]:
        if not (includes := variants.includes_of(self.text)):
            return []
        copies = (self.copy(at, includes, set()) for at in range(len(self.forms)))
        return ["", "/* First each variant's headers, which they all share. */", *copies]

    def rule_code(self, public: str, with_launches: bool) -> list[str]:
        code = "\n".join(rule_in_c(self.record, f"{self.name}_rule", self.forms, with_launches))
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


def _for_a_namespace(task: Task, text: str) -> str:
    """With C's linkage, the same name in two namespaces would be one function."""
    code, own = without_comments(text), variants.function_names(text, "__device__")
    for name in sorted(own.intersection(re.findall(r"(?<![\w>])::\s*(\w+)", code))):
        raise InputError(
            f"{task.place}: each variant goes in a namespace, where ::{name} would not be found. "
            "Leave out the ::, or write a .h, and compile the source with each config's flags."
        )
    return re.sub(r'extern\s*"C"(?=\s*(\{|__device__[^;{]*\{))', 'extern "C++"', text)


def as_gpu_source(record: DispatchRecord, task: Task, file_name: str) -> str:
    kernel, api, rule = _Kernel(record, task), record.target.backend, record.rule
    entries = [
        {e.entry: None for e in rule.variants[form.index].launches if form.truth.get(e.when, True)}
        for form in kernel.forms
    ]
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
    lines += kernel.headers()
    renamed = variants.function_names(kernel.text, "__global__").union(*entries)
    text = _for_a_namespace(task, kernel.text)
    for at in range(len(kernel.forms)):
        lines += ["", f"namespace {kernel.name}_{at} {{", kernel.copy(at, text, renamed), "}"]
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
        """It has each variant as it was preprocessed for tuning."""
        kernel = self._kernel
        with self._unpacked() as (folder, flags, libraries):
            codes = [self._preprocessed(folder, flags, form) for form in kernel.forms]
            signature, function = self._function(variants.own_code(codes[0]))
            does = f"Calls the chosen variant. Link it with {in_comment(shlex.join(libraries))}."
            lines = [kernel.head(["cc", *flags, "-c", file_name], signature, does)]
            lines += kernel.headers()
            for at, code in enumerate(codes):
                lines.append(kernel.copy(at, variants.with_own_names(code, at), set()))
            (folder / "fleet-all.c").write_text(text := "\n".join([*lines, function]))
            words = [*find_compiler(), *flags, "-Werror=attributes", "-fsyntax-only", "fleet-all.c"]
            self._run(folder, words, "Write a .so, which compiles each apart")
            return text

    def shared_object(self) -> bytes:
        """Each variant is compiled apart as it was tuned, and shows the linker only its entry."""
        kernel, entry, cc = self._kernel, self._kernel.table.function, find_compiler()
        if not shutil.which("objcopy"):
            raise InputError("--to: a library needs objcopy. Install binutils, or write a .c.")
        with self._unpacked() as (folder, flags, libraries):
            sources = [each for each in libraries if each.endswith((".c", ".s", ".S"))]
            parts = {
                s: f"fleet-part-{at}.o" for at, s in enumerate([kernel.table.source, *sources])
            }
            objects = [f"fleet-{at}.o" for at in range(len(kernel.forms))]
            for at, (form, file) in enumerate(zip(kernel.forms, objects, strict=True)):
                words = [*cc, *self._flags(flags, form), "-fno-lto", "-fno-common", "-c"]
                for source, part in parts.items():
                    self._run(folder, [*words, source, "-o", part])
                self._run(folder, [*cc, "-nostdlib", "-r", *parts.values(), "-o", file])
                own = variants.own_name(entry, at)
                self._run(folder, ["objcopy", f"--redefine-sym={entry}={own}", "-G", own, file])
            code = variants.own_code(self._preprocessed(folder, flags, kernel.forms[0]))
            (folder / "fleet-all.c").write_text(self._function(code, is_apart=True)[1])
            words = [*flags, "-fPIC", "-shared", "fleet-all.c", *objects, "-o", "fleet-all.so"]
            words += [each for each in libraries if each not in sources]
            self._run(folder, [*cc, *words, *(["-Wl,-z,defs"] if sys.platform == "linux" else [])])
            return (folder / "fleet-all.so").read_bytes()

    @contextmanager
    def _unpacked(self) -> Iterator[tuple[Path, list[str], list[str]]]:
        """A folder with the task's files, and the compiler's and the linker's flags."""
        task = self._kernel.task
        with tempfile.TemporaryDirectory() as name:
            unpack(task.files, folder := Path(name))
            compiler = CCompiler(source_of(task, self._kernel.shape, cpu_device(), folder))
            yield folder, compiler.flags, compiler.libraries

    def _flags(self, flags: list[str], form: Form) -> list[str]:
        return [*flags, "-fPIC", *flags_of(type_macros(self._kernel.types, C_TYPES) | form.config)]

    def _preprocessed(self, folder: Path, flags: list[str], form: Form) -> str:
        words = [*self._flags(flags, form), "-E", self._kernel.table.source]
        return self._run(folder, [*find_compiler(), *words])

    def _run(
        self, folder: Path, command: list[str], remedy: str = "Run this on the tuned machine"
    ) -> str:
        environment = os.environ | {"LC_ALL": "C"}
        done = subprocess.run(
            command, capture_output=True, errors="replace", cwd=folder, env=environment
        )
        if done.returncode:
            raise InputError(
                f"{self._kernel.task.place}: its variants do not build here: "
                f"{build_error(done.stderr).detail.rstrip('.')}. {remedy}, or write a .h."
            )
        return done.stdout

    def _function(self, code: str, is_apart: bool = False) -> tuple[str, str]:
        """The public function's signature, and its code with the rule's."""
        kernel, entry = self._kernel, self._kernel.table.function
        result, declared, names = self._signature(code)
        passed = ", ".join(
            name if arg.shape is None else f"(void *){name}"
            for name, arg in zip(names, kernel.task.spec.args, strict=True)
        )
        owns = [variants.own_name(entry, at) for at in range(len(kernel.forms))]
        case = "{}({}); return;" if result == "void" else "return {}({});"
        cases = (f"    case {at}: {case.format(own, passed)}" for at, own in enumerate(owns))
        function = _C_FUNCTION.format(
            entry=entry,
            signature=(signature := f"{result} {entry}({declared})"),
            name=kernel.name,
            values=", ".join(self._size(name, names) for name in kernel.rule.variables),
            cases="\n".join(cases),
        )
        lines = ["#include <stddef.h>", "#include <stdint.h>"]
        lines += ['#define FLEET_PUBLIC __attribute__((visibility("default")))']
        hidden = '__attribute__((visibility("hidden")))'
        lines += [f"{hidden} {result} {own}({declared});" for own in owns if is_apart]
        return signature, "\n".join([*lines, *kernel.rule_code("FLEET_PUBLIC", False), function])

    def _signature(self, code: str) -> tuple[str, str, list[str]]:
        """The entry's result, parameters and their names, without the types of its own source."""
        kernel, entry, args = self._kernel, self._kernel.table.function, self._kernel.task.spec.args
        found = Declaration.find(code, entry)
        if found is None or len(found.parameters) != len(args):
            raise InputError(
                f"{kernel.task.place}: {kernel.table.source} does not define {entry} with one "
                "parameter for each of the task's args. Define it there, or write a .h."
            )
        names = list(map(name_of, found.parameters))

        def is_plain(text: str) -> bool:
            return all(map(_PLAIN_TYPE.fullmatch, set(re.findall(r"\w+", text)) - set(names)))

        tokens = variants.without_attributes(unit_of(re.split(r"[;}]", found.head)[-1]).code)
        result = " ".join(w for w in tokens[: tokens.index(entry)] if w not in _NOT_A_TYPE)
        if not is_plain(result):
            raise InputError(
                f"{kernel.task.place}: {entry} returns {result}, which its variants do not share. "
                "Return void or a type of C itself, or write a .h."
            )
        declared = []
        for text, name, arg in zip(found.parameters, names, args, strict=True):
            pointer = f"{'const ' if arg.role == 'in' else ''}void *"
            kind = f"{C_TYPES[arg.type]} " if arg.shape is None else pointer
            declared.append(" ".join(text.split()) if is_plain(text) else kind + name)
        return result, ", ".join(declared), names

    def _size(self, variable: str, names: list[str]) -> str:
        """The parameter that has the variable's value, or any value if the rule does not use it."""
        kernel, rule = self._kernel, self._kernel.rule
        if variable in kernel.sizes:
            return names[kernel.sizes[variable]]
        used = [node.names for node in rule.nodes]
        used += [sizes_for_legality(rule, variant) for variant in rule.variants]
        used += [sizes_in(rule, list(form.truth)) for form in kernel.forms]
        if any(variable in each for each in used):
            raise InputError(
                f"{kernel.task.place}: the rule needs {variable}, and no argument of "
                f'{kernel.table.function} has the value "{variable}". Add one, or write a .h.'
            )
        return str(rule.shape_of(rule.shapes[0])[variable])
