"""The backends, by the name of their table in a task file."""

from tuner.backends.base import Backend

BACKENDS = {
    "c": Backend(
        compiler="tuner.backends.c.compiler:CCompiler",
        runtime="tuner.backends.c.runtime:CRuntime",
        statistics=("local_bytes", "registers", "spills"),
    ),
}

# It builds and runs nothing, and no task file names it: see `tuner.backends.recorded`.
RECORDED = "recorded"

# A task may carry kernels for these, and a box passes over them.
PLANNED = ("cuda", "hip", "opencl", "wgpu")
