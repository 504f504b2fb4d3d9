"""The `[kernel.c]` table of a task file."""

from typing import ClassVar

from tuner.backends.source_table import SourceTable


class CTable(SourceTable):
    STATISTICS: ClassVar[tuple[str, ...]] = "local_bytes", "registers", "spills"

    openmp: bool = False
