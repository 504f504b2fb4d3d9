from unittest import mock

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.text import Text

from fleet.results import tables

WORDS = st.text("ab 表µ[]\x1b\n", max_size=6).map(lambda text: f"<{text}>")


def lines_of(rows, long, terminal):
    console = Console(width=200, force_terminal=terminal)
    with mock.patch.object(tables, "LONG", long), console.capture() as captured:
        cells = [[a, tables.plain(b, "red"), c] for a, b, c in rows]
        console.print(tables.table("Name,>Time,~Detail", cells), crop=False)
    return captured.get().splitlines()


@given(st.lists(st.tuples(WORDS, WORDS, WORDS), min_size=1, max_size=5))
def test_a_long_table_looks_like_a_short_one(rows):
    short, coloured = lines_of(rows, 100, False), lines_of(rows, 0, True)
    assert lines_of(rows, 0, False) == short
    assert [Text.from_ansi(line).plain for line in coloured] == short
