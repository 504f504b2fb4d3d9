"""A workload: the shapes that a program runs, of one task or several, each with its calls."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from tuner.core.config import Shape, key_of
from tuner.core.errors import InputError, suggestion
from tuner.core.types import unknown_type
from tuner.task.csv_table import CsvTable, Row, read_table

MAX_SHAPES = 5000
MAX_CALLS = 10**15
MAX_FILE_BYTES = 16 * 2**20
CALLS = "calls"
TASK = "task"

WorkloadSource = str | os.PathLike[str] | Iterable[Mapping[str, object]]
"""The path of a CSV file, or its rows."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShapeVariables:
    """A task's shape variables. `optional` has a default for each, or the text of an expression.

    `types` has those that are element types, each with the types that it may be.
    """

    needed: Sequence[str]
    optional: Mapping[str, int | str] = field(default_factory=dict)
    types: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The variables that a shape may give."""
        defaults = (
            k for k, value in self.optional.items() if isinstance(value, int) or k in self.types
        )
        return [*self.needed, *defaults]

    def size_in(self, table: CsvTable, row: Row, column: int) -> int:
        return table.whole(row, column)

    def type_in(self, table: CsvTable, row: Row, column: int, name: str) -> str:
        """It may be written as a library prints it: `torch.float16`."""
        text = row.cells[column].removesuffix("'>").rpartition(".")[2]
        if len(found := _matches(text, self.types[name])) != 1:
            raise table.error(row, f"{name}: {unknown_type(text, self.types[name])}")
        return found[0]


@dataclass(frozen=True)
class CalledShape:
    """A shape without the variables that are at their default. `place` names its first row."""

    shape: Shape
    calls: float
    place: str


def read_workload(
    source: WorkloadSource, tasks: Mapping[str, ShapeVariables], skip_other_tasks: bool = False
) -> dict[str, list[CalledShape]]:
    """Reads the shapes of each named task, in the order of their first rows."""
    variables = [name for each in tasks.values() for name in each.names]
    known = list(dict.fromkeys([*variables, CALLS, TASK]))
    if isinstance(source, str | os.PathLike):
        table = read_table(Path(source), lambda name: bool(_matches(name, known)), MAX_FILE_BYTES)
    else:
        table = _ListedRows(source)
    found = {name: _columns_of(table, name, each, known) for name, each in tasks.items()}
    every = {name: index for own in found.values() for name, index in own.items()}
    # A shape variable may itself be named calls or task.
    calls, task = (None if name in variables else every.get(name) for name in (CALLS, TASK))
    if not table.rows:
        raise table.error(table.header, "there is no row below the header. Add one for each shape.")
    if len(tasks) > 1 and task is None:
        raise table.error(table.header, "the column 'task' is missing. Several tasks need it.")
    if skip_other_tasks and task is not None:
        _skip_other_tasks(table, task, tasks)
    _check_other_columns(table, every.values(), [name for name in known if name not in every])
    types = {every.get(name) for each in tasks.values() for name in each.types}
    table.number_columns = set(every.values()) - {task, *types}
    table.whole_columns = table.number_columns - {calls}
    shapes = _read_rows(table, tasks, found, calls, task)
    for name in (name for name, rows in shapes.items() if not rows):
        raise InputError(
            f"{table.place}: no row is for the task {name!r}. Add one, or leave the task out."
        )
    return {name: _merged(rows, f"{table.place}: {name}") for name, rows in shapes.items()}


class _ListedRows(CsvTable):
    """Rows from a Python program. None and NaN are empty cells."""

    def __init__(self, source: Iterable[Mapping[str, object]]) -> None:
        listed = list(source) if isinstance(source, Iterable) else []
        if not listed or not all(isinstance(row, Mapping) for row in listed):
            raise InputError(
                'workload: should be a path, or rows like [{"N": 100, "calls": 8}], '
                f"not {source!r:.60}."
            )
        names = list(dict.fromkeys(name for row in listed for name in row))
        texts = ([str(row.get(name)) for name in names] for row in listed)
        cells = (["" if text in ("None", "nan") else text for text in row] for row in texts)
        rows = [Row(index, row) for index, row in enumerate(cells)]
        super().__init__("workload", Row(-1, list(map(str, names))), rows)

    def place_of(self, row: Row) -> str:
        return self.place if row is self.header else f"{self.place}[{row.line}]"


def _skip_other_tasks(table: CsvTable, column: int, tasks: Iterable[str]) -> None:
    own = {"", *(name.casefold() for name in tasks)}
    others = {text for row in table.rows if (text := row.cells[column]).casefold() not in own}
    if others:
        log.info("%s: skipping the rows of %.200s.", table.place, repr(sorted(others))[1:-1])
        table.rows = [row for row in table.rows if row.cells[column] not in others]


def _merged(rows: Iterable[CalledShape], place: str) -> list[CalledShape]:
    """Adds up the calls of equal shapes, and leaves out the shapes that are never called."""
    shapes: dict[str, CalledShape] = {}
    for row in rows:
        first = shapes.setdefault(key := key_of(row.shape), replace(row, calls=0))
        shapes[key] = replace(first, calls=first.calls + row.calls)
    called = [each for each in shapes.values() if each.calls]
    if not called:
        raise InputError(f"{place}: every shape has 0 calls, so there is nothing to tune.")
    if len(called) < len(shapes):
        log.info("%s: shapes with 0 calls are left out (%d).", place, len(shapes) - len(called))
    return called


def too_many_shapes(place: str) -> InputError:
    return InputError(
        f"{place}: a workload may have at most {MAX_SHAPES:,} shapes, and this one has more. "
        "Keep those that take the most time, or round the sizes to fewer values."
    )


def _matches(text: str, names: Iterable[str]) -> list[str]:
    """The name that is written exactly so, or else those that differ from it in letter case."""
    bare = re.sub(r"^(# *|shape\.)", "", text, flags=re.IGNORECASE)  # As numpy and sweeps write it.
    found = [name for name in names if name.casefold() == bare.casefold()]
    return [name for name in found if name == bare] or found


def _columns_of(
    table: CsvTable, task: str, variables: ShapeVariables, known: list[str]
) -> dict[str, int]:
    """The column of each of the task's variables that has one, and those of `calls` and `task`."""
    header, columns = table.header, dict[str, int]()
    names = dict.fromkeys([*variables.names, CALLS, TASK])
    for index, text in enumerate(header.cells):
        found = _matches(text, names)
        if len(found) > 1:
            choices = " or ".join(map(repr, found))
            raise table.error(header, f"the column {text!r} could be {choices}. Write it exactly.")
        for name in found:
            if text != name and text in known and name in header.cells:
                continue  # Another task's variable, which differs from this one only in case.
            if name in columns:
                raise table.error(header, f"two columns are named {name!r}. Remove one.")
            columns[name] = index
    for name in (name for name in variables.needed if name not in columns):
        found_names = ", ".join(map(repr, filter(None, header.cells)))
        raise table.error(
            header,
            f"the column {name!r} is missing. {task} needs {', '.join(variables.needed)}, "
            f"and the header has {found_names:.200}.",
        )
    return columns


