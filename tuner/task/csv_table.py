"""Reads a CSV file as spreadsheets and scripts save it. An error names the line and the cause.

The separator is a comma, a semicolon, a tab or a bar, and the encoding UTF-8, UTF-16 or
Windows-1252. For 3.200 or 3,200, the file's other numbers decide which mark is the decimal one. If
none does, it is the point in a comma-separated file, and an error in any other.
"""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tuner.core.errors import InputError

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_DIGITS = 100
_GZIP = b"\x1f\x8b"
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))
_GROUPING = " '_\u00a0\u202f\u2009\u2019"
# For each decimal mark: the sign, the whole part, the fraction and the exponent.
_NUMBERS = {
    mark: re.compile(
        rf"([+-]?)(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+)"
        rf"(?:\{mark}(\d*))?([eE][+-]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class CsvTable:
    """A header and the rows below it. Each row has one cell for each column, without spaces.

    A number such as 4,096 can be read in two ways, and the cells of `number_columns` decide which.
    Set those, and the `whole_columns` among them, before reading a number.
    """

    def __init__(self, place: str, header: Row, rows: list[Row], separator: str = ",") -> None:
        self.place = place
        self.header = header
        self.rows = rows
        self.number_columns: Collection[int] = range(len(header.cells))
        self.whole_columns: Collection[int] = ()
        self._separator = separator

    def place_of(self, row: Row) -> str:
        return f"{self.place}: line {row.line}"

    def error(self, row: Row, message: str) -> InputError:
        return InputError(f"{self.place_of(row)}: {message}")

    def whole(self, row: Row, column: int) -> int:
        """A cell's whole number from 0 up."""
        value = self._read(row, column, whole=True)
        if value is None or not 0 <= value < 2**63 or value % 1:
            raise self.bad_cell(row, column, "a whole number from 0 up")
        return int(value)

    def number(self, row: Row, column: int) -> float:
        """A cell's finite number."""
        value = self.number_or_none(row, column)
        if value is None:
            raise self.bad_cell(row, column, "a number")
        return value

    def number_or_none(self, row: Row, column: int) -> float | None:
        """A cell's finite number, or None if the cell is empty or has other text."""
        value = self._read(row, column, whole=False)
        return None if value is None or value.adjusted() > 300 else float(value)

    def bad_cell(self, row: Row, column: int, expected: str) -> InputError:
        name, text = self.header.cells[column], row.cells[column]
        found = f"not {text[:60]!r}" if text else "but is empty"
        return self.error(row, f"{name} should be {expected}, {found}. Correct it.")

    def _read(self, row: Row, column: int, whole: bool) -> Decimal | None:
        readings = _readings(text := row.cells[column])
        values = set(readings.values())
        if len(values) < 2:
            return next(iter(values), None)
        if self._decimal_mark:
            return readings[self._decimal_mark]
        if whole and len(whole_readings := _whole(readings)) == 1:
            return next(iter(whole_readings.values()))
        raise self.error(
            row,
            f"{self.header.cells[column]} is {text!r}, which could be {min(values).normalize():f} "
            f"or {max(values)}. Save the numbers without thousands separators or trailing zeros.",
        )

    @cached_property
    def _decimal_mark(self) -> str | None:
        marks = _sure_marks(self._readings_in(self.number_columns))
        if not marks and self._separator == ",":
            return "."
        marks = marks or _sure_marks(map(_whole, self._readings_in(self.whole_columns)))
        return marks.pop() if len(marks) == 1 else None

    def _readings_in(self, columns: Collection[int]) -> Iterator[dict[str, Decimal]]:
        return map(_readings, {row.cells[column] for row in self.rows for column in columns})


def read_table(path: str | Path, is_column: Callable[[str], bool], max_bytes: int) -> CsvTable:
    """Reads a file, gzipped or not, that has at most `max_bytes` when unpacked.

    The header is the line near the top with the most names that `is_column` accepts. Blank rows,
    rows that start with # and repeats of the header are left out.
    """
    place = str(path)
    lines = io.StringIO(_text_of(Path(path), max_bytes), newline=None).readlines()
    start, separator = _find_header(lines, is_column, place)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=False)
    rows, line = list[Row](), start + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not rows or (any(cells) and not re.match(r"#( |$)", cells[0])):
                rows.append(Row(line, cells))
            line = start + reader.line_num + 1
    except csv.Error:
        raise InputError(f"{place}: line {line}: a quote is never closed. Close it.") from None
    names = rows[0].cells
    while not names[-1]:
        names.pop()
    table = CsvTable(place, rows[0], [], separator)
    for row in rows[1:]:
        if len(row.cells) < len(names) or any(row.cells[len(names) :]):
            raise table.error(row, _width_error(row.cells, len(names), separator))
        del row.cells[len(names) :]
        if row.cells != names:
            table.rows.append(row)
    return table


def _width_error(cells: list[str], columns: int, separator: str) -> str:
    remedy = f"Give one cell for each column, with {separator!r} between them."
    if any("\n" in cell for cell in cells):
        remedy = "Close the quote that opens on this line."
    elif len(cells) > columns and separator == ",":
        remedy = "Name every column, and write numbers without commas."
    return f"the header has {columns} columns, but this row has {len(cells)}. {remedy}"


def _text_of(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            packed = file.peek(len(_GZIP)).startswith(_GZIP)
            data = (gzip.GzipFile(fileobj=file) if packed else file).read(max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: the gzip data is damaged or cut short. Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: has over {max_bytes >> 20} MiB of text. Split or shorten it.")
    if data.startswith(_SPREADSHEETS):
        raise InputError(f"{path}: is a spreadsheet or a zip archive. Save the table as CSV.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # Excel's plain "CSV" on Windows.
    if "\0" in text:
        raise InputError(f"{path}: is not text in UTF-8. Save it as CSV, in UTF-8.")
    return text.translate(_INVISIBLE)


def _find_header(lines: list[str], is_column: Callable[[str], bool], place: str) -> tuple[int, str]:
    """The header's index and separator. With no known name, the first line that is widest."""

    def score(candidate: tuple[int, str]) -> tuple[int, int]:
        index, separator = candidate
        text = lines[index][: csv.field_size_limit()]
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        names = [cell.strip() for cell in cells if cell.strip()]
        known = sum(map(is_column, names))
        return known, min(len(names), 1) if known else len(names)

    filled = [index for index, line in enumerate(lines) if line.strip(f'{SEPARATORS}" \n')]
    candidates = [(index, each) for index in filled[:MAX_TITLE_LINES] for each in SEPARATORS]
    best = max(candidates, key=score, default=None)
    if best is None or not any(score(best)):
        raise InputError(f"{place}: is empty. Give a header line and at least one row.")
    return best


def _readings(text: str) -> dict[str, Decimal]:
    """The text's value with each decimal mark that it could be using."""
    readings = {}
    for mark, pattern in _NUMBERS.items() if len(text) <= MAX_DIGITS else ():
        if match := pattern.fullmatch(text):
            sign, whole, fraction, exponent = match.groups("")
            digits = "".join(filter(str.isdigit, whole))
            readings[mark] = Decimal(f"{sign}{digits}.{fraction}{exponent}")
    return readings


def _whole(readings: dict[str, Decimal]) -> dict[str, Decimal]:
    return {mark: value for mark, value in readings.items() if value == value.to_integral_value()}


def _sure_marks(cells: Iterable[dict[str, Decimal]]) -> set[str]:
    """The decimal marks of the cells that have only one reading."""
    return {mark for readings in cells if len(readings) == 1 for mark in readings}
