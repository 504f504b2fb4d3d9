"""Every view at both sizes. To update them, run with UPDATE_SNAPSHOTS=1 and read the diff."""

import os
from pathlib import Path

import pytest
from rich.cells import cell_len

from tests.tui.driver import dashboard, run
from tui import one_frame
from tui.state import PANES

READY = {"fleet": "two[b]", "field": "across", "winners": "1.00x", "trials": "Ladder", "bans": "b1"}


@pytest.mark.slow
@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
@run
async def test_each_view_matches_its_snapshot(seeded, size):
    async with dashboard(seeded.name, size) as user:
        await user.sees("two[b]")
        for number, (view, ready) in enumerate(READY.items(), 1):
            await user.press(str(number))
            await user.sees(f"[{number} ", "in force" if view == "bans" else ready)
            await user.until(lambda: user.app.state.latest_data.query == user.app.state.query)
            await user.pilot.pause()
            file = Path(__file__).with_name("snapshots") / "{}-{}x{}.txt".format(view, *size)
            if os.environ.get("UPDATE_SNAPSHOTS"):
                file.write_text(user.screen)
            assert user.screen == file.read_text()


@pytest.mark.parametrize("size", [(60, 18), (61, 29), (99, 19), (140, 36), (333, 90), (20, 5)])
def test_every_view_fills_any_size_exactly(seeded, size):
    for view in PANES:
        lines = one_frame(seeded, view, *size).splitlines()
        assert len(lines) == size[1]
        assert {cell_len(line) for line in lines[1:]} == {size[0] * (size[0] >= 60)}
