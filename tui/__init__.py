"""The dashboard. `fleet tui` reaches `run` through the `fleet.dashboard` entry point."""

import gc
import shutil
import sys
from collections.abc import Callable

from fleet.field import title_of
from fleet.field.base import Field
from fleet.terminal.options import DashboardOptions
from fleet.terminal.output import print_file
from tui.data.frames import FrameReader
from tui.data.loader import ViewLoader
from tui.state import PANES, ScreenState
from tui.views import screen
from tuner.core.errors import InputError, suggestion

__all__: list[str] = []

PIPE_SIZE = 120, 40
# The longest that a key press waits for a reading thread to release the GIL.
SWITCH_S = 0.0005


def run(field: Field, options: DashboardOptions, should_exit: Callable[[], bool]) -> None:
    if options.view not in PANES:
        remedy = suggestion(options.view, PANES)
        raise InputError(f"--view: there is no view {options.view!r}. {remedy}")
    if options.once:
        print_file(one_frame(field, options.view, *shutil.get_terminal_size(PIPE_SIZE)))
        return
    from tui.app import Dashboard

    # Textual draws on this stream, and standard error may be a file.
    sys.__stderr__ = sys.stdout  # type: ignore[misc, assignment]
    sys.setswitchinterval(SWITCH_S)
    gc.freeze()
    Dashboard(field, options, should_exit).run()


def one_frame(field: Field, view: str, width: int, height: int) -> str:
    """Renders one frame as plain text, without a terminal or threads."""
    state = ScreenState(title_of(field), view, frame=(frame := FrameReader(field).read()))
    screen.draw(state, width, height, None)  # Sets the selection, which the query needs.
    state.latest_data = ViewLoader(field).load(state.query, frame)
    lines = screen.draw(state, width, height, None)
    return "".join("".join(span.text for span in line).rstrip() + "\n" for line in lines)
