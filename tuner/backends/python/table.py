"""The table `[kernel.python]`."""

import ast
import posixpath
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import ClassVar, Literal

from pydantic import Field

from tuner.backends.gpu.table import GpuTable
from tuner.backends.source_table import objective_errors, role_errors, trusted_baseline
from tuner.core.backends import ANY, CPU, PYTHON
from tuner.core.config import digest_of
from tuner.core.trial import Oracle
from tuner.task.check import missing_function
from tuner.task.files import Closure, Read, imported_packages, module_closure, parse_module
from tuner.task.kernel_table import KernelSpec
from tuner.task.keys import Identifier
from tuner.task.task import Task

_MEASURED_KEYS = {
    "name", "args", "tolerance", "atol", "check_shapes", "variables", "timing", "objective",
}  # fmt: skip


class PythonTable(KernelSpec):
    STATISTICS: ClassVar[tuple[str, ...]] = GpuTable.STATISTICS
    DEFAULT_LIMITS: ClassVar[dict[str, int]] = GpuTable.DEFAULT_LIMITS

    source: str = Field("", description="The Python file.")
    entry: Identifier | None = Field(
        None, description="Called with the args in order, then the knobs by keyword."
    )
    arrays: Literal["numpy", "torch"] = Field("numpy", description="The kind of array it takes.")
    device: Literal["cpu", "gpu", "any"] | None = Field(
        None, description="Where it runs. By default the CPU for numpy, and anywhere for torch."
    )

    @property
    def function(self) -> str:
        return self.entry or PurePosixPath(self.source).stem

    @property
    def device_kind(self) -> str:
        return self.device or (ANY if self.arrays == "torch" else CPU)

    def required_files(self) -> dict[str, str]:
        return {"source": self.source} if self.source else {}

    def sources(self, read: Read) -> Closure:
        paths = module_closure(posixpath.normpath(self.source), read) if self.source else []
        return Closure(paths, imported_packages(paths, read))

    def packages(self, task: Task) -> list[str]:
        functions = [task.reference, *(arg.data_function for arg in task.spec.args)]
        functions += task.output_functions.values()
        paths = [path for each in functions if each for path in module_closure(each[0], task.read)]
        own = self.sources(task.read).system_headers
        others = [name for name in imported_packages(paths, task.read) if name != "triton"]
        return sorted({*own, *others, self.arrays})

    def oracle(self, task: Task) -> Oracle:
        return Oracle.BASELINE if task.trusts_baseline else Oracle.REFERENCE

    def code(self, task: Task) -> list[object]:
        return [self.function, self.arrays, task.hashes(self.sources(task.read).paths)]

    def digest(self, task: Task, backend: str) -> str:
        spec = task.spec
        module, function = task.reference or ("", trusted_baseline(task, backend))
        paths = module_closure(module, task.read) if module else []
        paths += [path for arg in spec.args for path in arg.data_files(task.read)]
        keys = spec.model_dump(include=_MEASURED_KEYS, exclude_defaults=True) | task.output_terms
        return digest_of(self.code(task), task.hashes([*paths, *spec.files]), function, keys)

    def errors(self, task: Task, backend: str) -> Iterator[str]:
        key = f"kernel.{backend}"
        if not self.source.endswith(".py"):
            yield f"""{key}: 'source' should name a Python file, such as: source = "softmax.py\""""
        path = posixpath.normpath(self.source)
        if error := missing_function(task, f"{key}.entry", path, self.function):
            yield error
        if self.arrays == "numpy":
            if "triton" in self.sources(task.read).system_headers and self.device is None:
                yield f'{key}: {path} uses Triton, which takes tensors. Add: arrays = "torch"'
        else:
            types = [name for shape in task.spec.shapes for name in task.types(shape).values()]
            types += [arg.type for arg in task.spec.args if arg.shape is not None]
            for name in (name for name in types if name in (task.spec.types or {})):
                yield f'{key}: a tensor cannot hold the struct {name}. Take arrays = "numpy".'
        yield from role_errors(task, backend, fills_symbols=False)
        for name in task.knobs(PYTHON).keys() & {arg.name for arg in task.spec.args}:
            yield f"knobs.{name}: an argument has this name too. Rename one."
        yield from objective_errors(task, key)

    def why_idle(self, task: Task, knob: str) -> str:
        module = parse_module(task.read(posixpath.normpath(self.source)) or b"", self.source)
        for node in module.body:
            if isinstance(node, ast.FunctionDef) and node.name == self.function:
                takes = knob in (each.arg for each in [*node.args.args, *node.args.kwonlyargs])
                names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
                if takes and not names & {knob, "locals"}:
                    return f"{self.function} never uses it. Use it, or remove the knob."
        return ""
