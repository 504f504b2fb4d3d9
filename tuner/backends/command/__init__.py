"""The command backend: a task's own programs build, check and measure, with no shell between."""

from tuner.core.backends import Backend

BACKEND = Backend(
    table="tuner.backends.command.table:CommandTable",
    compiler="tuner.backends.command.process:CommandCompiler",
    program="tuner.backends.command.process:CommandProgram",
    on_any_device=True,
    kept_builds=32,
)
