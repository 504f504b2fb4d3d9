"""The backends, by the name of their table in a task file."""

from tuner.backends.base import Backend

BACKENDS = {
    "c": Backend(
        compiler="tuner.backends.c.compiler:CCompiler",
        runtime="tuner.backends.c.runtime:CRuntime",
        statistics=("local_bytes", "registers", "spills"),
    ),
}

# A task may carry kernels for these, and a box passes over them.
PLANNED = ("cuda", "hip", "opencl", "wgpu")
