"""Every view at both sizes. To write them anew, run with UPDATE_SNAPSHOTS=1 and read the diff."""

import os
from pathlib import Path

import pytest
from rich.cells import cell_len

from tests.tui.driver import dashboard, run
from tui.board import PANES
from tui.once import one_frame

READY = {"fleet": "two[b]", "field": "across", "winners": "1.00x", "trials": "Ladder", "bans": "b1"}


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
@run
async def test_each_view_is_as_it_was(still, size):
    async with dashboard(still.name, size) as person:
        await person.sees("two[b]")
        for number, (view, ready) in enumerate(READY.items(), 1):
            await person.press(str(number))
            await person.sees(f"[{number} ", "in force" if view == "bans" else ready)
            await person.until(
                lambda: person.app.board.latest_study.focus == person.app.board.focus
            )
            await person.pilot.pause()
            file = Path(__file__).with_name("snapshots") / "{}-{}x{}.txt".format(view, *size)
            if os.environ.get("UPDATE_SNAPSHOTS"):
                file.write_text(person.screen)
            assert person.screen == file.read_text()


@pytest.mark.parametrize("size", [(60, 18), (61, 29), (99, 19), (140, 36), (333, 90), (20, 5)])
def test_every_view_fills_any_size_exactly(still, size):
    for view in PANES:
        lines = one_frame(still, view, *size).splitlines()
        assert len(lines) == size[1]
        assert {cell_len(line) for line in lines[1:]} == {size[0] * (size[0] >= 60)}