def _check_other_columns(table: CsvTable, used: Collection[int], absent: Sequence[str]) -> None:
    """Refuses an unknown column that may stand for an absent one, and warns of the others."""
    for index, text in enumerate(table.header.cells):
        cells = [row.cells[index] for row in table.rows if row.cells[index]]
        if index in used or not cells or (index == 0 and not text):  # pandas writes its index so.
            continue
        numeric = all(cell[0].isdigit() for cell in cells)
        alike = {name.casefold(): name for name in absent if numeric == (name != TASK)}
        if close := get_close_matches(text.casefold(), alike, n=1, cutoff=0.65):
            raise table.error(
                table.header, f"unknown column {text!r}. Did you mean {alike[close[0]]!r}?"
            )
        if CALLS in alike:
            raise table.error(
                table.header,
                f"unknown column {text!r}. Name it 'calls' if it counts them, or remove it.",
            )
        log.warning("%s: the column %r is not a shape variable, and is ignored.", table.place, text)


def _read_rows(
    table: CsvTable,
    tasks: Mapping[str, ShapeVariables],
    columns: Mapping[str, Mapping[str, int]],
    calls_column: int | None,
    task_column: int | None,
) -> dict[str, list[CalledShape]]:
    shapes: dict[str, list[CalledShape]] = {name: [] for name in tasks}
    every = {index for own in columns.values() for index in own.values()}
    every -= {calls_column, task_column}
    distinct: set[tuple[object, ...]] = set()
    for row in table.rows:
        task = _task_of(table, row, task_column, list(tasks))
        own, variables = columns[task], tasks[task]
        for index in every.difference(own.values()):
            if row.cells[index] not in ("", "-"):
                name = table.header.cells[index]
                raise table.error(row, f"{task} has no variable {name!r}. Leave that cell empty.")
        shape: Shape = {}
        for name in variables.names:
            if name in variables.needed or (name in own and row.cells[own[name]] not in ("", "-")):
                size: int | str
                if name in variables.types:
                    size = variables.type_in(table, row, own[name], name)
                else:
                    size = variables.size_in(table, row, own[name])
                shape |= {} if size == variables.optional.get(name) else {name: size}
        calls = _calls_of(table, row, calls_column)
        shapes[task].append(CalledShape(shape, calls, table.place_of(row)))
        if calls:
            distinct.add((task, *shape.items()))
        if len(distinct) > MAX_SHAPES:
            raise too_many_shapes(table.place_of(row))
    if calls_column is not None:
        for row in islice((row for row in table.rows if not row.cells[calls_column]), 1):
            log.warning("%s: calls is empty. Each such row counts once.", table.place_of(row))
    return shapes


def _task_of(table: CsvTable, row: Row, column: int | None, names: list[str]) -> str:
    text = "" if column is None else row.cells[column]
    if text in names or (not text and len(names) == 1):
        return text or names[0]
    found = [name for name in names if name.casefold() == text.casefold()]
    if len(found) == 1:
        return found[0]
    if not text:
        raise table.error(row, f"the task is empty. {suggestion(text, names)}")
    raise table.error(
        row,
        f"the task {text[:100]!r} is not among those named. {suggestion(text, names)} "
        "Name every task of the workload, or remove its rows.",
    )


def _calls_of(table: CsvTable, row: Row, column: int | None) -> float:
    if column is None:
        return 1.0
    calls = table.number_or_none(row, column) if row.cells[column] else 1.0
    if calls is None or not 0 <= calls <= MAX_CALLS:
        raise table.bad_cell(row, column, f"a number from 0 to {MAX_CALLS:.0e}")
    return calls
