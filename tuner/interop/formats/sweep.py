"""Reads a sweep: a CSV file with one device's times for many shapes and configs."""

import hashlib
import logging
import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TypeVar

from tuner.core.activity import counting, doing
from tuner.core.config import Config, Shape, Value, key_of
from tuner.core.trial import Rejection, Status
from tuner.interop.formats.document import start_of
from tuner.interop.formats.results import MAX_TIME_MS, Measurement, Recording, in_rising_order
from tuner.interop.formats.unread import naming_unread_formats
from tuner.task.csv_table import CsvTable, Row, read_table

SHAPE, KNOB, TIME_MS, COST_S = "shape.", "knob.", "time_ms", "cost_s"
DEFAULT_COST_S = 1.0
MAX_FILE_BYTES = 64 * 2**20
INACTIVE = ""
"""The value of a knob whose cell is empty."""

_FAILED = Rejection(Status.CRASH, "recorded as a failure", "recorded as a failure")
_NO_TIME = {"", "nan", "inf", "na", "n/a", "#n/a", "null", "none"}
_COLUMN = re.compile(r"(shape\.|knob\.)(.*)|(time_ms|cost_s)", re.I | re.S)
# An export puts an apostrophe before text that a spreadsheet would take for a formula.
_ESCAPE = re.compile(r"""((?:^|;)[\s"]*)'(?=[-=+@])""")

Parsed = TypeVar("Parsed")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    """One device's recordings of many shapes, each by `key_of` its shape.

    `digest` covers the device and the rows, however they were saved. `written` has each shape
    variable's values that are not whole numbers, by the size that stands for them.
    """

    path: str
    digest: str
    device: str
    variables: list[str]
    knobs: dict[str, list[Value]]
    recordings: dict[str, Recording]
    written: dict[str, dict[int | str, Value]]

    def as_written(self, shape: Shape) -> dict[str, Value]:
        return {name: self.written[name].get(size, size) for name, size in shape.items()}


def is_sweep(path: str) -> bool:
    """Whether the file's name, or else its start, is that of a sweep and not of a JSON file."""
    if found := re.search(r"\.(csv|tsv|json)(\.gz)?$", path, re.I):
        return found[1].lower() != "json"
    return KNOB in start_of(path).partition("{")[0].lower()


@doing("Reading the sweep")
def read_sweep(path: str) -> Sweep:
    with naming_unread_formats(path):
        table = read_table(path, lambda name: bool(_COLUMN.fullmatch(name)), MAX_FILE_BYTES)
        columns = _columns_of(table)
    if not table.rows:
        raise table.error(table.header, "there is no row below the header. Add one for each trial.")
    variables, names = _names(columns, SHAPE), _names(columns, KNOB)
    times = _column(table, columns[TIME_MS], _time_ms)
    costs = [DEFAULT_COST_S] * len(times)
    if COST_S in columns:
        costs = _column(table, columns[COST_S], _cost_s)
    given = {name: _column(table, columns[SHAPE + name], shape_value) for name in variables}
    for name, each in given.items():
        _warn_of_text_among_numbers(table, columns[SHAPE + name], each)
    sizes = [map({v: size_of(v) for v in set(each)}.get, each) for each in given.values()]
    values = [_knob_values(table, columns[KNOB + name], columns[TIME_MS]) for name in names]
    # Rows are keyed by their text, since 1 and true are equal in Python.
    rows: dict[tuple[int, ...], dict[str, Measurement]] = {}
    configs: dict[str, Config] = {}
    rung_costs = {cost_s: {"timing": cost_s} for cost_s in set(costs)}
    for time_ms, cost_s, config, *shape in zip(
        times, costs, zip(*values, strict=True), *sizes, strict=True
    ):
        if (key := repr(config)) not in configs:
            configs[key] = dict(zip(names, config, strict=True))
        rows.setdefault(tuple(shape), {})[key] = Measurement(
            configs[key], time_ms, None if time_ms else _FAILED, (), rung_costs[cost_s]
        )
    if repeats := len(times) - sum(map(len, rows.values())):
        log.warning("%s: %d rows repeat a shape and config. The last one counts.", path, repeats)
    knobs = {name: in_rising_order(each) for name, each in zip(names, values, strict=True)}
    measurements = {shape: [rows[shape][k] for k in sorted(rows[shape])] for shape in sorted(rows)}
    file_name = Path(path).name
    device = file_name.partition(".")[0].strip() or file_name
    digest = hashlib.sha256(repr([device, variables, names]).encode())
    for place, found in measurements.items():
        figures = [(m.time_ms, m.rung_costs_s["timing"]) for m in found]
        digest.update(repr([place, sorted(rows[place]), figures]).encode())
    recording = partial(Recording, path, digest.hexdigest(), device, "", [], knobs)
    shapes: list[Shape] = [dict(zip(variables, each, strict=True)) for each in measurements]
    recordings = {
        key_of(shape): recording(found, False, shape)
        for shape, found in zip(shapes, measurements.values(), strict=True)
    }
    written: dict[str, dict[int | str, Value]] = {
        name: {size_of(value): value for value in set(each) if value is not size_of(value)}
        for name, each in given.items()
    }
    return Sweep(path, digest.hexdigest(), device, variables, knobs, recordings, written)


