"""The `[kernel.command]` table of a task file."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from tuner.backends.command.process import PROVIDED, commands_of, placeholders
from tuner.core.backends import CPU
from tuner.core.errors import suggestion
from tuner.core.objective import ENERGY, POWER, WALL
from tuner.core.trial import Oracle
from tuner.task.files import Closure, Read, named_files
from tuner.task.kernel_table import KernelSpec
from tuner.task.keys import Words
from tuner.task.mentions import lines_of
from tuner.task.task import Task

SIGNIFICANCE = "significance"
# A knob becomes a variable of the commands' environment.
_RESERVED = "PATH", "HOME", "TMPDIR", "PWD", *PROVIDED
# Variables that libraries and tools read by themselves.
_READ_ELSEWHERE = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS|BLIS|VECLIB|NUMEXPR|NUMBA|TBB|RAYON|MALLOC|GLIBC|LD|DYLD|CUDA|CUBLAS"
    r"|CUDNN|NCCL|HIP|HSA|ROC\w*|AMD|GPU|POCL|UCX|OMPI|I_MPI|DNNL|ONEDNN|TORCH\w*|PYTORCH|TRITON|XLA"
    r"|JAX|TF|VLLM|GGML|LLAMA|JULIA|CARGO|NODE|CMAKE)_\w+|PYTHON\w+|GO[A-Z]+|\w*(FLAGS|_OPTIONS|_THREADS)"
    r"|CC|CXX|FC|LDLIBS"
)
_C_SUFFIXES = ".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".cuh", ".hip"


def _check(value: Any) -> Any:
    words = isinstance(value, list) and value and all(isinstance(word, str) for word in value)
    if not words and value not in (None, SIGNIFICANCE):
        raise ValueError(f'should be a command, such as ["make", "test"], or "{SIGNIFICANCE}"')
    return value


class CommandTable(KernelSpec):
    build: Words | None = None
    check: Annotated[Any, PlainValidator(_check, json_schema_input_type=list[str] | str)] = None
    measure: Words | None = None
    version: Words | None = None
    pattern: str | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] | None = None
    device: Literal["cpu", "gpu", "any"] | None = None

    @property
    def device_kind(self) -> str:
        return self.device or CPU

    @property
    def runs(self) -> int:
        return self.repeats or super().runs

    def sources(self, read: Read) -> Closure:
        words = (word for command in commands_of(dict(self)).values() for word in command)
        return Closure(named_files(words, read), [])

    def oracle(self, task: Task) -> Oracle:
        return Oracle.SIGNIFICANCE if self.check == SIGNIFICANCE else Oracle.TESTS

    def why_idle(self, task: Task, knob: str) -> str:
        """Says nothing if a file outside the task, or a loop over the config, may read the knob."""
        commands = commands_of(dict(self)).values()
        words = " ".join(word for command in commands for word in command)
        paths = list(dict.fromkeys([*self.sources(task.read).paths, *task.spec.files]))
        texts = [words, *(task.files[path].content.decode(errors="replace") for path in paths)]
        outside = re.search(r"(?<![\w.}])(\.\.|~)?/(?!(usr/)?bin/|dev/)\w", words)
        if outside or _READ_ELSEWHERE.fullmatch(knob) or any("FLEET_CONFIG" in t for t in texts):
            return ""
        named = [path for path, text in zip(["", *paths], texts, strict=True) if knob in text]
        if not named:
            return "no command or file of the task names it. Use it, or remove the knob."
        if all(path.endswith(_C_SUFFIXES) for path in named):
            first = next((line for line in lines_of(task, named) if line.names(knob)), None)
            if first and first.overrides(knob) and not first.conditions and not named[1:]:
                return f"{first.place} overrides it. Put that line under #ifndef {knob}."
        return ""

    def errors(self, task: Task, backend: str) -> Iterator[str]:
        key, names = f"kernel.{backend}", [*task.knobs(backend), *task.variables]
        if self.measure is None:
            yield f"""{key}: 'measure' is missing. Add it, such as: measure = ["./bench"]"""
        if self.check is None:
            yield (
                f"{key}: 'check' is missing, so a wrong config could win. Give the command of "
                'your tests, such as check = ["./tests"]; or, if there are none, '
                f'check = "{SIGNIFICANCE}".'
            )
        for name in (name for name in names if name in _RESERVED):
            yield f"{key}: {name} would replace the commands' own variable of that name. Rename it."
        for step, words in commands_of(dict(self)).items():
            known = list(PROVIDED) if step == "version" else [*names, *PROVIDED]
            for name in (name for name in placeholders(words) if name not in known):
                if name in names:
                    yield f"{key}.version: it is run once for all configs, so it has no {name}."
                # Other braces may be the command's own, as awk's are.
                if get_close_matches(name.lower(), [each.lower() for each in known], cutoff=0.75):
                    yield f"{key}.{step}: unknown name {name!r}. {suggestion(name, known)}"
        if self.pattern is not None:
            yield from _pattern_errors(f"{key}.pattern", self.pattern, task.spec.objective.figure)


def _pattern_errors(key: str, text: str, figure: str) -> Iterator[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        yield f"{key}: {error}. Write a Python regular expression."
        return
    if not pattern.groupindex and pattern.groups != 1:
        yield f"{key}: needs one group in parentheses for the figure, or groups with names."
    if pattern.groupindex and figure not in (*pattern.groupindex, WALL, ENERGY, POWER):
        yield f"{key}: no group is named after the objective. Add one: (?P<{figure}>[0-9.]+)"
