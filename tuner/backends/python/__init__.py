"""The Python backend: the worker calls a function on numpy arrays or torch tensors."""

from tuner.core.backends import Backend

BACKEND = Backend(
    table="tuner.backends.python.table:PythonTable",
    compiler="tuner.backends.python.compiler:PythonCompiler",
    runtime="tuner.backends.python.runtime:PythonRuntime",
    obstacle="tuner.backends.python.packages:obstacle",
    on_any_device=True,
    builds_at_launch=True,
    compares_builds=False,
)