def size_of(value: Value) -> int:
    """A shape holds whole numbers from 0 up, so any other value has one that stands for it.

    It depends on the value alone, so that all sweeps agree. Decimals keep their ratios.
    """
    if isinstance(value, int) and value >= 0:
        return int(value)
    if isinstance(value, float) and 1e-6 <= value <= 1e6:
        return round(value * 1e12)
    return zlib.crc32(repr(value).encode())


def active(config: Config) -> Config:
    return {name: value for name, value in config.items() if value != INACTIVE}


def shape_value(table: CsvTable, row: Row, column: int) -> Value:
    if (value := _value(table, row, column)) == INACTIVE:
        raise table.bad_cell(row, column, "a number or a word")
    return value


def _columns_of(table: CsvTable) -> dict[str, int]:
    """The index of each column, by its name with the prefix in lower case."""
    header, columns, unknown = table.header, dict[str, int](), []
    for index, text in enumerate(header.cells):
        if not (found := _COLUMN.fullmatch(text)):
            unknown += [text] if text else []  # pandas writes its index with no name.
            continue
        prefix, name, whole = found.groups("")
        if prefix and not re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
            raise table.error(
                header, f"the column {text!r} should be named by letters, digits and underscores."
            )
        if columns.setdefault(key := (prefix + whole).lower() + name, index) != index:
            raise table.error(header, f"two columns are named {key!r}. Remove one.")
    for text in unknown:
        start, name = re.split(r"[._: ]", text + ".", maxsplit=1)
        close = get_close_matches(start.lower() + ".", [SHAPE, KNOB], 1, 0.7) if name else []
        absent = [each for each in (TIME_MS, COST_S) if each not in columns]
        meant = [each + name[:-1] for each in close] or get_close_matches(text.lower(), absent, 1)
        if meant:
            raise table.error(header, f"unknown column {text!r}. Did you mean {meant[0]!r}?")
    for wanted in f"{KNOB}NAME", TIME_MS:
        if not any(name.startswith(wanted.removesuffix("NAME")) for name in columns):
            raise table.error(
                header,
                f"there is no column {wanted!r}. A sweep has a header such as "
                "shape.M,shape.N,knob.BLOCK,time_ms.",
            )
    for name in set(_names(columns, SHAPE)) & set(_names(columns, KNOB)):
        raise table.error(header, f"{name!r} is both a shape variable and a knob. Rename one.")
    for text in unknown:
        log.warning("%s: the column %r is not one of a sweep's, and is ignored.", table.place, text)
    return columns


def _names(columns: Iterable[str], prefix: str) -> list[str]:
    return [name.removeprefix(prefix) for name in columns if name.startswith(prefix)]


def _column(
    table: CsvTable, column: int, parse: Callable[[CsvTable, Row, int], Parsed]
) -> list[Parsed]:
    """Each row's value. Equal cells are parsed once."""
    parsed: dict[str, Parsed] = {}
    for row in counting(f"Rows of column {column + 1}", table.rows):
        if row.cells[column] not in parsed:
            parsed[row.cells[column]] = parse(table, row, column)
    return [parsed[row.cells[column]] for row in table.rows]


def _time_ms(table: CsvTable, row: Row, column: int) -> float | None:
    if row.cells[column].lower() in _NO_TIME:
        return None
    time_ms = table.number_or_none(row, column)
    if time_ms is None or not 0 < time_ms < MAX_TIME_MS:
        raise table.bad_cell(row, column, "a number above 0 and under a day, or empty if it failed")
    return time_ms


def _cost_s(table: CsvTable, row: Row, column: int) -> float:
    cost_s = table.number_or_none(row, column) if row.cells[column] else DEFAULT_COST_S
    if cost_s is None or not 0 <= cost_s < MAX_TIME_MS / 1e3:
        raise table.bad_cell(row, column, "a number of seconds from 0 to under a day")
    return cost_s


def _knob_values(table: CsvTable, column: int, time_column: int) -> list[Value]:
    """A knob with a decimal has only floats, since spreadsheets save 1.0 as 1."""
    cells = {row.cells[column] for row in table.rows} - {""}
    lists = all(re.search(r"\d[, _]\d", cell) for cell in cells)  # Such as 128,128.
    if lists and not any("," in row.cells[time_column] for row in table.rows):
        return _column(table, column, _text)
    values = _column(table, column, _value)
    _warn_of_text_among_numbers(table, column, values)
    if float in map(type, values):
        return [float(value) if type(value) is int else value for value in values]
    return values


def _warn_of_text_among_numbers(table: CsvTable, column: int, values: list[Value]) -> None:
    """It may be meant, as "auto" is, or be a damaged cell."""
    if {int, float} & set(map(type, values)):
        texts = (row for row, v in zip(table.rows, values, strict=True) if v and type(v) is str)
        if row := next(texts, None):
            name, text = table.header.cells[column], row.cells[column][:60]
            log.warning(
                "%s: %s has numbers, but %r is read as text.", table.place_of(row), name, text
            )


def _value(table: CsvTable, row: Row, column: int) -> Value:
    text = row.cells[column]
    if re.fullmatch(r"-?\d{1,19}", text, re.A) and abs(int(text)) < 2**63:
        return int(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if (number := table.number_or_none(row, column)) is None:
        return _text(table, row, column)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _text(table: CsvTable, row: Row, column: int) -> Value:
    if not row.cells[column].isprintable():
        raise table.bad_cell(row, column, "printable text on one line")
    return _ESCAPE.sub(r"\1", row.cells[column])
