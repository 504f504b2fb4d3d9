"""A backend that tunes the schema under an SQLite query. `$NAME` in the schema is a knob."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from string import Template

from tuner.backends.base import Binary, Plans, ProgramRun, Source, Toolchain
from tuner.core.backends import Backend
from tuner.core.config import Config, Shape, digest_of
from tuner.core.trial import Refused, Rejection, Status
from tuner.task.spec import KernelSpec

BACKEND = Backend(
    table="fleet_sqlite:SqliteTable",
    compiler="fleet_sqlite:SqliteCompiler",
    program="fleet_sqlite:SqliteProgram",
)


class SqliteTable(KernelSpec):
    """The keys of `[kernel.sqlite]`."""

    schema_file: str
    query: str
    answer: int

    def required_files(self) -> dict[str, str]:
        return {"schema_file": self.schema_file}


class SqliteCompiler:
    def __init__(self, source: Source) -> None:
        self._schema = Template(Path(source.table["schema_file"]).read_text())

    def set_up(self, scratch: Path) -> Toolchain:
        return Toolchain(f"SQLite {sqlite3.sqlite_version}", sqlite3.sqlite_version, limits={})

    def identify(self, config: Config) -> str:
        return self._schema.safe_substitute(config)

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        script, file = self.identify(config), folder / "database"
        try:
            with closing(sqlite3.connect(file)) as database:
                database.executescript(script)
        except sqlite3.Error as error:
            raise Refused(Rejection(Status.BUILD_ERROR, "SQL error", str(error))) from None
        return Binary(str(file), code=digest_of(script), statistics={})

    def command(self, config: Config) -> list[str]:
        return ["sqlite3", "database", self.identify(config)]


class SqliteProgram:
    def __init__(self, source: Source) -> None:
        self._query, self._answer = source.table["query"], source.table["answer"]

    def check(self, binary: str, config: Config, shape: Shape) -> None:
        if (found := self._ask(binary)) != self._answer:
            detail = f"the query gives {found}, not {self._answer}"
            raise Refused(Rejection(Status.WRONG, "wrong answer", detail))

    def measure(self, binary: str, config: Config, figure: str | None) -> ProgramRun:
        started, cpu_s = time.perf_counter(), time.process_time()
        self._ask(binary)
        return ProgramRun(time.perf_counter() - started, time.process_time() - cpu_s, figures={})

    def _ask(self, file: str) -> object:
        with closing(sqlite3.connect(file)) as database:
            return database.execute(self._query).fetchone()[0]
