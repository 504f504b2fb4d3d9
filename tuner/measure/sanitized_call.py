"""The program that a sanitizer watches: one call of a kernel, on arrays of exactly their size.

Usage: python -m tuner.measure.sanitized_call JOB, in the task's folder. `Sanitizer` writes JOB.
"""

import json
import os
import pkgutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tuner.backends.base import Buffer, Runtime, Source, plans_from
from tuner.backends.c import caller
from tuner.backends.c.compiler import CCompiler, driver_source
from tuner.backends.dtypes import scalar_of
from tuner.backends.symbols import passed
from tuner.backends.toolchain import build_error
from tuner.core.config import Config
from tuner.core.problem import Problem
from tuner.measure.values import Array, laid_out, load_cases

# Each argument is a file that has its bytes. Those that fill globals come last.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
void %(entry)s();
%(globals)s
int main(int count, char **words) {
    char *at[count];
    int64_t strides[count];
    double seconds[2];
    for (int i = 1; i < count; i++) {
        FILE *file = fopen(words[i], "rb");
        if (!file || fseek(file, 0, SEEK_END)) return 1;
        size_t size = ftell(file);
        rewind(file);
        if (posix_memalign((void **)&at[i], 64, size)) return 1;
        if (fread(at[i], 1, size, file) != size) return 1;
        strides[i] = 0;
        if (i > %(passed)d) memcpy(fleet_globals[i - 1 - %(passed)d], at[i], size);
    }
    fleet_launch((void *)%(entry)s, at + 1, strides + 1, 0, 1, 1, seconds);
    return 0;
}
"""


def call(job: dict[str, Any], folder: Path) -> None:
    source, problem = Source(**job["source"]), Problem.from_plain(job["problem"])
    inputs = load_cases(problem, Path(job["scratch"]), job["index"])[0].inputs
    data = {
        a.name: laid_out(inputs[a.name], a) if a.is_input else np.zeros(a.size_bytes, np.uint8)
        for a in problem.arrays
    }
    if job["backend"] == "c":
        _call_c(source, job["config"], problem, problem.with_aliases(data), folder)
    backend, binary = (
        pkgutil.resolve_name(f"tuner.backends.{job['backend']}:BACKEND"),
        job["binary"],
    )
    if job["backend"] == "opencl":  # Oclgrind is the only device here, and has its own compiler.
        source = replace(source, index=0)
        compiler = pkgutil.resolve_name(backend.compiler)(source)
        binary = compiler.build(job["config"], folder, plans_from(job["plans"])).path
    runtime: Runtime = pkgutil.resolve_name(backend.runtime)(source, folder)
    buffers = {name: Buffer(runtime.allocate(max(1, a.size)), 0, 0) for name, a in data.items()}
    for name, array in data.items():
        buffers[name].memory.write(0, array)
    runtime.bind(binary, job["index"], problem.arguments, problem.with_aliases(buffers))(0, 1, 1)


def _call_c(
    source: Source, config: Config, problem: Problem, data: dict[str, Array], folder: Path
) -> None:
    """Builds the kernel into a program, and becomes that program."""
    arguments = [*passed(problem.arguments), *(a for a in problem.arguments if a.symbol)]
    files = [folder / f"argument-{at}" for at in range(len(arguments))]
    for file, a in zip(files, arguments, strict=True):
        file.write_bytes((data[a.name] if a.name in data else scalar_of(a)).tobytes())
    compiler, main, program = CCompiler(source), folder / "main.c", folder / "program"
    fields = {
        "entry": caller.CALL if caller.needs_caller(source) else source.entry,
        "globals": "extern void *fleet_globals[];" if source.globals else "void **fleet_globals;",
        "passed": len(source.args),
    }
    main.write_text(driver_source(source) + _MAIN % fields)
    for command in compiler.sanitized_commands(config, main, program):
        if (done := subprocess.run(command, capture_output=True, errors="replace")).returncode:
            sys.exit(build_error(done.stderr).detail)
    os.execve(program, (program, *files), os.environ | {"ASAN_OPTIONS": "detect_leaks=0"})


if __name__ == "__main__":
    call(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[1]).parent)
